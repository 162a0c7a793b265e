"""The arguments of `odsbus monitor`. The work is imported on demand, to keep `--help` quick."""

import re
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from math import inf, isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import odsbus
from odsbus._cli import EXISTING_FILE, PATH, command_errors, json_option, number_type, usage_errors
from odsbus._cli.text import counted, listed, print_line
from odsbus._extras import needs_extra
from odsbus.daemons._service import host_name, lifecycle
from odsbus.daemons._service.logs import LogStyle
from odsbus.daemons._service.options import moment, server_options
from odsbus.daemons._tracks.findings import SourceError
from odsbus.daemons._tracks.options import date_option, radar_option

if TYPE_CHECKING:
    from odsbus.daemons.monitor.settings import Monitor

_Command = Callable[..., None]

_FILE_OR_FOLDER = click.Path(exists=True, path_type=Path)
_cycle = number_type("a number of seconds from 0.1 to 20", lambda value: 0.1 <= value <= 20)
_shift = number_type("a number of seconds", isfinite)


def _region(text: str) -> tuple[float, float, float, float]:
    with suppress(ValueError):
        west, south, east, north = map(float, text.split(","))
        if -90 <= south < north <= 90 and abs(west) <= 180 and abs(east) <= 180 and west != east:
            return west, south, east, north
    raise click.BadParameter(
        f"{text!r} is not WEST,SOUTH,EAST,NORTH in degrees, such as 5.9,45.8,10.5,47.8."
    )


def _named_raster(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,62}", name.lower()) or not path:
        raise click.BadParameter(f"{text!r} is not NAME=PATH, such as cloud=satellite/.")
    if not Path(path).exists():
        raise click.BadParameter(f"There is no file or folder {path!r}.")
    return name.lower(), Path(path)


def _repeatable(name: str, help: str, **settings: Any) -> Callable[[_Command], _Command]:
    return click.option(name, multiple=True, help=f"{help} Can be repeated.", **settings)


@click.command(short_help="Turn tracks into alerts, by rules in SQL.")
@click.argument("file", required=False, type=PATH)
@click.option(
    "--domain", metavar="DOMAIN", help="The domain whose tracks to watch, or to read from --store."
)
@click.option("--store", metavar="PATH|URL", help="Read the tracks from this recording.")
@click.option(
    "--from", "start", type=moment, metavar="TIME", help="Where to begin in a file or a store."
)
@click.option("--to", "end", type=moment, metavar="TIME", help="Where to end.")
@click.option(
    "--region", type=_region, metavar="W,S,E,N", help="Leave out the tracks beyond these degrees."
)
@click.option(
    "--flights",
    type=EXISTING_FILE,
    help="The flights file for EUROCONTROL positions, as for `odsbus feed`.",
)
@date_option
@radar_option
@click.option("--airports", type=EXISTING_FILE, metavar="CSV", help="OurAirports' airports.csv.")
@click.option("--runways", type=EXISTING_FILE, metavar="CSV", help="OurAirports' runways.csv.")
@_repeatable("--zones", "Zones, in GeoJSON or AIXM.", type=EXISTING_FILE, metavar="FILE")
@_repeatable("--plans", "Flight plans.", type=EXISTING_FILE, metavar="JSON")
@_repeatable(
    "--weather", "A raster of rain, RADOLAN or GeoTIFF, or a folder of them.", type=_FILE_OR_FOLDER
)
@_repeatable(
    "--raster",
    "Any other GeoTIFF, or a folder of them, as the table NAME.",
    type=_named_raster,
    metavar="NAME=PATH",
)
@click.option(
    "--weather-shift",
    type=_shift,
    default="0",
    metavar="SECONDS",
    help="Add this to the rasters' times.",
)
@_repeatable("--rules", "Your own rules: a file, or a folder of *.sql.", type=_FILE_OR_FOLDER)
@_repeatable("--only", "Give only this rule's alerts.", metavar="RULE")
@_repeatable("--without", "Leave out this rule's alerts.", metavar="RULE")
@click.option(
    "--cycle", type=_cycle, default="4", metavar="SECONDS", help="Of data time. Default: 4."
)
@click.option(
    "--check", is_flag=True, help="Read the rules and the other files, list the rules, and exit."
)
@json_option
@server_options
@command_errors(SourceError)
def monitor(
    file: Path | None, domain: str | None, store: str | None, check: bool, **given: Any
) -> None:
    """Publish ALERT.<rule>.<key> objects for the tracks of a domain; or print the alerts of a FILE
    that `odsbus feed` can read, or of a recording.

    \b
    odsbus monitor --domain ZRH --airports airports.csv --runways runways.csv --rules rules/
    odsbus monitor states.csv.gz --airports airports.csv --json
    odsbus monitor --store tower.db --from 2026-03-05T12:00 --to 2026-03-05T13:00
    """
    is_live = not (file or store or check)
    if file and (domain or store):
        raise click.UsageError("Give FILE, or --domain or --store, not both.")
    if is_live and not domain:
        raise click.UsageError("Give FILE, --domain or --store.")
    if is_live and (given["start"], given["end"], given["as_json"]) != (None, None, False):
        raise click.UsageError("--from, --to and --json apply to a file or a store.")
    if given["runways"] and not given["airports"]:
        raise click.UsageError("--runways needs --airports.")
    for option, name in ("--flights", "flights"), ("--date", "first_day"), ("--radar", "sites"):
        if given[name] and not file:
            raise click.UsageError(f"{option} applies to a FILE.")
    start = -inf if given["start"] is None else given["start"]
    end = inf if given["end"] is None else given["end"]
    if start > end:
        raise click.UsageError("--from is later than --to.")
    with closing(_open(given)) as opened:
        if not check:
            _require_a_rule(opened)
        lacks_file = bool(given["only"] and opened.lacking())  # Of a rule that was asked for.
        if is_live:
            _run_live(opened, str(domain), given["socket"], given["log_style"])
            return
        if check:
            opened.read_all_rasters()
        for line in opened.faults() + opened.notes() + opened.remarks():
            print(line, file=sys.stderr)
        if check:
            for name, rule in opened.engine.rules.items():
                statement, lacks = rule.view.statement, " and ".join(rule.view.lacks)
                needs = f" (needs {lacks})" if lacks else ""
                print_line(f"{name:20} {statement.file}:{statement.line}{needs}")
            sys.exit(1 if opened.faults() or opened.notes() or lacks_file else 0)
        from odsbus.daemons._tracks.files import read_track_file
        from odsbus.daemons.monitor.offline import OfflineRun

        run = OfflineRun(opened, start, end, given["as_json"])
        if file:
            reading = given["flights"], given["first_day"], given["sites"]
            run.of_file(file, read_track_file(file, *reading))
        else:
            run.of_store(str(store), domain)
        for options, rules in opened.lacking().items():
            print(f"not run without {options}: {', '.join(rules)}", file=sys.stderr)
        print(counted(run.lines, "alert"), file=sys.stderr)
        sys.exit(1 if opened.faults() or run.has_failed or lacks_file else 0)


def _open(given: dict[str, Any]) -> "Monitor":
    with needs_extra("monitor", "the monitor"):
        from odsbus.daemons.monitor.airspace.tables import AirspaceFiles
        from odsbus.daemons.monitor.settings import Monitor, MonitorSettings
    names = ("airports", "runways", "zones", "plans", "weather", "weather_shift", "raster")
    files = AirspaceFiles(*(given[name] for name in names))
    only, without = tuple(map(str.lower, given["only"])), tuple(map(str.lower, given["without"]))
    opened = Monitor(
        MonitorSettings(files, given["rules"], only, without, given["cycle"], given["region"])
    )
    if unknown := opened.unknown_rules():
        opened.close()
        raise click.UsageError(f"There is no rule {listed(unknown)}. --check lists them.")
    return opened


def _require_a_rule(opened: "Monitor") -> None:
    """Without one, the result would look like an all-clear. A rule's fault is told elsewhere."""
    engine = opened.engine
    if engine.catalog.broken or any(not one.view.lacks for one in engine.rules.values()):
        return
    needs = [f"give {options} for {listed(rules)}" for options, rules in opened.lacking().items()]
    cause = "; ".join(needs) or "--only and --without leave none that gives alerts"
    raise click.UsageError(f"No rule can run: {cause}.")


def _run_live(opened: "Monitor", name: str, socket: str | None, log_style: LogStyle) -> None:
    from odsbus.daemons.monitor.live import WATCHDOG_S, LiveMonitor

    with (
        lifecycle.running(log_style) as stopping,
        odsbus.connect(socket=socket, watchdog=WATCHDOG_S) as bus,
    ):
        host_name.ask_daemon(socket)
        with usage_errors("--domain: "):
            domain = bus.domain(name)
        LiveMonitor(opened, bus, domain).run(stopping)
