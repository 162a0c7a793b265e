"""Callbacks, and `dispatch=` for GUIs."""

import importlib.util
import queue
import threading

import pytest

import odsbus
from tests import needs
from tests.processes import PATIENCE_S, wait_until


@pytest.mark.smoke
def test_a_callback_that_raises_is_logged_and_gets_the_next_event(host, caplog):
    bus, seen = host.connect(), []

    def fragile(message):
        seen.append(message.value)
        raise SystemExit if message.value else ZeroDivisionError("in the application")

    bus.subscribe("a", callback=fragile)
    for number in range(3):
        bus.publish("a", number)
    wait_until(lambda: seen == [0, 1, 2])
    assert "the callback for a raised" in caplog.text
    assert "ZeroDivisionError: in the application" in caplog.text


def test_callbacks_that_block_hold_up_no_other(host):
    bus, release, blocked, seen = host.connect(), threading.Event(), [], []
    for _ in range(20):
        bus.subscribe("a", callback=lambda message: (blocked.append(message.value), release.wait()))
    bus.subscribe("a", callback=lambda message: seen.append(message.value))
    polled = bus.subscribe("a")
    for number in range(3000):
        bus.publish("a", number)
    wait_until(lambda: seen == list(range(3000)))
    assert polled.get(PATIENCE_S).value == 0
    wait_until(lambda: blocked == [0] * 20)
    release.set()
    wait_until(lambda: len(blocked) == 20 * 3000)


def test_hundreds_of_blocked_callbacks_hold_up_no_other(host):
    bus, release, blocked, seen = host.connect(), threading.Event(), [], []
    for _ in range(300):
        bus.subscribe("a", callback=lambda message: (blocked.append(message), release.wait()))
    bus.subscribe("b", callback=seen.append)
    try:
        bus.publish("a", 1)
        wait_until(lambda: len(blocked) >= 256)
        bus.publish("b", 2)
        wait_until(lambda: seen and len(blocked) == 300)
    finally:
        release.set()


# The limit on threads does not bind root, so the program first becomes another user.
FEW_THREADS = """
import logging, odsbus, os, queue, resource, sys, threading, time
logging.basicConfig(stream=sys.stdout, format="%(message)s")
bus = odsbus.connect()
if os.geteuid() == 0:
    folder = os.path.dirname(bus.socket)
    for path in (os.path.dirname(folder), folder, bus.socket):
        os.chmod(path, 0o777)
    os.setuid(65534)
usual = resource.getrlimit(resource.RLIMIT_NPROC)
refuse = lambda: resource.setrlimit(resource.RLIMIT_NPROC, (0, usual[1]))
allow = lambda: resource.setrlimit(resource.RLIMIT_NPROC, usual)

def await_worker():
    while not any(one.is_alive() and "callback" in one.name for one in threading.enumerate()):
        time.sleep(0.01)
"""


def test_callbacks_go_on_while_a_further_thread_is_refused(host):
    program = host.python(
        FEW_THREADS + "seen = queue.Queue()\n"
        "bus.subscribe('a', callback=seen.put)\n"
        "await_worker()\n"
        "refuse()\n"
        "for number in range(3):\n"
        "    bus.publish('a', number)\n"
        "    print('got', seen.get(timeout=10).value)\n"
    )
    assert [line for line in program.rest() if "got" in line] == ["got 0", "got 1", "got 2"]


@pytest.mark.parametrize("blocked", [False, True])
def test_starved_callbacks_are_logged_and_resume_once_a_thread_can_be_had(host, blocked):
    program = host.python(
        FEW_THREADS + f"if {blocked}:\n"
        "    bus.subscribe('a', callback=lambda _: threading.Event().wait())\n"
        "    await_worker()\n"
        "refuse()\n"
        "bus.subscribe('b', callback=lambda message: os.write(1, message.value))\n"
        "bus.publish('a', None)\n"
        "bus.flush()\n"
        "bus.publish('b', b'delivered\\n')\n"
        "input()\n"
        "allow()\n"
        "input()\n"
    )
    assert "callbacks are starved" in (line := program.line())
    assert "TasksMax" in line
    program.tell()
    assert {program.line(), program.line()} == {"delivered", "callbacks have enough threads again"}


def test_connect_without_a_thread_says_so_and_leaves_nothing_open(host):
    program = host.python(
        FEW_THREADS + "before = os.listdir('/proc/self/fd')\n"
        "refuse()\n"
        "try:\n"
        "    odsbus.connect()\n"
        "except RuntimeError as error:\n"
        "    print(error)\n"
        "    print(os.listdir('/proc/self/fd') == before)\n"
    )
    assert "TasksMax" in program.line()
    assert program.line() == "True"


PATCHES = {
    "gevent": "import gevent.monkey; gevent.monkey.patch_all({})\n",
    "eventlet": "import eventlet; eventlet.monkey_patch({})\n",
}
ECHO = """
seen = []
bus.subscribe("a", callback=seen.append)
bus.publish("a", "echo")
while not (messages := [one for one in seen if one.kind == "message"]):
    time.sleep(0.01)
print(messages[0].value)
"""


def require(library):
    """Importing it here would affect the other tests."""
    if not importlib.util.find_spec(library):
        needs.unavailable(f"needs the Python module {library}")


@pytest.mark.parametrize("library", PATCHES)
@pytest.mark.parametrize("when", ["before connect", "after connect"])
def test_green_threads_are_refused_with_the_remedy(host, library, when):
    require(library)
    steps = [PATCHES[library].format(""), "import odsbus, time\nbus = odsbus.connect()\n"]
    program = host.python("".join(steps if when == "before connect" else steps[::-1]) + ECHO)
    assert program.wait() == 1
    assert f"{library} has replaced them with green threads" in program.stderr
    assert "thread=False" in program.stderr


@pytest.mark.parametrize("library", PATCHES)
def test_it_works_and_reconnects_if_all_but_threads_are_patched(host, library):
    require(library)
    program = host.python(
        PATCHES[library].format("thread=False")
        + "import odsbus, time\nbus = odsbus.connect()\n"
        + ECHO
        + "while not (len(seen) > 1 and bus.connected): time.sleep(0.01)\n"
        + ECHO
    )
    assert program.line() == "echo"
    host.kill()
    host.start()
    assert program.rest() == ["echo"], program.stderr
    assert "Traceback" not in program.stderr


def test_a_callback_can_use_the_bus_in_every_way(host):
    bus, results = host.connect(), queue.Queue()

    def busy(message):
        inner = bus.subscribe("inner")
        for number in range(100_000):  # Far more than the buffers hold.
            bus.publish("outer", number)
        bus.publish("inner", "echo")
        bus.flush(PATIENCE_S)
        bus.domain("FRA").create("F")
        outer.close()
        echo = inner.get(PATIENCE_S).value
        bus.close()
        results.put((message.value, echo))

    outer = bus.subscribe("outer", callback=busy)
    host.connect().publish("outer", "go")
    assert results.get(timeout=PATIENCE_S) == ("go", "echo")


def test_one_callback_never_runs_twice_at_once(host):
    bus, running, seen = host.connect(), threading.Lock(), []

    def exclusive(message):
        seen.append((message.value, running.acquire(blocking=False)))
        bus.status()
        running.release()

    bus.subscribe("a", callback=exclusive)
    for number in range(300):
        bus.publish("a", number)
    wait_until(lambda: seen == [(number, True) for number in range(300)])


def test_dispatch_runs_callbacks_on_the_gui_thread_one_call_at_a_time(host):
    calls, seen = queue.Queue(), []
    flight = host.connect().domain("FRA").create("F", {"n": 0})
    bus = host.connect(dispatch=calls.put)

    def show(event):
        seen.append((threading.current_thread(), watch.objects["F"].attributes["n"]))

    watch = bus.domain("FRA").watch(callback=show, max_age=None)
    waiting = calls.get(timeout=PATIENCE_S)
    proof = bus.domain("FRA").watch()
    for number in range(1, 500):
        flight.set("n", number)
    while "F" not in proof.objects or proof.objects["F"].attributes["n"] < 499:
        proof.get(PATIENCE_S)
    assert calls.empty()
    assert watch.objects == {}
    waiting()
    while len(seen) < 501:
        calls.get(timeout=PATIENCE_S)()
    assert seen == [(threading.current_thread(), n) for n in (0, 0, *range(1, 500))]


def test_the_library_leaves_no_thread_behind(host):
    before, seen = set(threading.enumerate()), []
    with odsbus.connect(socket=host.socket) as bus:
        subscription = bus.subscribe("a", callback=seen.append)
        bus.publish("a", 1)
        wait_until(lambda: seen)
        with pytest.raises(RuntimeError, match="callback"):
            subscription.get()
    wait_until(lambda: set(threading.enumerate()) <= before, within_s=5)


def test_a_dispatch_that_fails_is_tried_again(host, caplog):
    failures, seen = [RuntimeError("no main loop yet")] * 2, []

    def dispatch(call):
        if failures:
            raise failures.pop()
        call()

    host.connect(dispatch=dispatch).domain("FRA").watch(callback=seen.append)
    wait_until(lambda: seen == [odsbus.Synced([])])
    assert caplog.text.count("dispatch failed") == 1
