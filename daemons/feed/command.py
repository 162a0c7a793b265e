"""The arguments of `odsbus feed`. The work is imported on demand, to keep `--help` quick."""

from contextlib import suppress
from math import inf
from pathlib import Path
from urllib.parse import urlsplit

import click

from odsbus._cli import PATH, command_errors, socket_option, speed
from odsbus.daemons._tracks.findings import SourceError


@click.command(short_help="Publish recorded or live aircraft tracks.")
@click.argument("file")
@click.option("--domain", metavar="DOMAIN", help="The domain to publish in, such as ZRH.")
@click.option(
    "--speed",
    metavar="FACTOR|max",
    type=speed,
    help="How many times faster than real time to play. Default: 1, or max with --dry-run.",
)
@click.option(
    "--flights",
    metavar="FILE",
    type=PATH,
    help="The flights file that gives EUROCONTROL positions their addresses and callsigns. "
    "Default: the file beside FILE with 'flights' for 'positions' in its name.",
)
@click.option(
    "--dry-run", is_flag=True, help="Print the events as JSON lines. Needs no daemon or domain."
)
@socket_option
@command_errors(SourceError)
def feed(
    file: str,
    domain: str | None,
    speed: float | None,
    flights: Path | None,
    dry_run: bool,
    socket: str | None,
) -> None:
    """Publish the aircraft in FILE as TRACK.<icao24> objects.

    FILE is the traffic library's JSON, OpenSky CSV or parquet, EUROCONTROL CSV, SBS-1 or ASTERIX,
    gzipped or not; or tcp://HOST:PORT for live SBS-1. Each row is one event, in time order. A track
    is deleted after 60 s of data time without a report, and at the end.

    \b
    odsbus feed states.csv.gz --domain ZRH --speed 10
    odsbus feed tcp://localhost:30003 --domain ZRH
    odsbus feed states.csv.gz --dry-run | head
    """
    from odsbus.daemons.feed.run import Target, feed_file, feed_live

    if domain is None and not dry_run:
        raise click.UsageError("Missing option '--domain'.")
    target = Target(None if dry_run else domain, socket)
    if "://" not in file:
        feed_file(Path(file), flights, speed or (inf if dry_run else 1), target)
    elif flights or speed not in (None, 1, inf):
        raise click.UsageError("--speed and --flights apply to files, not to a live source.")
    else:
        feed_live(_read_address(file), target)


def _read_address(url: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(url)
        extra = parts.username or parts.path.strip("/") or parts.query
        if parts.scheme == "tcp" and parts.hostname and parts.port and not extra:
            # A name that the resolver could not even encode is a ValueError too.
            parts.hostname.encode("idna")
            return parts.hostname, parts.port
    forms = "neither a file nor of the form tcp://HOST:PORT, such as tcp://localhost:30003"
    raise click.BadParameter(f"{url!r} is {forms}.", param_hint="FILE")
