"""The arguments of `odsbus monitor`. The work is imported on demand, to keep `--help` quick."""

import sys
from contextlib import closing, suppress
from math import inf, isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import odsbus
from odsbus._cli import EXISTING_FILE, PATH, command_errors, json_option, number_type, usage_errors
from odsbus._cli.text import counted, listed, print_line
from odsbus._extras import needs_extra
from odsbus.daemons._service import lifecycle
from odsbus.daemons._service.logs import LogStyle
from odsbus.daemons._service.options import moment, server_options
from odsbus.daemons._tracks.report import SourceError

if TYPE_CHECKING:
    from odsbus.daemons.monitor.offline import OfflineRun
    from odsbus.daemons.monitor.settings import Monitor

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
@click.option("--airports", type=EXISTING_FILE, metavar="CSV", help="OurAirports' airports.csv.")
@click.option("--runways", type=EXISTING_FILE, metavar="CSV", help="OurAirports' runways.csv.")
@click.option(
    "--zones", type=EXISTING_FILE, multiple=True, metavar="GEOJSON", help="Zones. Can be repeated."
)
@click.option(
    "--plans",
    type=EXISTING_FILE,
    multiple=True,
    metavar="JSON",
    help="Flight plans. Can be repeated.",
)
@click.option(
    "--weather",
    type=_FILE_OR_FOLDER,
    multiple=True,
    help="A raster of rain, RADOLAN or GeoTIFF, or a folder of them. Can be repeated.",
)
@click.option(
    "--weather-shift",
    type=_shift,
    default="0",
    metavar="SECONDS",
    help="Add this to the rasters' times.",
)
@click.option(
    "--rules",
    type=_FILE_OR_FOLDER,
    multiple=True,
    help="Your own rules: a file, or a folder of *.sql. Can be repeated.",
)
@click.option(
    "--only", multiple=True, metavar="RULE", help="Give only this rule's alerts. Can be repeated."
)
@click.option(
    "--without",
    multiple=True,
    metavar="RULE",
    help="Leave out this rule's alerts. Can be repeated.",
)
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
    if given["flights"] and not file:
        raise click.UsageError("--flights applies to a FILE.")
    start = -inf if given["start"] is None else given["start"]
    end = inf if given["end"] is None else given["end"]
    if start > end:
        raise click.UsageError("--from is later than --to.")
    with closing(_open(given)) as opened:
        if is_live:
            _run_live(opened, str(domain), given["socket"], given["log_style"])
            return
        for line in opened.faults() + opened.notes():
            print(line, file=sys.stderr)
        if check:
            _list_rules(opened)
            sys.exit(1 if opened.faults() or opened.notes() else 0)
        from odsbus.daemons.monitor.offline import OfflineRun

        run = OfflineRun(opened, given["as_json"])
        if file:
            _read_file(run, file, given["flights"], start, end)
        else:
            _read_store(run, str(store), domain, start, end)
        print(counted(run.lines, "alert"), file=sys.stderr)
        sys.exit(1 if opened.faults() or run.has_failed else 0)


def _open(given: dict[str, Any]) -> "Monitor":
    with needs_extra("monitor", "the monitor"):
        from odsbus.daemons.monitor.airspace.tables import AirspaceFiles
        from odsbus.daemons.monitor.settings import Monitor, MonitorSettings
    names = ("airports", "runways", "zones", "plans", "weather", "weather_shift")
    files = AirspaceFiles(*(given[name] for name in names))
    only, without = tuple(map(str.lower, given["only"])), tuple(map(str.lower, given["without"]))
    opened = Monitor(
        MonitorSettings(files, given["rules"], only, without, given["cycle"], given["region"])
    )
    if unknown := opened.unknown_rules():
        opened.close()
        raise click.UsageError(f"There is no rule {listed(unknown)}. --check lists them.")
    return opened


def _list_rules(opened: "Monitor") -> None:
    for name, rule in opened.engine.rules.items():
        print_line(f"{name:20} {rule.view.statement.file}:{rule.view.statement.line}")


def _run_live(opened: "Monitor", name: str, socket: str | None, log_style: LogStyle) -> None:
    from odsbus.daemons.monitor.live import WATCHDOG_S, LiveMonitor

    with (
        lifecycle.running(log_style) as stopping,
        odsbus.connect(socket=socket, watchdog=WATCHDOG_S) as bus,
    ):
        with usage_errors("--domain: "):
            domain = bus.domain(name)
        LiveMonitor(opened, bus, domain).run(stopping)


def _read_file(
    run: "OfflineRun", file: Path, flights: Path | None, start: float, end: float
) -> None:
    from odsbus.daemons._tracks.files import read_track_file

    track_file = read_track_file(file, flights)
    findings = track_file.findings
    for note in findings.notes + [findings.describe_unusable()] * bool(findings.unusable):
        print(f"{file}: {note}", file=sys.stderr)
    if not track_file.has_times:
        print(f"{file}: it has no times, so 100 messages count as a second", file=sys.stderr)
    run.of_reports(one for one in track_file.reports if start <= one.time <= end)


def _read_store(
    run: "OfflineRun", store: str, domain: str | None, start: float, end: float
) -> None:
    from odsbus.daemons._recording.reader import open_recording

    with open_recording(store) as recording:
        domains = recording.domains()
        if domain not in domains and (domain or len(domains) != 1):
            raise click.UsageError(
                f"Choose a --domain that the store has: {listed(domains) or 'it has none'}."
            )
        run.of_store(recording, domain or domains[0], max(start, recording.period()[0]), end)
