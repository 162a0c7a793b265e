"""What the bus learns when a program crashes, or a multiprocessing child ends."""

import sys

import pytest

import odsbus
from tests.processes import PATIENCE_S, follow_until, read_until, wait_until

OWNER = """
import anyio, odsbus, sys, threading, time

created = threading.Event()

def threaded():
    odsbus.connect().domain("FRA").create("F")
    created.set()
    time.sleep(600)

async def awaited():
    async with odsbus.open_bus() as bus:
        await bus.domain("FRA").create("F")
        created.set()
        await anyio.sleep_forever()

def start(target=threaded):
    threading.Thread(target=target).start()
    created.wait()
    print("created")

"""
IN_A_CHILD = """
import multiprocessing
def target():
    import ctypes, signal
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG: end with the test's program.
    start()
    1 / 0
multiprocessing.get_context("fork").Process(target=target).start()
"""
CRASHES = {
    "plain": "start(); 1 / 0",
    "own hook": "start(); sys.excepthook = lambda *_: None; 1 / 0",
    "async": "start(lambda: anyio.run(awaited)); 1 / 0",
    "executor": "import concurrent.futures as f\n"
    "f.ThreadPoolExecutor().submit(threaded); created.wait(); print('created'); 1 / 0",
    "multiprocessing": IN_A_CHILD,
}


@pytest.mark.parametrize("crash", CRASHES)
def test_an_owner_whose_main_thread_has_crashed_turns_stale(host, crash):
    watch = host.connect().domain("FRA").watch()
    program = host.python(OWNER + CRASHES[crash])
    assert program.line() == "created"
    read_until(watch, odsbus.Stale)
    wait_until(lambda: "the main thread has ended with ZeroDivisionError" in program.stderr)
    assert program.popen.poll() is None


OPENED_IN_MAIN = """
import odsbus, sys, threading, time

def main(tag="F"):
    global bus
    bus = odsbus.connect()
    bus.domain("FRA").create(tag)
    threading.Thread(target=time.sleep, args=[600]).start()
    print("created")

"""
EXITS = {
    "call": OPENED_IN_MAIN + "main(); sys.exit(1)",
    "raise": OPENED_IN_MAIN + "try: main(); raise SystemExit('no radar')\nfinally: pass",
    "script": OPENED_IN_MAIN + "sys.exit(main() or 1)",
    "multiprocessing": OWNER + IN_A_CHILD.replace("1 / 0", "sys.exit(1)"),
}


@pytest.mark.parametrize("ending", EXITS)
def test_an_owner_that_calls_exit_turns_stale_though_a_thread_goes_on(host, ending):
    watch = host.connect().domain("FRA").watch()
    program = host.python(EXITS[ending])
    assert program.line() == "created"
    read_until(watch, odsbus.Stale)
    wait_until(lambda: "the main thread has ended with SystemExit" in program.stderr)
    assert program.popen.poll() is None


def test_a_standby_takes_over_from_a_module_whose_main_thread_has_crashed(site, host, tmp_path):
    (tmp_path / "primary.py").write_text(
        "import odsbus, sys, threading, time\n"
        "sys.excepthook = lambda *_: None\n"
        "member = odsbus.connect().domain('FRA').standby('g', '>', weight=9)\n"
        "while not member.active: member.get()\n"
        "threading.Thread(target=time.sleep, args=[600]).start()\n"
        "input('active\\n')\n"
        "1 / 0\n"
    )
    environment = {"PYTHONPATH": str(tmp_path), "ODSBUS_SOCKET": host.socket}
    primary = site.spawn([sys.executable, "-u", "-m", "primary"], environment)
    assert primary.line() == "active"
    standby = host.connect().domain("FRA").standby("g", ">")
    assert isinstance(standby.get(PATIENCE_S), odsbus.Standby)
    primary.tell()
    read_until(standby, odsbus.Active)


def test_an_owner_stays_live_if_its_main_thread_ends_well_or_goes_on(host):
    watch = host.connect().domain("FRA").watch()
    endings = [
        "",
        "sys.exit(0)",
        "import code; code.InteractiveInterpreter().runsource('1 / 0')",
        "threading.Thread(target=lambda: 1 / 0).start()",
    ]
    owners = [OWNER.replace('"F"', f'"F{number}"') + "start()\n" for number in range(5)]
    for owner, ending in zip(owners, endings, strict=False):
        host.python(owner + ending)
    host.python(OPENED_IN_MAIN + "main('returned')")
    host.python(OPENED_IN_MAIN + "try: main('caught'); sys.exit(1)\nexcept SystemExit: pass")
    host.python(OPENED_IN_MAIN + IN_A_CHILD.replace("start()\n    1 / 0", "main('child')"))
    prompt = host.spawn([sys.executable, "-i", "-c", owners[-1]])
    prompt.tell("1 / 0")
    wait_until(lambda: "ZeroDivisionError" in prompt.stderr)
    follow_until(watch, lambda: len(watch.objects) == 8)
    with pytest.raises(odsbus.Timeout):
        read_until(watch, odsbus.Stale, within_s=1)
    assert not any(state.stale for state in watch.objects.values())


CHILDREN = """
import multiprocessing, odsbus, sys, threading

method, how = sys.argv[1:]
# A child that imports this module connects here, and a forked one in its target.
bus = odsbus.connect() if __name__ != "__main__" else None

def publish(last=100):
    global bus
    bus = bus or odsbus.connect()
    for number in range(last):
        bus.publish("a", number)

def publish_later():
    threading.main_thread().join()
    publish()

def leave_a_thread():
    publish(0)
    threading.Thread(target=publish_later).start()

def leave_a_thread_that_connects():
    threading.Thread(target=publish_later).start()

if __name__ == "__main__":
    context = multiprocessing.get_context(method)
    if how == "pool":
        pool = context.Pool(1)
        pool.apply(publish)
        pool.close()
        pool.join()
    else:
        child = context.Process(target=globals()[how])
        child.start()
        child.join()
"""


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize(
    "how", ["publish", "pool", "leave_a_thread", "leave_a_thread_that_connects"]
)
def test_a_multiprocessing_child_delivers_all_that_it_published(host, tmp_path, method, how):
    bus = host.connect()
    messages = bus.subscribe("a")
    (script := tmp_path / "children.py").write_text(CHILDREN)
    program = host.spawn([sys.executable, script, method, how])
    assert (program.wait(), program.stderr) == (0, "")
    assert [messages.get(PATIENCE_S).value for _ in range(100)] == list(range(100))
    bus.publish("a", "no gap")
    assert messages.get(PATIENCE_S).value == "no gap"
