"""The arguments of `odsbus feed`. The work is imported on demand, to keep `--help` quick."""

import re
from contextlib import suppress
from datetime import date
from math import inf
from pathlib import Path
from urllib.parse import urlsplit

import click

from odsbus._cli import PATH, command_errors, socket_option, speed
from odsbus.daemons._tracks.asterix.radar_site import RadarSite
from odsbus.daemons._tracks.findings import SourceError
from odsbus.daemons._tracks.options import date_option, radar_option

STALE_AFTER_S = 5.0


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
@date_option
@radar_option
@click.option("--interface", metavar="NAME", help="Where to join a multicast group, such as eth1.")
@click.option(
    "--name",
    metavar="NAME",
    help="A live source's state is the object FEED.NAME. Default: from its address.",
)
@click.option(
    "--stale-after",
    metavar="SECONDS",
    type=float,
    help=f"How long a live source may be silent. Default: {STALE_AFTER_S:g}.",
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
    first_day: date | None,
    sites: dict[str | None, RadarSite],
    interface: str | None,
    name: str | None,
    stale_after: float | None,
    dry_run: bool,
    socket: str | None,
) -> None:
    """Publish the aircraft in FILE as TRACK.<icao24> objects.

    FILE is JSON of the traffic library, readsb or OpenSky, OpenSky CSV or parquet, EUROCONTROL CSV,
    SBS-1 or ASTERIX, gzipped or not; or tcp://HOST:PORT for live SBS-1, or udp://GROUP:PORT for
    live ASTERIX. Each row is one event, in time order. A track is deleted after 60 s of data time
    without a report, and at the end.

    \b
    odsbus feed states.csv.gz --domain ZRH --speed 10
    odsbus feed tcp://localhost:30003 --domain ZRH
    odsbus feed udp://239.1.1.1:8600 --interface eth1 --domain ZRH
    odsbus feed states.csv.gz --dry-run | head
    """
    from odsbus.daemons._tracks.files import read_track_file
    from odsbus.daemons.feed.asterix_receiver import AsterixReceiver
    from odsbus.daemons.feed.run import Target, feed_file, feed_live, notify
    from odsbus.daemons.feed.sbs_receiver import SbsReceiver

    if domain is None and not dry_run:
        raise click.UsageError("Missing option '--domain'.")
    target = Target(None if dry_run else domain, socket)
    if "://" not in file:
        if interface or name or stale_after is not None:
            raise click.UsageError("--interface, --name and --stale-after apply to a live source.")
        track_file = read_track_file(Path(file), flights, first_day, sites)
        return feed_file(track_file, speed or (inf if dry_run else 1), target)
    if flights or speed not in (None, 1, inf):
        raise click.UsageError("--speed and --flights apply to files, not to a live source.")
    if stale_after is not None and not 0 < stale_after <= 60:
        raise click.BadParameter("it must be above 0, and at most 60.", param_hint="--stale-after")
    if name is not None and not re.fullmatch(r"[\w-]{1,32}", name):
        raise click.BadParameter("use up to 32 letters, digits, _ and -.", param_hint="--name")
    scheme, address = _read_url(file)
    if scheme == "tcp" and (interface or first_day or sites):
        raise click.UsageError("--interface, --date and --radar do not apply to tcp://.")
    receiver = (
        SbsReceiver(address, notify)
        if scheme == "tcp"
        else AsterixReceiver(address, notify, interface, first_day, sites)
    )
    name = name or re.sub(r"\W+", "-", f"{scheme}-{address[0][:64]}-{address[1]}")
    return feed_live(receiver, file, name, stale_after or STALE_AFTER_S, target)


def _read_url(url: str) -> tuple[str, tuple[str, int]]:
    with suppress(ValueError):
        parts = urlsplit(url)
        extra = parts.username or parts.path.strip("/") or parts.query
        if parts.scheme in ("tcp", "udp") and parts.hostname and parts.port and not extra:
            # A name that the resolver could not even encode is a ValueError too.
            parts.hostname.encode("idna")
            return parts.scheme, (parts.hostname, parts.port)
    forms = "neither a file nor of the form tcp://HOST:PORT or udp://GROUP:PORT"
    raise click.BadParameter(f"{url!r} is {forms}.", param_hint="FILE")
