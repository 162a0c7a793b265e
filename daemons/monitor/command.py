"""The arguments of `odsbus monitor`. The work is imported on demand, to keep `--help` quick."""

import sys
from contextlib import closing, suppress
from math import inf, isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import odsbus
from odsbus._cli import json_option, socket_option, usage_errors
from odsbus._cli.terminal import stop_event
from odsbus._cli.text import counted, listed, print_line
from odsbus.daemons._service import logs
from odsbus.daemons._service.options import moment
from odsbus.daemons._tracks.report import SourceError

if TYPE_CHECKING:
    from odsbus.daemons.monitor.offline import OfflineRun
    from odsbus.daemons.monitor.settings import Monitor

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FILE_OR_FOLDER = click.Path(exists=True, path_type=Path)


def _region(text: str) -> tuple[float, float, float, float]:
    with suppress(ValueError):
        west, south, east, north = map(float, text.split(","))
        if -90 <= south < north <= 90 and abs(west) <= 180 and abs(east) <= 180 and west != east:
            return west, south, east, north
    raise click.BadParameter(
        f"{text!r} is not WEST,SOUTH,EAST,NORTH in degrees, such as 5.9,45.8,10.5,47.8."
    )


def _cycle(text: str) -> float:
    with suppress(ValueError):
        if 0.1 <= float(text) <= 20:
            return float(text)
    raise click.BadParameter(f"{text!r} is not a number of seconds from 0.1 to 20.")


def _shift(text: str) -> float:
    with suppress(ValueError):
        if isfinite(float(text)):
            return float(text)
    raise click.BadParameter(f"{text!r} is not a number of seconds.")


@click.command(short_help="Turn tracks into alerts, by rules in SQL.")
@click.argument("file", required=False, type=click.Path(path_type=Path))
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
    type=_FILE,
    help="The flights file for EUROCONTROL positions, as for `odsbus feed`.",
)
@click.option("--airports", type=_FILE, metavar="CSV", help="OurAirports' airports.csv.")
@click.option("--runways", type=_FILE, metavar="CSV", help="OurAirports' runways.csv.")
@click.option(
    "--zones", type=_FILE, multiple=True, metavar="GEOJSON", help="Zones. Can be repeated."
)
@click.option(
    "--plans", type=_FILE, multiple=True, metavar="JSON", help="Flight plans. Can be repeated."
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
@socket_option
@logs.format_option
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
    start, end = (
        default if given[name] is None else given[name]
        for name, default in (("start", -inf), ("end", inf))
    )
    if start > end:
        raise click.UsageError("--from is later than --to.")
    try:
        with closing(_open(given)) as opened:
            if is_live:
                _run_live(opened, str(domain), given["socket"], given["log_format"])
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
    except SourceError as error:
        raise click.ClickException(str(error)) from error


def _open(given: dict[str, Any]) -> "Monitor":
    try:
        from odsbus.daemons.monitor.airspace.tables import AirspaceFiles
        from odsbus.daemons.monitor.settings import Monitor, MonitorSettings
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"it needs {error.name}: pip install 'odsbus[monitor]'"
        ) from None
    files = AirspaceFiles(
        *(
            given[name]
            for name in ("airports", "runways", "zones", "plans", "weather", "weather_shift")
        )
    )
    only, without = (
        tuple(name.lower() for name in given[option]) for option in ("only", "without")
    )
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


def _run_live(opened: "Monitor", name: str, socket: str | None, log_format: str | None) -> None:
    from odsbus.daemons.monitor.live import WATCHDOG_S, LiveMonitor

    stopping = stop_event()
    with (
        logs.to_stderr(logs.LogStyle(log_format or "text")),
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
