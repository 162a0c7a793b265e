"""`odsbus top`: shows the load of every host and client."""

import shutil
import time
from collections.abc import Iterator
from typing import Any

import click

import odsbus
from odsbus._cli import seconds_option, socket_option
from odsbus._cli.terminal import can_draw, exit_on_termination
from odsbus._cli.text import listed, print_line
from odsbus._protocol.values.json_form import to_json
from odsbus.daemons._survey import reports
from odsbus.daemons._survey.load import load_between

_MIN_INTERVAL_S, _MAX_INTERVAL_S = 0.2, 3600
_FIRST_INTERVAL_S = 0.5


@click.command()
@click.option("--once", is_flag=True, help="Show one interval and end, with 1 if a host is amiss.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object an interval.")
@seconds_option(
    "--interval", default="2", show_default=True, help="The seconds over which rates are taken."
)
@socket_option
def top(once: bool, as_json: bool, interval: float, socket: str | None) -> None:
    """Show every host and client of the bus, with rates, loss and backlogs."""
    from odsbus.daemons.tools import top_screen  # Here, so that `odsbus --help` stays quick.

    if not _MIN_INTERVAL_S <= interval <= _MAX_INTERVAL_S:
        raise click.UsageError(f"--interval must be {_MIN_INTERVAL_S} to {_MAX_INTERVAL_S} seconds")
    with odsbus.connect(socket=socket) as bus:
        if once or not (as_json or can_draw()):
            before = reports.run_survey(bus, "load")
            time.sleep(interval)
            load = load_between(before, reports.run_survey(bus, "load"), bus.name)
            width = shutil.get_terminal_size().columns if can_draw() else None
            print_line(to_json(load) if as_json else top_screen.as_text(load, width))
            if missing := [host["name"] for host in load["hosts"] if host["state"] != "up"]:
                raise click.ClickException(f"no report from {listed(missing)}: run `odsbus doctor`")
        elif as_json:
            for load in _loads(bus, interval, interval):
                print_line(to_json(load))
        else:
            exit_on_termination()
            top_screen.show_live(_loads(bus, min(interval, _FIRST_INTERVAL_S), interval))


def _loads(bus: odsbus.Bus, first_s: float, interval_s: float) -> Iterator[dict[str, Any]]:
    """One load per interval. While the daemon is away, each holds only an `error`."""
    before, pause_s = None, first_s
    while True:
        try:
            now = reports.run_survey(bus, "load")
        except (odsbus.NoDaemon, odsbus.Timeout, odsbus.Refused) as error:
            before = None
            yield {"error": str(error)}
        else:
            if before:
                pause_s = interval_s
                yield load_between(before, now, bus.name)
            before = now
        time.sleep(pause_s)
