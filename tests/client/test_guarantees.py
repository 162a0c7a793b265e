"""Guarantees that need only one machine: slow readers, servants of groups, and publishers' ends."""

import threading

import pytest

import odsbus
from tests.processes import follow_until, read_until, wait_until


def test_a_watch_that_is_read_late_syncs_without_a_gap_if_nothing_has_changed(site):
    (host,) = site.hosts("local", lease_s=0.5)
    bus = host.connect()
    bus.domain("FRA").create_all({f"FDS.{number}": {} for number in range(500)})
    watch = host.connect().domain("FRA").watch()
    uptime_s = bus.status()["uptime_s"]
    wait_until(lambda: bus.status()["uptime_s"] > uptime_s + 1)
    events = follow_until(watch, lambda: watch.synced)
    assert [event.kind for event in events] == ["created"] * 500 + ["synced"]


class Fdps:
    def __init__(self, name, before=lambda: None):
        self.name, self._before = name, before

    def who(self):
        self._before()
        return self.name


def test_a_member_s_servant_takes_calls_only_while_it_is_active(host):
    members = []
    for name, weight in ("primary", 2), ("standby", 1):
        members.append(host.connect(name).domain("FRA").standby("fdps", "*", weight=weight))
        members[-1].get(20)
        members[-1].serve("FDPS", Fdps(name))
    caller = host.connect()
    assert caller.invoke_all("FDPS", "who").values == {"primary": "primary"}
    members[0].close()
    read_until(members[1], odsbus.Active)
    assert caller.invoke_all("FDPS", "who").values == {"standby": "standby"}
    members[1].close()
    with pytest.raises(odsbus.NoServant):
        caller.invoke("FDPS", "who")


def refuse():
    raise RuntimeError("not active")


@pytest.mark.parametrize("second_name", ["standby", "primary"])
def test_invoke_prefers_a_result_to_an_earlier_error(host, second_name):
    has_refused, refusing = threading.Event(), host.connect(second_name)

    def after_the_refusal():
        wait_until(has_refused.is_set)
        wait_until(
            lambda: any(one["published"] for one in refusing.status()["clients"] if one["servants"])
        )

    refusing.serve("FDPS", Fdps("standby", lambda: has_refused.set() or refuse()))
    host.connect("primary").serve("FDPS", Fdps("primary", after_the_refusal))
    assert host.connect().invoke("FDPS", "who", timeout=20) == "primary"


@pytest.mark.parametrize("other", ["fails", "hangs"])
def test_invoke_raises_the_error_if_no_result_comes(host, other):
    is_over = threading.Event()
    host.connect().serve("FDPS", Fdps("one", refuse))
    host.connect().serve("FDPS", Fdps("other", refuse if other == "fails" else is_over.wait))
    with pytest.raises(odsbus.RemoteError, match="not active"):
        host.connect().invoke("FDPS", "who", timeout=60 if other == "fails" else 1)
    is_over.set()


def test_a_call_that_waited_behind_another_past_its_deadline_does_not_start(host):
    may_go_on, ran, gaps = threading.Event(), [], []

    class Ils:
        def switch(self, what):
            may_go_on.wait()
            ran.append(what)

    host.connect().serve("ILS", Ils(), on_gap=gaps.append)
    caller = host.connect()
    caller.invoke_oneway("ILS", "switch", "first", expires=60)
    caller.invoke_oneway("ILS", "switch", "one-way", expires=0.1)
    with pytest.raises(odsbus.Timeout):
        caller.invoke("ILS", "switch", "two-way", timeout=0.2)
    may_go_on.set()
    caller.invoke("ILS", "switch", "last")
    assert (ran, [gap.kind for gap in gaps]) == (["first", "last"], ["gap"])


PUBLISHER = """
import odsbus, os, sys
bus = odsbus.connect("burst")
for number in range(100):
    bus.publish("news", number)
os._exit(0) if sys.argv[1] == "unclean" else sys.exit()
"""


@pytest.mark.parametrize("end", ["clean", "unclean"])
def test_subscribers_get_a_gap_only_if_a_publisher_ends_uncleanly(host, end):
    bus = host.connect()
    news = bus.subscribe("news")
    assert host.python(PUBLISHER, end).wait() == 0
    wait_until(lambda: all(one["name"] != "burst" for one in bus.status()["clients"]))
    bus.publish("news", "last")
    events = [news.get(20)]
    while getattr(events[-1], "value", None) != "last":
        events.append(news.get(20))
    if end == "clean":
        assert [event.value for event in events[:-1]] == list(range(100))
    else:
        assert "burst ended without closing" in events[-2].reason
