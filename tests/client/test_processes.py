"""The client in a process that forks, exits or is interrupted."""

import signal

import pytest

import odsbus
from tests.processes import PATIENCE_S, read_until

FORK = """
import odsbus, os, sys
bus = odsbus.connect()
flight = bus.domain("FRA").create("F")
messages = bus.subscribe("a")
bus.subscribe("a", callback=lambda message: None)
if os.fork() == 0:
    writes = [lambda: bus.publish("a", 0), lambda: flight.set("n", 0)]
    for call in (*writes, messages.get, lambda: list(messages)):
        try:
            call()
        except odsbus.Error as error:
            print(error)
    bus.close()
    with odsbus.connect() as fresh:
        fresh.publish("a", "from the child")
    sys.exit()
assert os.wait()[1] == 0
print(messages.get(20).value)
flight.set("n", 1)
input()
"""


def test_an_inherited_connection_raises_in_the_child_and_the_parent_is_unharmed(host):
    watch = host.connect().domain("FRA").watch()
    program = host.python(FORK)
    assert ["inherited through fork" in program.line() for _ in range(4)] == [True] * 4
    assert program.line() == "from the child"
    assert [event.kind for event in read_until(watch, odsbus.Changed)][-2:] == [
        "created",
        "changed",
    ]


def test_a_forked_child_does_not_hide_its_parents_death(host):
    watch = host.connect().domain("FRA").watch()
    source = "import odsbus, os, sys\nodsbus.connect().domain('FRA').create('F')\n"
    program = host.python(source + "os._exit(0) if os.fork() else sys.stdin.read()")
    assert read_until(watch, odsbus.Stale)[-1].reason == "owner gone"
    program.popen.stdin.close()


BUSY = """
import odsbus, threading
bus = odsbus.connect()
entered = threading.Event()
bus.subscribe("a", callback=lambda message: (entered.set(), threading.Event().wait()))
bus.domain("FRA").watch()
bus.publish("a", 1)
entered.wait()
print("ready")
input()
for number in range(100):
    bus.publish("last", number)
"""


@pytest.mark.parametrize("ending", ["", "bus.close()"])
def test_a_process_with_a_stuck_callback_exits_and_its_last_messages_go_out(host, ending):
    messages = host.connect().subscribe("last")
    program = host.python(BUSY + ending)
    assert program.line() == "ready"
    program.tell()
    assert program.wait() == 0
    assert program.stderr == ""
    assert [messages.get(PATIENCE_S).value for _ in range(100)] == list(range(100))


@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL])
def test_a_process_exits_though_its_daemon_is_gone_and_reports_what_was_left(site, fault):
    host = site.daemon("a", lease_s=600).start()
    program = host.python(BUSY)
    assert program.line() == "ready"
    host.process.signal(fault)
    program.tell()
    assert program.wait() == 0
    assert "closed and may have lost" in program.stderr


WAITS = {
    "get": "messages.get()",
    "iteration": "list(watch)",
    "get behind a callback": "messages.get()",
    "flush": "bus.flush()",
    "subscribe": "bus.subscribe('a')",
    "create": "bus.domain('FRA').create('F')",
    "back-pressure": "while True: bus.publish('a', bytes(1000))",
    "connect": "odsbus.connect(socket=bus.socket + '.none', timeout=None)",
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_works_in_every_wait(site, wait):
    host = site.daemon("a", lease_s=600, discovery_s=0).start()
    program = host.python(
        "import odsbus, os, signal\n"
        "bus = odsbus.connect()\n"
        "watch, messages = bus.domain('FRA').watch(), bus.subscribe('a')\n"
        f"{'callback' in wait} and bus.subscribe('b', callback=print)\n"
        "signal.signal(signal.SIGALRM, lambda *_: print('waiting'))\n"
        "input('connected\\n')\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.2)\n" + WAITS[wait]
    )
    assert program.line() == "connected"
    host.process.signal(signal.SIGSTOP)
    program.tell()
    assert program.line() == "waiting"
    program.signal(signal.SIGINT)
    assert program.wait() == -signal.SIGINT
    assert "KeyboardInterrupt" in program.stderr
    assert "RuntimeError" not in program.stderr


def test_a_signal_handler_can_publish_and_close(host):
    messages = host.connect().subscribe("a")
    program = host.python(
        "import odsbus, signal\n"
        "bus = odsbus.connect()\n"
        "signal.signal(signal.SIGALRM, lambda *_: (bus.publish('a', 'bye'), bus.close()))\n"
        "quiet = bus.subscribe('quiet')\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.1)\n"
        "print(list(quiet))"
    )
    assert program.rest() == ["[]"]
    assert program.stderr == ""
    assert messages.get(PATIENCE_S).value == "bye"


def test_closing_from_a_signal_handler_in_mid_transfer_loses_nothing(host):
    messages = host.connect().subscribe("a")
    program = host.python(
        "import odsbus, signal\n"
        "bus = odsbus.connect()\n"
        "signal.signal(signal.SIGUSR1, lambda *_: bus.close())\n"
        "core = bus._driver.core\n"
        "poll = core.poll_output\n"
        "def interrupted():\n"
        "    data, core.poll_output = poll(), poll\n"
        "    signal.raise_signal(signal.SIGUSR1)\n"
        "    return data\n"
        "quiet = bus.subscribe('quiet')\n"
        "def publish():\n"
        "    core.poll_output = interrupted\n"
        "    bus.publish('a', 'accepted')\n"
        "bus._driver.perform(publish)\n"
        "print(list(quiet))"
    )
    assert (program.rest(), program.stderr) == (["[]"], "")
    assert messages.get(PATIENCE_S).value == "accepted"
