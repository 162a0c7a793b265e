import re
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests import needs
from tests.commands.helpers import finish
from tests.processes import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_display_follows_the_publisher_and_knows_when_it_cannot(host):
    bus = host.connect()
    bus.domain("FRA").create("FDS.LH224", {"phase": "planned"}).mark_stale()
    bus.flush()
    display = host.spawn([sys.executable, EXAMPLES / "display.py"])
    while display.line() != "--- in sync":
        pass
    assert display.line() == "FDS.LH224 STALE {'phase': 'planned'}"

    publisher = host.spawn([sys.executable, EXAMPLES / "publisher.py"])
    for phase, time in ("start-up", "12:30"), ("de-icing", "12:31"):
        assert display.line() == "--- in sync"
        assert display.line() == f"FDS.LH224 live {{'phase': '{phase}', 'CTD': '{time}'}}"
    publisher.signal(signal.SIGINT)
    assert finish(publisher) == (0, [], "")
    while not display.line().startswith("FDS.LH224 STALE {'phase': 'de-icing'"):
        pass
    host.kill()
    assert display.line() == "--- NOT IN SYNC"
    assert display.line().startswith("FDS.LH224 STALE")
    display.signal(signal.SIGINT)
    assert finish(display)[:2] == (0, [])


def test_the_asyncio_display_follows_a_flight_and_knows_when_it_cannot(host):
    flight = host.connect().domain("FRA").create("FDS.LH224", {"phase": "\x1b[2J", "CTD": "12:30"})
    display = host.spawn([sys.executable, EXAMPLES / "desktop/asyncio_display.py"])

    def await_line(*words):
        while display.line().split() != list(words):
            pass

    await_line("FDS.LH224", "live", r"'\x1b[2J'", "'12:30'")
    flight.update({"phase": "taxi", "CTD": "12:44"})
    await_line("FDS.LH224", "live", "'taxi'", "'12:44'")
    host.kill()
    await_line("FDS.LH224", "STALE", "'taxi'", "'12:44'")
    display.signal(signal.SIGINT)
    assert display.wait() == 0


@pytest.fixture
def two_hosts(site):
    """Each owns one flight."""
    hosts = site.hosts("near", "far", lease_s=3)
    for host, tag in zip(hosts, ["FDS.A", "FDS.B"], strict=True):
        host.connect().domain("FRA").create(tag)
    return hosts


@pytest.mark.parametrize("example", ["display.py", "desktop/asyncio_display.py"])
def test_a_display_names_a_missing_host_and_keeps_the_other_flights_live(two_hosts, example):
    near, far = two_hosts
    display = near.spawn([sys.executable, EXAMPLES / example])
    while display.line().split()[:2] != ["FDS.B", "live"]:
        pass
    far.kill()
    wanted = r"--- NOT IN SYNC\sMISSING: far\nFDS.A +live.*\nFDS.B +STALE"
    lines = []
    wait_until(lambda: lines.append(display.line()) or re.search(wanted, "\n".join(lines)))


# Runs the example's own main(), and reports the board each time that it is drawn, and the thread.
QT_OBSERVER = """
import json, sys, threading
sys.path.insert(0, sys.argv[1])
import strip_board

def draw(board, draw=strip_board.StripBoard.draw):
    draw(board)
    cell = board.table.item
    rows = [[cell(row, n).text() for n in range(6)] for row in range(board.table.rowCount())]
    thread = threading.current_thread().name
    print(json.dumps([thread, board.isVisible(), board.standing.text(), rows]), flush=True)

strip_board.StripBoard.draw = draw
strip_board.main()
"""


def test_the_qt_board_is_drawn_on_the_gui_thread_alone(host, monkeypatch):
    if not find_spec("PySide6"):
        needs.unavailable("needs PySide6")
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    plan = {"phase": "<b>taxi</b>", "stand": "A1", "runway": "18", "CTD": "12:30"}
    flight = host.connect().domain("FRA").create("FDS.LH224", plan)
    board = host.python(QT_OBSERVER, EXAMPLES / "desktop")

    def await_board(standing, data, time):
        row = ["FDS.LH224", data, "<b>taxi</b>", "A1", "18", time]
        while True:
            thread, is_visible, *shown = board.json()
            assert (thread, is_visible) == ("MainThread", True)
            if shown[0].startswith(standing) and shown[1] == [row]:
                return

    await_board("in sync", "live", "12:30")
    flight.set("CTD", "12:44")
    await_board("in sync", "live", "12:44")
    host.kill()
    await_board("NOT IN SYNC", "STALE", "12:44")
    host.start()
    await_board("in sync", "live", "12:44")
    assert "Traceback" not in board.stderr


def test_the_qt_board_names_a_missing_host_and_keeps_the_other_flights_live(two_hosts, monkeypatch):
    if not find_spec("PySide6"):
        needs.unavailable("needs PySide6")
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    near, far = two_hosts
    board = near.python(QT_OBSERVER, EXAMPLES / "desktop")

    def next_board():
        _, _, standing, rows = board.json()
        return [standing, *(row[1] for row in rows)]

    wait_until(lambda: next_board() == ["in sync", "live", "live"])
    far.kill()
    wait_until(lambda: next_board() == ["NOT IN SYNC   MISSING: far", "live", "STALE"])
