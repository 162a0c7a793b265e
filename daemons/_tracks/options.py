"""The options `--date` and `--radar` of the commands that read tracks."""

import re
from contextlib import suppress
from datetime import date, datetime

import click

from odsbus.daemons._tracks.asterix.radar_site import RadarSite

_RADAR = re.compile(r"(?:(\d{1,3})/(\d{1,3})=)?([^,]+),([^,]+)(?:,([^,]+))?")


def _first_day(_: click.Context, __: click.Parameter, given: datetime | None) -> date | None:
    if given and not 1974 <= given.year < 2100:
        raise click.BadParameter("it must be from 1974 to 2099.")
    return given.date() if given else None


def _sites(
    _: click.Context, __: click.Parameter, given: tuple[str, ...]
) -> dict[str | None, RadarSite]:
    sites = dict(map(_read_radar, given))
    if len(sites) < len(given):
        raise click.BadParameter("give each radar once, with its SAC/SIC=.")
    return sites


def _read_radar(text: str) -> tuple[str | None, RadarSite]:
    with suppress(ValueError):
        if match := _RADAR.fullmatch(text):
            site = RadarSite(*map(float, match.groups("0")[2:]))
            is_on_earth = abs(site.latitude) <= 90 and abs(site.longitude) <= 180
            if is_on_earth and -500 <= site.height_m <= 9000:
                return f"{int(match[1])}/{int(match[2])}" if match[1] else None, site
    example = "degrees and metres, such as 47.45,8.56,430 or 25/201=47.45,8.56,430"
    raise click.BadParameter(f"{text!r} is not a position in {example}.")


date_option = click.option(
    "--date",
    "first_day",
    metavar="YYYY-MM-DD",
    type=click.DateTime(["%Y-%m-%d"]),
    callback=_first_day,
    help="The UTC date of the first report, where the data has only times of day.",
)
radar_option = click.option(
    "--radar",
    "sites",
    metavar="[SAC/SIC=]LAT,LON[,HEIGHT]",
    multiple=True,
    callback=_sites,
    help="Where a CAT048 radar stands, in degrees and metres. Default: as its CAT034 says.",
)
