"""The demo for terminals: runs the processor and the positions on their hosts, and shows them."""

import shlex
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from random import Random

import odsbus
from odsbus._cli.terminal import can_draw, exit_on_termination
from odsbus._cli.text import print_line
from odsbus.daemons.demo.airport import DOMAIN, Airport
from odsbus.daemons.demo.event_log import line_for, line_for_event
from odsbus.daemons.demo.positions import ROLES, Position
from odsbus.daemons.demo.processes import demo_processes
from odsbus.daemons.demo.processor import running_processor

_GROUP_ADDRESS = "239.255.79.70"
_PROCESSOR_HOST = "server"
_POSITION_HOSTS = {"startup": "apron", "taxi": "apron", "runway": "tower"}
_FRAME_S = 0.1
_EVENT_LOG_LINES = 200
_OUTAGE_FROM_S, _OUTAGE_UNTIL_S = 6, 14

# Takes the event log's new lines, once a frame.
_Show = Callable[[list[str]], None]


def run(seconds: float) -> None:
    exit_on_termination()
    print("starting three daemons on loopback", file=sys.stderr, flush=True)
    with demo_processes() as processes, ExitStack() as stack:
        hosts = _PROCESSOR_HOST, *_POSITION_HOSTS.values()
        processes.start_hosts(dict.fromkeys(hosts, f"{_GROUP_ADDRESS}:{processes.port}"))
        positions = []
        for role in ROLES:
            host = _POSITION_HOSTS[role.name]
            socket = processes.socket_of(host)
            positions.append(stack.enter_context(closing(Position(role, host, socket))))
        hint = f"odsbus watch {DOMAIN} --socket {shlex.quote(socket)}"
        show = stack.enter_context(_display(positions, hint))
        processor = running_processor(Airport(Random()), processes.socket_of(_PROCESSOR_HOST))
        check = stack.enter_context(processor)
        started_at = time.monotonic()
        while (left_s := started_at + seconds - time.monotonic()) > 0:
            time.sleep(min(left_s, _FRAME_S))
            check()
            lines = _play_outage(positions, time.monotonic() - started_at)
            for position in positions:
                lines += filter(None, (line_for_event(position, one) for one in position.poll()))
            show(lines)
            for position in positions:
                position.confirm()


def _play_outage(positions: list[Position], elapsed_s: float) -> list[str]:
    """Once a minute the taxi display is dead for a while, so that handovers to it fail."""
    startup, taxi, _ = positions
    is_due = _OUTAGE_FROM_S <= elapsed_s % 60 < _OUTAGE_UNTIL_S
    if is_due and not taxi.is_dead:
        taxi.close()
        return [line_for(startup, "taxi", "DISPLAY DEAD: the demo has switched it off")]
    if taxi.is_dead and not is_due:
        with suppress(odsbus.NoDaemon):
            taxi.start()
            return [line_for(startup, "taxi", "display started again")]
    return []


@contextmanager
def _display(positions: list[Position], hint: str) -> Iterator[_Show]:
    if not can_draw():
        print_line(f"ready; to watch this bus from another terminal: {hint}")
        yield _print_lines
        return

    from rich.console import Console
    from rich.live import Live

    from odsbus.daemons.demo.screen import render

    console = Console()
    event_log: deque[str] = deque(maxlen=_EVENT_LOG_LINES)
    with Live(console=console, screen=True, auto_refresh=False) as live:

        def draw(lines: list[str]) -> None:
            event_log.extend(lines)
            live.update(render(console, positions, event_log, hint), refresh=True)

        yield draw


def _print_lines(lines: list[str]) -> None:
    for line in lines:
        print_line(line)
