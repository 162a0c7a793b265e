"""Multicast RMI and confirmed changes, through real daemons."""

import queue
import signal
import threading
from functools import cached_property
from time import monotonic
from types import SimpleNamespace

import pytest

import odsbus
from tests.processes import PATIENCE_S, read_until, wait_until

LONG = {"timeout": PATIENCE_S}

SERVANT = """
import sys, odsbus
class Servant:
    def name(self):
        return sys.argv[1]
    def hang(self):
        print("running")
        sys.stdin.readline()
with odsbus.connect(sys.argv[1]) as bus:
    bus.serve("ILS.25C", Servant())
    print("serving")
    import threading; threading.Event().wait()
"""


class Ils:
    def __init__(self, name="ils"):
        self.calls = queue.SimpleQueue()
        self.go = threading.Event()
        self.held = self.calls.put
        self._name = name

    def echo(self, *arguments):
        self.calls.put(odsbus.current_call())
        return arguments

    def name(self):
        return self._name

    def fail(self):
        raise KeyError("no such mode")

    def fail_if(self, name):
        return 1 / (name != self._name)

    def wait_unless(self, name):
        self.calls.put("waiting")
        return name == self._name or self.go.wait(PATIENCE_S)

    def unsendable(self):
        return {1, 2}

    @staticmethod
    def static():
        return "static"

    @classmethod
    def of_class(cls):
        return cls.__name__

    @property
    def prop(self):
        self.calls.put("prop")

    @cached_property
    def cached(self):
        self.calls.put("cached")

    def _private(self):
        self.calls.put("private")

    class Inner:
        pass


@pytest.fixture
def pair(site):
    return site.hosts("alpha", "beta", discovery_s=0)


def serving(host, name, patterns="ILS.25C", **options):
    servant = Ils(name)
    servant.bus = host.connect(name)
    servant.server = servant.bus.serve(patterns, servant, **options)
    return servant


def test_a_call_runs_once_on_every_servant_and_says_who_called(pair):
    servants = [serving(host, host.name, ["ILS.*", "ILS.25C", ">"]) for host in pair]
    caller = pair[0].connect("tower")
    assert caller.invoke("ILS.25C", "echo", "CAT3", {"n": [1, None]}) == ["CAT3", {"n": [1, None]}]
    caller.invoke_oneway("ILS.18", "echo")
    assert caller.invoke_all("WX", "name", **LONG).values == {"alpha": "alpha", "beta": "beta"}
    for servant in servants:
        assert [servant.calls.get_nowait() for _ in range(servant.calls.qsize())] == [
            odsbus.Call("ILS.25C", "echo", "tower"),
            odsbus.Call("ILS.18", "echo", "tower"),
        ]
    with pytest.raises(RuntimeError, match="inside a servant"):
        odsbus.current_call()


@pytest.mark.smoke
def test_remote_exceptions_arrive_as_exceptions(host):
    serving(host, "ils")
    caller = host.connect()
    for method, arguments, kind, words in [
        ("fail", [], "KeyError", "no such mode"),
        ("name", [1], "TypeError", "positional argument"),
        ("unsendable", [], "TypeError", "the result of unsendable cannot be sent"),
    ]:
        with pytest.raises(odsbus.RemoteError, match=words) as raised:
            caller.invoke("ILS.25C", method, *arguments)
        assert raised.value.type == kind
        assert words in raised.value.message


def test_only_public_methods_can_be_called(host):
    servant, caller = serving(host, "ils"), host.connect()
    for name in ["_private", "__init__", "prop", "cached", "held", "Inner", "calls.put", "none"]:
        with pytest.raises(odsbus.RemoteError, match="has no public method"):
            caller.invoke("ILS.25C", name)
    assert servant.calls.empty()
    assert [caller.invoke("ILS.25C", name) for name in ("static", "of_class")] == ["static", "Ils"]
    caller.serve("SUM", SimpleNamespace(add=lambda a, b: a + b))
    assert caller.invoke("SUM", "add", 1, 2) == 3


def test_no_servant_is_an_error_of_its_own_and_does_not_wait_for_the_timeout(pair):
    caller = pair[0].connect()
    for invoke in (caller.invoke, caller.invoke_all, caller.invoke_each):
        with pytest.raises(odsbus.NoServant, match=r"nobody serves ILS\.25C"):
            invoke("ILS.25C", "name", timeout=None)
    caller.invoke_oneway("ILS.25C", "name")
    caller.flush()
    for close in (lambda one: one.server.close(), lambda one: one.bus.close()):
        servant = serving(pair[1], "ils")
        assert caller.invoke("ILS.25C", "name") == "ils"
        close(servant)
        with pytest.raises(odsbus.NoServant):
            caller.invoke("ILS.25C", "name", timeout=None)


def test_invoke_all_returns_once_all_have_answered_and_names_the_missing(pair):
    serving(pair[0], "a"), serving(pair[1], "b"), serving(pair[1], "c")
    caller = pair[0].connect()
    replies = caller.invoke_all("ILS.25C", "fail_if", "b", timeout=None)
    assert (replies.values, replies.missing) == ({"a": 1.0, "c": 1.0}, [])
    assert {name: error.type for name, error in replies.errors.items()} == {
        "b": "ZeroDivisionError"
    }
    only = caller.invoke_all("ILS.25C", "name", expect=["c"], timeout=None)
    assert only == odsbus.Replies({"c": "c"}, {}, [])
    assert caller.invoke_all("ILS.25C", "name", expect=["x"], timeout=0.3).missing == ["x"]


def test_replies_come_one_by_one_and_the_caller_can_stop(pair):
    slow, _ = serving(pair[0], "slow"), serving(pair[1], "quick")
    caller = pair[0].connect()
    with caller.invoke_each("ILS.25C", "wait_unless", "quick", **LONG) as replies:
        assert next(replies) == odsbus.Reply("quick", True)
        assert replies.missing == ["slow"]
    assert list(replies) == []
    assert caller.invoke("ILS.25C", "wait_unless", "quick", **LONG) is True
    rest = caller.invoke_each("ILS.25C", "name", **LONG)
    slow.go.set()
    assert sorted(reply.value for reply in rest) == ["quick", "slow"]
    assert rest.missing == []


def test_a_silent_servant_runs_calls_and_is_not_waited_for(pair):
    silent, caller = serving(pair[1], "monitor", reply="never"), pair[0].connect()
    with pytest.raises(odsbus.Timeout, match="never"):
        caller.invoke("ILS.25C", "echo", timeout=None)
    serving(pair[1], "ils")
    assert caller.invoke_all("ILS.25C", "echo", timeout=None).values == {"ils": []}
    assert [silent.calls.get(**LONG).method for _ in range(2)] == ["echo", "echo"]


def test_a_servant_may_call_publish_and_close_itself(pair):
    serving(pair[0], "ils")
    bus, caller = pair[1].connect("relay"), pair[0].connect()
    news = caller.subscribe("NEWS")

    class Relay:
        def ask(self):
            bus.publish("NEWS", "asked")
            return [bus.invoke("ILS.25C", "name"), odsbus.current_call().subject]

        def quit(self):
            server.close()
            return bytes(5_000_000)

    server = bus.serve("RELAY", Relay())
    assert caller.invoke("RELAY", "ask") == ["ils", "RELAY"]
    assert news.get(0).value == "asked"
    assert len(caller.invoke("RELAY", "quit", **LONG)) == 5_000_000


def test_closing_the_bus_lets_the_running_call_reply(pair):
    servant, caller = serving(pair[1], "ils"), pair[0].connect()
    replies = caller.invoke_each("ILS.25C", "wait_unless", "", **LONG)
    servant.calls.get(**LONG)
    closing = threading.Thread(target=servant.bus._driver.close, args=[PATIENCE_S])
    closing.start()
    wait_until(lambda: servant.bus._driver.core.outbox.closed)
    servant.go.set()
    assert list(replies) == [odsbus.Reply("ils", True)]
    closing.join()


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_servant_that_dies_or_hangs_in_a_call_is_not_waited_for(site, fault):
    near, far = site.hosts("alpha", "beta", lease_s=1.5)
    servant = far.python(SERVANT, "ils")
    servant.line()
    caller = near.connect()
    replies = caller.invoke_each("ILS.25C", "hang", timeout=None)
    servant.line()
    servant.signal(fault)
    assert (list(replies), replies.missing) == ([], ["ils"])
    with pytest.raises(odsbus.NoServant):
        caller.invoke("ILS.25C", "name", timeout=None)


def test_servants_and_callers_survive_a_restart_of_their_daemons(pair):
    servant, caller = serving(pair[1], "ils"), pair[0].connect()
    replies = caller.invoke_each("ILS.25C", "wait_unless", "", **LONG)
    servant.calls.get(**LONG)
    pair[0].kill()
    with pytest.raises(odsbus.NoDaemon, match="may have run"):
        next(replies)
    with pytest.raises(odsbus.NoDaemon, match="was not sent"):
        caller.invoke("ILS.25C", "echo", timeout=0.1)
    caller.invoke_oneway("ILS.25C", "echo", "buffered")
    servant.go.set()
    pair[0].start()
    assert servant.calls.get(**LONG).method == "echo"
    pair[1].kill()
    pair[1].start()
    wait_until(lambda: pair[0].sees(pair[1]) and _answers(caller))
    assert servant.calls.empty()


def _answers(caller):
    try:
        return caller.invoke("ILS.25C", "name", timeout=0.5)
    except (odsbus.NoServant, odsbus.Timeout):
        return False


def test_servants_run_where_dispatch_says(host):
    calls = queue.SimpleQueue()
    bus = host.connect(dispatch=calls.put)
    bus.serve("T", SimpleNamespace(thread=threading.get_ident))
    replies = host.connect().invoke_each("T", "thread", **LONG)
    calls.get(**LONG)()
    assert next(replies).value == threading.get_ident()


def test_a_value_of_nearly_the_largest_size_goes_there_and_back(pair):
    serving(pair[1], "ils")
    value = bytes(15 * 1024 * 1024)
    assert pair[0].connect().invoke("ILS.25C", "echo", value, timeout=60) == [value]


def test_bad_arguments_are_refused_at_the_call(host):
    bus = host.connect()

    class Waits:
        async def ask(self): ...

    for error, words, attempt in [
        (ValueError, "wildcards", lambda: bus.invoke("ILS.*", "status")),
        (ValueError, "belong to the bus", lambda: bus.invoke_oneway("_ODS.x", "status")),
        (ValueError, "bad method", lambda: bus.invoke("ILS", "")),
        (TypeError, "method must be a str", lambda: bus.invoke("ILS", print)),
        (TypeError, "set", lambda: bus.invoke("ILS", "m", {1})),
        (ValueError, "timeout", lambda: bus.invoke("ILS", "m", timeout=float("nan"))),
        (TypeError, "list of names", lambda: bus.invoke_all("ILS", "m", expect="ils-a")),
        (ValueError, "certified=True", lambda: bus.invoke_oneway("ILS", "m", id="1")),
        (ValueError, "patterns", lambda: bus.serve([], Ils())),
        (ValueError, "reply", lambda: bus.serve("ILS", Ils(), reply="sometimes")),
        (TypeError, "an instance", lambda: bus.serve("ILS", Ils)),
        (TypeError, "async client", lambda: bus.serve("ILS", Waits())),
    ]:
        with pytest.raises(error, match=words):
            attempt()


# Confirmed changes.


def display(host, name, confirms=True, **options):
    events = queue.SimpleQueue()

    def show(event):
        events.put(event)
        if confirms:
            event.confirm()

    host.connect(name).domain("FRA").watch(callback=show, **options)
    read_until(SimpleNamespace(get=lambda within_s: events.get(timeout=within_s)), odsbus.Synced)
    return events


def test_a_confirmed_change_returns_once_the_named_displays_have_shown_it(pair):
    flight = pair[0].connect().domain("FRA").create("F", {"owner": "startup", "n": 0})
    shown = [display(pair[0], "startup"), display(pair[1], "taxi", attributes=["owner"])]
    flight.update({"owner": "taxi", "n": 1}, confirm=["startup", "taxi"], **LONG)
    assert [events.get_nowait() for events in shown] == [
        odsbus.Changed("F", {"owner": "taxi", "n": 1}),
        odsbus.Changed("F", {"owner": "taxi"}),
    ]
    flight.mark_stale()
    flight.set("owner", "startup", confirm=["startup", "taxi"], **LONG)
    flight.update({"n": 2}, confirm=[], timeout=None)


def test_not_confirmed_names_who_stayed_silent_and_the_change_is_made(pair):
    flight = pair[0].connect().domain("FRA").create("F", {"owner": "startup"})
    mute = display(pair[1], "taxi", confirms=False)
    display(pair[0], "startup"), display(pair[1], "monitor")
    with pytest.raises(odsbus.NotConfirmed, match="taxi, runway") as raised:
        flight.update({"owner": "taxi"}, confirm=["startup", "taxi", "runway"], timeout=2)
    assert raised.value.missing == ["taxi", "runway"]
    assert mute.get(**LONG).attributes == flight.attributes == {"owner": "taxi"}


def test_a_confirmed_change_is_never_merged_or_rate_limited(pair):
    flight = pair[0].connect().domain("FRA").create("F", {"n": 0})
    events = display(pair[1], "taxi", max_rate=1e-6)
    flight.set("n", 1)
    assert events.get(**LONG).attributes == {"n": 1}
    flight.set("n", 2)
    for n in (3, 4):
        flight.set("n", n, confirm=["taxi"], **LONG)
    assert [events.get_nowait().attributes["n"] for _ in range(events.qsize())] == [2, 3, 4]


def test_a_confirmed_change_without_a_daemon_fails_at_once_and_is_restored(pair):
    bus = pair[0].connect()
    flight, events = bus.domain("FRA").create("F", {"n": 0}), display(pair[1], "taxi")
    pair[0].kill()
    wait_until(lambda: not bus._driver.core.connected)
    with pytest.raises(odsbus.NotConfirmed):
        flight.set("n", 1, confirm=["taxi"], timeout=None)
    pair[0].start()
    deadline = monotonic() + PATIENCE_S
    while events.get(timeout=deadline - monotonic()) != odsbus.Live("F", {"n": 1}):
        pass
    flight.set("n", 2, confirm=["taxi"], **LONG)
