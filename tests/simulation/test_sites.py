"""Several sites on virtual time: what crosses, what it costs, and what happens when links fail."""

import pytest

import odsbus
from odsbus._client.core import waiting_steps
from odsbus.daemons.host.hosts.roster import Roster
from odsbus.daemons.host.sites.relay.mirror import FarHostMirror
from tests.simulation.day import LEASE_S
from tests.simulation.hosts import HostNode, connected
from tests.simulation.joined import Sites, shown, values
from tests.simulation.routers import Cable, RouterProgram, routes_of
from tests.simulation.sites import SitesScenario, SitesWorkflow

ALL = [">"]


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(3))
def test_displays_are_right_or_know_it_through_random_faults(first_seed):
    days = [SitesScenario(seed).run() for seed in range(first_seed, 24, 3)]
    seen = set().union(*(day.kinds_seen for day in days))
    assert seen == {"created", "changed", "deleted", "stale", "live", "synced", "gap"}


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(2))
def test_effects_happen_once_and_in_order_through_random_faults(first_seed):
    days = [SitesWorkflow(seed).run() for seed in range(first_seed, 10, 2)]
    assert all(sum(map(len, day.effects.values())) > 10 for day in days)


@pytest.mark.parametrize("seed", range(6))
def test_a_day_without_faults_shows_no_staleness_and_no_gap(seed):
    scenario = SitesScenario(seed, faults=False).run()
    assert {"created", "changed", "synced"} <= scenario.kinds_seen
    assert not {"stale", "gap"} & scenario.kinds_seen
    assert not any(program.listener.gaps for program in scenario.programs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "name"),
    [(Roster, "cut_off"), (FarHostMirror, "apply")],
)
def test_the_simulation_fails_if_the_product_is_broken(monkeypatch, target, name):
    monkeypatch.setattr(target, name, lambda *_: None)
    with pytest.raises(AssertionError):
        for seed in range(30):
            SitesScenario(seed).run()


def test_only_what_is_wanted_crosses_and_once_for_all_who_want_it():
    sites = Sites(({"A": 1, "B": 3}, ["A0 B0"]))
    publisher, (cable,) = sites.client("A0"), sites.cables
    readers = [sites.subscribe(host, "WX.FRA") for host in ("B0", "B1", "B2")]
    view = sites.watch("B1", "FDS.*")
    for subject in ("WX.FRA", "WX.MUC"):
        publisher.publish(subject, f"weather of {subject}")
    for tag in ("FDS.1", "RWY.1"):
        publisher.create(tag, {"note": f"state of {tag}"})
    sites.world.run_for(0.1)
    assert [values(events) for _, events in readers] == [["weather of WX.FRA"]] * 3
    assert set(view.entries) == {"FDS.1"}
    words = (b"weather of WX.FRA", b"state of FDS.1", b"MUC", b"RWY")
    assert [cable.captured.count(word) for word in words] == [1, 1, 0, 0]

    for client, _ in readers:
        client.close(client.inbox)
    sites.world.run_for(LEASE_S + 1)
    publisher.publish("WX.FRA", "unwanted")
    sites.world.run_for(0.1)
    assert b"unwanted" not in cable.captured


def test_the_far_site_costs_a_sender_one_receiver_and_one_initial_state():
    sites = Sites(({"A": 2, "B": 6}, ["A0 B0"]))
    owner, sender, (cable,) = sites.client("A1"), sites.hosts["A1"].core, sites.cables
    for number in range(500):
        owner.create(f"FDS.{number}", {"route": sites.world.rng.randbytes(100)})
    assert len(sites.watch("B1").entries) == 500
    carried, answers, naks = (
        cable.carried,
        sender.subsystems.snapshots.server.rounds,
        sender.engine.counters.naks_received,
    )
    assert carried > 50_000

    sites.world.drops = lambda _, to, __: to.site == "B" and sites.world.rng.random() < 0.1
    for host in ("B0", "B2", "B3", "B4", "B5"):
        assert len(sites.watch(host, within_s=5).entries) == 500
    assert cable.carried - carried < 10_000
    assert sites.hosts["B0"].core.engine.counters.naks_received > 0
    assert (sender.subsystems.snapshots.server.rounds, sender.engine.counters.naks_received) == (
        answers,
        naks,
    )
    assert [peer.identity.name for peer in sender.engine.members.peers.values()] == ["host1"]


def test_patterns_bar_each_kind_of_traffic():
    allowed = ["OK.>", "ODS.FRA.create.OK.>"]
    sites = Sites(rules=([], ALL), others_rules=(allowed, ALL))
    near, far, (cable,) = sites.client("A1"), sites.client("B1"), sites.cables
    _, heard = sites.subscribe("B1", ">")
    _, certified = sites.subscribe("B1", ">", durable="engine")
    _, heard_back = sites.subscribe("A1", "OK.back")
    far.serve(lambda _, value: value, ">")
    view = sites.watch("B1")
    far.publish("OK.back", "barred")
    for token, value in (("OK", "passed"), ("NO", "barred")):
        near.publish(f"{token}.plain", value)
        near.create(f"{token}.1", {"value": value}).set("again", value)
    sites.certify(near, "OK.certified", "passed")
    with pytest.raises(odsbus.NoListener):
        sites.certify(near, "NO.certified", "barred")
    assert near.finish(near.core.calls.invoke("OK.call", "m", ["passed"], 1)) == "passed"
    with pytest.raises(odsbus.NoServant):
        near.finish(near.core.calls.invoke("NO.call", "m", ["barred"], 1))
    sites.world.run_for(1)
    assert set(view.entries) == {"OK.1"}
    for events in (heard, certified):
        assert {"OK.plain", "OK.certified"} <= {event.subject for event in events}
    assert heard_back == []
    assert b"passed" in cable.captured
    assert b"barred" not in cable.captured


def test_a_site_in_between_passes_on_only_what_it_lets_through():
    sites = Sites("chain", others_rules=(["WX.>"], ["*.FRA"]))  # B's, towards A and C.
    _, events = sites.subscribe("C1", ">")
    publisher = sites.client("A0")
    for subject in ("WX.MUC", "NOTAM.FRA", "WX.FRA"):
        publisher.publish(subject, subject)
    sites.world.run_for(0.2)
    assert values(events) == ["WX.FRA"]


@pytest.mark.parametrize("layout", ["pair", "ring"])
def test_a_takeover_repeats_nothing_and_says_what_it_lost(layout):
    sites = Sites(layout)
    publisher, (_, events) = sites.client("A1"), sites.subscribe("B0", "news")
    flight, view, numbers = (
        publisher.create("FDS.1", {"n": 0}),
        sites.watch("B0"),
        iter(range(9999)),
    )

    def publish():
        flight.set("n", number := next(numbers))
        publisher.publish("news", number)

    sites.world.every(0.01, publish)
    sites.world.run_for(1)
    before = values(events)
    assert before == list(range(len(before)))
    relay = routes_of(sites.hosts["A0"])["B"].relay.name
    next(one for one in sites.routers.values() if one.host.name == relay).kill()
    sites.world.run_until(lambda: "gap" in values(events), 0.1)
    sites.world.run_until(lambda: events[-1].kind != "gap" and view.synced, 1.5)
    sites.world.run_for(1)
    heard = values(events)
    after = heard[len(heard) - heard[::-1].index("gap") :]
    assert after == list(range(after[0], after[0] + len(after)))
    assert sorted(set(heard) - {"gap"}) == [one for one in heard if one != "gap"]
    assert shown(view) == {"FDS.1": ({"n": after[-1]}, False)}


def test_a_router_that_is_cut_off_from_its_own_site_loses_the_route():
    sites = Sites(({"A": 3, "B": 3}, ["A0 B0", "A1 B1"]))
    owner, view = sites.client("A2"), sites.watch("B2")
    flight = owner.create("FDS.1", {"n": 0})
    relay = routes_of(sites.hosts["A2"])["B"].relay.name
    sites.world.split([next(one for one in sites.hosts.values() if one.name == relay)])
    flight.set("n", 1)
    owner.write()
    sites.world.run_until(lambda: shown(view) == {"FDS.1": ({"n": 1}, False)}, LEASE_S + 2)


def test_a_cut_link_is_known_within_the_lease_and_after_a_restart():
    sites = Sites()
    sites.client("A1").create("FDS.1", {"n": 0})
    view = sites.watch("B1")
    sites.cables[0].is_cut = True
    sites.world.run_until(lambda: view.entries["FDS.1"].stale, LEASE_S)
    sites.hosts["B1"].kill()
    sites.hosts["B1"].start()
    sites.world.run_for(0.5)
    events = []
    sites.client("B1").watch(events.append)
    sites.world.run_until(lambda: events, LEASE_S + 1)
    assert events == [odsbus.Synced(["host1@A", "host2@A"])]


def test_all_recovers_from_a_cut_that_outlasts_every_time_out():
    sites, runs = Sites(), []
    publisher, caller = sites.client("A1"), sites.client("B1")
    flight, view = publisher.create("FDS.1", {"n": 0}), sites.watch("B1")
    publisher.serve(lambda _, number: runs.append(number), "ILS")
    _, events = sites.subscribe("B1", "WF.>", durable="engine")
    sites.world.run_for(1)
    sites.cables[0].is_cut = True
    for number in range(150):
        flight.set("n", number)
        sites.certify(publisher, "WF.step", number)
        sites.world.run_for(1)
    assert (shown(view), events) == ({"FDS.1": ({"n": 0}, True)}, [])
    with pytest.raises(odsbus.NoServant):
        caller.finish(caller.core.calls.invoke("ILS", "m", [1], 1))
    sites.cables[0].mend()
    sites.world.run_for(2 * LEASE_S)
    caller.finish(caller.core.calls.invoke("ILS", "m", [2], 1))
    assert shown(view) == {"FDS.1": ({"n": 149}, False)}
    assert (values(events), runs) == (list(range(150)), [2])


def test_a_new_host_is_not_synced_before_it_has_the_far_objects():
    sites = Sites(delay_s=0.2)
    sites.client("A1").create("FDS.1", {"n": 0})
    newcomer = HostNode(sites.world, site="B")
    events = []
    connected(newcomer, "display").watch(events.append)
    sites.world.run_until(lambda: len(events) >= 2, 2)
    assert events == [odsbus.Created("FDS.1", {"n": 0}), odsbus.Synced([])]


def test_a_link_that_is_too_thin_turns_its_site_stale_and_holds_nobody_back():
    sites = Sites(bytes_per_s=20_000)
    publisher = sites.client("A1")
    publisher.create("FDS.1", {"n": 0})
    view, (_, far), (_, near) = (
        sites.watch("B1"),
        *(sites.subscribe(h, "news") for h in ("B1", "A0")),
    )
    for _ in range(3000):
        publisher.publish("news", bytes(2000))
    sites.world.run_until(lambda: len(near) == 3000, 1)
    sites.world.run_until(
        lambda: view.entries["FDS.1"].stale and "gap" in values(far), LEASE_S + 0.1
    )
    sites.world.run_until(lambda: not view.entries["FDS.1"].stale, 130, step_s=1)


def test_a_call_that_a_cut_has_held_up_does_not_run():
    sites = Sites()
    for router in sites.routers.values():
        router.core.link_timeout_s = 30
    caller, runs = sites.client("A1"), []
    sites.client("B1").serve(lambda _, number: runs.append(number), "ILS")
    sites.world.run_for(0.5)
    sites.cables[0].is_cut = True
    caller.run(caller.core.calls.invoke("ILS", "m", [1], 0.5))
    sites.world.run_for(2 * LEASE_S)
    sites.cables[0].mend()
    sites.world.run_for(1)
    caller.finish(caller.core.calls.invoke("ILS", "m", [2], 0.5))
    assert runs == [2]
    assert sites.cables[0].captured.count(b"ILS") >= 3  # The offer, and both calls.


@pytest.mark.parametrize("daemon_is_current", [True, False])
def test_a_cancellation_crosses_the_routers(daemon_is_current):
    sites = Sites()
    caller, servant = sites.client("A1"), sites.client("B1")
    servant.serve(lambda *_: None, "ILS")
    sites.world.run_for(0.5)
    caller.core.connection.has_additions &= daemon_is_current
    steps = caller.core.calls.invoke("ILS", "m", [], None)
    next(steps)
    steps.close()
    caller.write()
    sites.world.run_for(0.5)
    cancelled = [session for session, _ in servant.core.connection.cancelled_calls]
    assert cancelled == [caller.core.connection.session] * daemon_is_current


def test_each_site_has_its_own_listener_of_a_name():
    sites = Sites()
    listeners = [sites.subscribe(host, "WF.>", durable="engine") for host in ("A0", "B1")]
    publisher = sites.client("A1")
    sites.certify(publisher, "WF.step", 1)
    sites.world.run_until(lambda: all(events for _, events in listeners), 1)
    for (client, events), left in zip(listeners, (1, 0), strict=True):
        events[0].ack()
        client.finish(waiting_steps.flush(client.core, None))
        sites.world.run_for(2)
        assert sites.hosts["A1"].disk.ledger.scalar("SELECT count(*) FROM messages") == left


def test_a_far_listener_that_was_named_beforehand_gets_what_came_before_it():
    sites = Sites()
    sites.cables[0].is_cut = True
    publisher = sites.client("A1")
    publisher.finish(publisher.core.commits.certify("WF.>", ["engine@B"], 10))
    sites.certify(publisher, "WF.step", 1)
    _, events = sites.subscribe("B1", "WF.>", durable="engine")
    sites.cables[0].mend()
    sites.world.run_until(lambda: 1 in values(events), 5)


def test_two_routers_that_disagree_on_their_site_s_name_are_told(caplog):
    sites = Sites(({"A": 2, "B": 1}, ["A0 B0"]))
    sites.hosts["A1"].site = "C"
    other = RouterProgram(sites.hosts["A1"])
    Cable(other, sites.routers["B0"])
    sites.hosts["A1"].site = "A"
    sites.world.run_until(lambda: "calls this site A, and not C" in caplog.text, 3)
    assert set(routes_of(sites.hosts["B0"])) == {"A"}
