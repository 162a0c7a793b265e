"""Objects through a session: right, or known not to be."""

import json
import signal
import time
from contextlib import closing
from math import inf, nan
from types import SimpleNamespace

import pytest

import odsbus
from odsbus._clock import boottime
from odsbus.daemons.link.sessions.watches import RemoteWatch
from odsbus.transports.datalink.packing import Codecs
from odsbus.transports.datalink.terms import SessionTerms
from tests.link.rig import Gateway, take
from tests.network.test_suspend import Machine
from tests.processes import PATIENCE_S, follow_until, read_until, wait_until


def shown(watch):
    return {tag: (one.attributes, one.stale) for tag, one in watch.objects.items()}


def detached_watch():
    """The gateway's side of a watch, current as of 100; and the writers of its queued updates."""
    writers = []
    outbox = SimpleNamespace(add_later=lambda _, write: writers.append(write) or write)
    channel = SimpleNamespace(outbox=outbox, beat_soon=lambda: None)
    asked = {"watch": "1", "domain": "FRA", "tags": ">", "attributes": None, "value": {}}
    return RemoteWatch(asked, channel, SessionTerms, lambda _: SimpleNamespace(as_of=100)), writers


def test_objects_follow_their_owner_and_the_rules(host, gateway):
    owner, session = host.connect(), gateway.connect()
    flight = owner.domain("FRA").create("FDS.A", {"CTD": 1, "gate": "B", "secret": 0})
    session.configure(
        [{"match": "ODS.FRA.create.TRACK.>", "area": [[49, 7], [51, 7], [51, 9], [49, 9]]}]
    )
    watch = session.watch("FRA", attributes=["CTD", "gate"])
    assert take(watch, 2) == [odsbus.Created("FDS.A", {"CTD": 1, "gate": "B"}), odsbus.Synced([])]
    track = owner.domain("FRA").create("TRACK.a", {"latitude": 48, "longitude": 8})
    for deed, event in (
        (lambda: flight.update({"CTD": True, "gate": "B"}), odsbus.Changed("FDS.A", {"CTD": True})),
        (lambda: track.set("latitude", 50), odsbus.Created("TRACK.a", {})),
        (lambda: track.set("latitude", 52), odsbus.Deleted("TRACK.a", "filtered")),
        (flight.mark_stale, odsbus.Stale("FDS.A", "marked stale by its owner")),
        (lambda: flight.set("CTD", 3), odsbus.Live("FDS.A", {"CTD": 3, "gate": "B"})),
        (lambda: owner.domain("FRA").create("FDS.A", {"CTD": 3}), odsbus.Live("FDS.A", {"CTD": 3})),
    ):
        deed()
        assert watch.get(PATIENCE_S) == event
    session.close()
    assert (watch.synced, shown(watch)) == (False, {"FDS.A": ({"CTD": 3}, True)})


def test_a_lost_gateway_or_daemon_makes_all_stale_and_only_the_difference_crosses_afterwards(
    host, start
):
    gateway = start(lease_s=4)
    owner, session = host.connect(), gateway.connect()
    flights = owner.domain("FRA").create_all({f"F{n}": {"n": 0} for n in range(50)})
    copies, watch = owner.subscribe("LINK.to.ops.DLH1.copy"), session.watch("FRA")
    read_until(watch, odsbus.Synced)
    assert len(watch.objects) == 50
    gateway.call("follow", "ops", "DLH1")

    def outage(begin, end, gone):
        begin()
        follow_until(watch, lambda: all(one.stale for one in watch.objects.values()))
        assert not watch.synced
        flights.pop(gone).delete()
        for _ in range(200):
            flights["F0"].set("n", flights["F0"].attributes["n"] + 1)
        end()
        expected = {tag: (one.attributes, False) for tag, one in flights.items()}
        follow_until(watch, lambda: watch.synced and shown(watch) == expected)

    outage(gateway.process.kill, gateway.start, "F1")
    flights["F9"].set("n", 9)
    assert sorted(one.value["value"]["tag"] for one in take(copies, 3)) == ["F0", "F1", "F9"]
    outage(
        lambda: gateway.process.signal(signal.SIGSTOP),
        lambda: gateway.process.signal(signal.SIGCONT),
        "F2",
    )
    outage(host.kill, host.start, "F3")


def test_superseded_changes_are_not_sent_and_a_watch_that_is_behind_is_stale(host, start):
    gateway = start(lease_s=4)
    owner, session = host.connect(), gateway.connect()
    flight, watch = owner.domain("FRA").create("A", {"n": 0}), session.watch("FRA", max_age=2)
    read_until(watch, odsbus.Synced)
    copies = owner.subscribe("LINK.to.ops.DLH1.copy")
    gateway.call("follow", "ops", "DLH1")
    session.configure([{"match": "ODS.>", "links": ["satcom"]}])  # Which is not up.
    for number in range(1, 501):
        flight.set("n", number)
    assert "has not vouched" in read_until(watch, odsbus.Gap)[-1].reason
    assert watch.get(0).kind == "stale"
    wait_until(lambda: session.links == ["wifi"])
    session.configure([])
    assert read_until(watch, odsbus.Synced)[-2:] == [
        odsbus.Live("A", {"n": 500}),
        odsbus.Synced([]),
    ]
    assert copies.get(PATIENCE_S).value["value"]["value"] == {"n": 500}


def test_a_missing_host_is_named_and_only_its_domains_are_out_of_sync(site, host, gateway):
    beta, session = site.daemon("beta").start(), gateway.connect()
    beta.connect().domain("FRA").create("LOST")
    healthy = host.connect().domain("FRA").create("A", {"n": 0})
    fra, zrh = session.watch("FRA"), session.watch("ZRH")
    follow_until(fra, lambda: fra.synced and len(fra.objects) == 2)
    beta.kill()
    for watch in fra, zrh:
        while watch.get(PATIENCE_S) != odsbus.Synced(["beta"]):
            pass
    assert (fra.synced, zrh.synced) == (False, True)
    assert fra.missing == zrh.missing == ["beta"]
    healthy.set("n", 1)
    assert read_until(fra, odsbus.Changed)[-1] == odsbus.Changed("A", {"n": 1})
    assert shown(fra) == {"A": ({"n": 1}, False), "LOST": ({}, True)}

    assert host.command("saved", "forget-host", "beta").wait() == 0
    follow_until(fra, lambda: fra.synced and "LOST" not in fra.objects)
    assert fra.missing == []


def test_a_returned_host_is_named_until_its_objects_have_crossed():
    remote_watch, writers = detached_watch()
    remote_watch.handle(odsbus.Synced(["beta"]))
    remote_watch.handle(odsbus.Created("NEW", {}))
    remote_watch.handle(odsbus.Synced([]))
    assert writers.pop()() is not None
    assert (remote_watch.lag(100)[1:], remote_watch.is_complete) == (["beta"], False)
    remote_watch.handle_arrival("NEW")
    assert (remote_watch.lag(100), remote_watch.is_complete) == ([0], True)


def test_a_change_that_was_held_up_on_the_bus_keeps_its_age_while_it_crosses():
    remote_watch, writers = detached_watch()
    remote_watch.handle(odsbus.Synced([]))
    remote_watch.handle(odsbus.Created("A", {}))
    remote_watch.source.as_of = 102.5  # The bus has caught up.
    assert remote_watch.lag(102.5) == [2.5]
    writers.pop()()
    assert remote_watch.lag(102.5) == [2.5]
    remote_watch.handle_arrival("A")
    assert remote_watch.lag(102.5) == [0]


def test_a_value_from_an_owner_that_is_behind_takes_back_what_beats_have_said(gateway):
    remote_watch, writers = detached_watch()
    remote_watch.handle(odsbus.Synced([]))
    assert remote_watch.lag(100) == [0]
    remote_watch.handle(odsbus.Created("A", {}))
    remote_watch.source.as_of = 95
    update = Codecs().unpack(writers.pop()())

    session = gateway.connect()
    watch = session.watch("FRA", max_age=4)
    read_until(watch, odsbus.Synced)
    with session._core.changed:
        watch._handle(update)
        assert not watch.synced
    follow_until(watch, lambda: watch.synced)


def test_a_max_age_that_no_link_can_meet_is_refused(gateway):
    session = gateway.connect()
    for max_age in 0, 0.4, nan:
        with pytest.raises(ValueError, match=r"at least 0\.5 seconds"):
            session.watch("FRA", max_age=max_age)


def test_a_watch_that_nobody_reads_turns_stale_by_the_clock(host, start):
    gateway = start(lease_s=4)
    flights = host.connect().domain("FRA").create_all({"A": {"n": 0}, "B": {"n": 0}})
    watch = gateway.connect().watch("FRA")
    read_until(watch, odsbus.Synced)
    flights["A"].set("n", 1)
    wait_until(lambda: not watch.synced and [one.stale for one in watch.objects.values()] == [1, 0])
    read_until(watch, odsbus.Synced)  # A display that drew it as out of date must draw it again.
    follow_until(watch, lambda: watch.synced and shown(watch)["A"] == ({"n": 1}, False))
    gateway.process.kill()
    wait_until(lambda: not watch.synced and all(one.stale for one in watch.objects.values()))


def test_the_time_spent_on_the_bus_counts_towards_the_links_lease(host, gateway):
    session = gateway.connect()
    watch = session.watch("FRA")
    read_until(watch, odsbus.Synced)
    gateway.process.signal(signal.SIGSTOP)
    lease_s, core = gateway.settings["lease_s"], session._core
    with core.changed:
        for bus_age_s, is_synced in (3, False), (0, True):
            watch._current_as_of = watch._invalidated_at = -inf
            core._handle_beat(boottime() - lease_s + 2.5, {watch._id: [0], "bus": [bus_age_s]})
            assert watch.synced == is_synced


SLEEPER = """
import json, odsbus.link, sys
watch = odsbus.link.connect(**json.loads(sys.argv[1])).watch("FRA")
while not watch.synced:
    watch.get(20)
print("synced")
input()
print(watch.objects["A"].stale, watch.synced)
"""


def test_the_lease_runs_while_the_clients_machine_sleeps(host, start, tmp_path):
    gateway = start(lease_s=4)
    host.connect().domain("FRA").create("A")
    machine = Machine(host, tmp_path)
    client = host.python(SLEEPER, json.dumps(gateway.options()))
    assert client.line() == "synced"
    gateway.process.signal(signal.SIGSTOP)
    machine.suspend(client)
    wait_until(lambda: machine.asleep_s > 4)
    client.tell()
    machine.wake()
    assert client.line() == "True False"


OWNER = """
import odsbus
bus = odsbus.connect()
bus.domain("FRA").create("A")
print("ready")
input()
"""


def test_a_short_max_age_counts_from_the_owner(site):
    """The bus takes 6 s to give up on the hung owner, and the link's lease is 20 s."""
    host = site.daemon("alpha", discovery_s=0, lease_s=6).start()
    with closing(Gateway(host).start()) as gateway:
        owner = host.python(OWNER)
        assert owner.line() == "ready"
        watch = gateway.connect().watch("FRA", max_age=3.5)
        follow_until(watch, lambda: watch.synced and not watch.objects["A"].stale)
        owner.signal(signal.SIGSTOP)
        until = boottime() + 5.5
        time.sleep(3.6)
        while boottime() < until:
            assert watch.objects["A"].stale
            time.sleep(0.05)
