import os
import re
import signal
import termios
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import pytest

import odsbus
from odsbus.daemons.demo.processes import DemoStartError, demo_processes
from tests.commands.helpers import (
    HOSTILE,
    LEAVE_SCREEN,
    ODSBUS,
    closed_pipe,
    finish,
    terminal,
)
from tests.processes import wait_until

PHASES = {"planned", "start-up", "push-back", "taxi", "line-up", "take-off"}


@pytest.fixture
def folder(site):
    """The demo's TMPDIR, by which its daemons are told from any others."""
    path = Path(site.folder) / "tmp"
    path.mkdir()
    return path


@pytest.fixture
def start(site, folder):
    def start(*words, **options):
        return site.spawn([*ODSBUS, "demo", *words], {"TMPDIR": str(folder)}, **options)

    return start


def daemons_in(folder):
    """The options of each, by process id."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = os.fsdecode(path.read_bytes()).split("\0")
        except OSError:
            continue
        if any(word.startswith(f"{folder}/") for word in words):
            found[int(path.parent.name)] = dict(pairwise(words))
    return found


def signal_host(folder, name, number):
    [pid] = [pid for pid, options in daemons_in(folder).items() if options["--name"] == name]
    os.kill(pid, number)


def assert_nothing_is_left(folder):
    assert daemons_in(folder) == {}
    assert list(folder.iterdir()) == []


def test_a_flight_is_seen_in_every_phase_and_the_bus_can_be_watched(site, start, folder):
    demo = start()
    ready = demo.line()
    assert ready.startswith("ready")
    assert len(daemons_in(folder)) == 3
    seen = defaultdict(dict)
    while not any(phases.keys() >= PHASES for phases in seen.values()):
        _, position, callsign, phase, *_ = [*demo.line().split(), ""]
        seen[callsign][phase.rstrip(":")] = position
    [phases] = [phases for phases in seen.values() if phases.keys() >= PHASES]
    positions = [phases[name] for name in ("start-up", "push-back", "take-off")]
    assert positions == ["startup", "taxi", "runway"]

    watch = finish(site.spawn([*ODSBUS, *ready.partition(": odsbus ")[2].split(), "--snapshot"]))
    assert watch.status == 0
    assert any(line.startswith("created FDS.") for line in watch.lines)
    demo.signal(signal.SIGTERM)
    assert demo.wait() == 0
    assert_nothing_is_left(folder)


def test_handovers_are_confirmed_and_fail_while_the_taxi_display_is_dead(start):
    demo = start()

    def await_line(*words):
        line = ""
        while not all(word in line for word in words):
            line = demo.line()
        return line

    await_line("handover confirmed")
    await_line("DISPLAY DEAD")
    _, position, callsign, *_ = await_line("HANDOVER FAILED, not confirmed by taxi").split()
    assert position == "startup"
    assert await_line(callsign, "handover confirmed").split()[1] == "taxi"


def test_a_second_demo_has_its_own_bus_and_kill_9_leaves_no_daemon(start, folder):
    first = start()
    socket = first.line().split()[-1]
    second = start("--seconds", "0.5")
    with odsbus.connect(socket=socket) as bus:
        assert finish(second).status == 0
        assert len(bus.status()["hosts"]) == 2
    assert len(daemons_in(folder)) == 3
    assert len(list(folder.iterdir())) == 1
    first.kill()
    wait_until(lambda: not daemons_in(folder))


def test_a_closed_pipe_ends_it(start, folder):
    with closed_pipe() as pipe:
        demo = start(stdout=pipe)
    assert demo.wait() == 0
    assert_nothing_is_left(folder)


def test_ctrl_c_while_it_starts_leaves_no_daemon(start, folder):
    demo = start()
    wait_until(lambda: len(daemons_in(folder)) == 3)
    demo.signal(signal.SIGINT)
    assert demo.wait() == 130
    wait_until(lambda: not daemons_in(folder))


def test_a_daemon_that_cannot_start_says_why():
    why = r"'apron' did not start: .*nowhere"
    with demo_processes() as processes, pytest.raises(DemoStartError, match=why):
        processes.start_hosts({"apron": "nowhere"})


def test_the_screen_fits_and_says_in_words_when_it_may_be_wrong(start, folder):
    with terminal() as (screen, device):
        demo = start(stdout=device)
        screen.await_frame("UPCOMING")
        termios.tcsetwinsize(device, (43, 132))
        screen.await_frame("CTD 1", "ANEKI", "taxi to runway", size=(132, 43))
        termios.tcsetwinsize(device, (24, 80))
    lines = screen.await_frame("Start-up on", "Taxi on", "Runway on", "wind", size=(80, 24))
    text = "\n".join(lines)
    assert [text.count(word) for word in ("ACTIVE", "UPCOMING", "STALE")] == [3, 3, 0]
    [path] = folder.glob("*/tower.sock")
    assert f"odsbuswatchFRA--socket{path}" in "".join(text.split())

    with odsbus.connect(socket=path) as visitor:
        strip = {"callsign": "[/b]", "owner": "runway", "phase": HOSTILE, "CTD": 7}
        visitor.domain("FRA").create("FDS.ODD", strip)
        visitor.domain("FRA").create("WX.EDDF", {"wind_kt": "[red]"})
        screen.await_frame("[/b]", "[red] kt")
    assert screen.text.replace("\n", "").isprintable()

    signal_host(folder, "server", signal.SIGTERM)
    signal_host(folder, "tower", signal.SIGKILL)
    text = "\n".join(screen.await_frame("NOT IN SYNC", "MISSING: ", "--:--"))
    assert re.search(r"\? (planned|start-up|push-back|taxi) +STALE", text)
    demo.signal(signal.SIGINT)
    assert demo.wait() == 130
    assert LEAVE_SCREEN in screen.await_end().raw
    assert_nothing_is_left(folder)
