"""The arguments of `odsbus feed`. The work is imported on demand, to keep `--help` quick."""

import re
from contextlib import suppress
from datetime import datetime
from math import inf
from pathlib import Path
from urllib.parse import urlsplit

import click

from odsbus._cli import PATH, command_errors, socket_option, speed
from odsbus.daemons._tracks.asterix.radar_site import RadarSite
from odsbus.daemons._tracks.findings import SourceError

STALE_AFTER_S = 5.0
_RADAR = re.compile(r"(?:(\d{1,3})/(\d{1,3})=)?([^,]+),([^,]+)(?:,([^,]+))?")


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
    "--date",
    metavar="YYYY-MM-DD",
    type=click.DateTime(["%Y-%m-%d"]),
    help="The UTC date of the first report, where the data has only times of day.",
)
@click.option(
    "--radar",
    "radars",
    metavar="[SAC/SIC=]LAT,LON[,HEIGHT]",
    multiple=True,
    help="Where a CAT048 radar stands, in degrees and metres. Default: as its CAT034 says.",
)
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
    date: datetime | None,
    radars: tuple[str, ...],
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
    first_day, sites = date.date() if date else None, dict(map(_read_radar, radars))
    if len(sites) < len(radars):
        raise click.BadParameter("give each radar once, with its SAC/SIC=.", param_hint="--radar")
    if first_day and not 1974 <= first_day.year < 2100:
        raise click.BadParameter("it must be from 1974 to 2099.", param_hint="--date")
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


def _read_radar(text: str) -> tuple[str | None, RadarSite]:
    with suppress(ValueError):
        if match := _RADAR.fullmatch(text):
            site = RadarSite(*map(float, match.groups("0")[2:]))
            is_on_earth = abs(site.latitude) <= 90 and abs(site.longitude) <= 180
            if is_on_earth and -500 <= site.height_m <= 9000:
                return f"{int(match[1])}/{int(match[2])}" if match[1] else None, site
    example = "degrees and metres, such as 47.45,8.56,430 or 25/201=47.45,8.56,430"
    raise click.BadParameter(f"{text!r} is not a position in {example}.", param_hint="--radar")
