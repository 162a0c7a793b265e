"""Sites under rare or slow faults: detours, thin links, long runs, and a faulty far daemon."""

import pytest

from odsbus._client.core.certified.commits import CommitBatch
from odsbus._protocol import kinds
from odsbus._protocol.channel_specs import subscription_spec
from odsbus._protocol.messages.circuits import HEARTBEAT, CircuitHeartbeat
from odsbus.daemons.host.directory import listener_registry
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.sites import routes
from odsbus.daemons.host.sites.relay import circuit_state
from tests.simulation.day import LEASE_S
from tests.simulation.hosts import HostNode
from tests.simulation.joined import Sites, shown, values
from tests.simulation.routers import Cable, RouterProgram, routes_of

TWO_LINKS = ({"A": 3, "B": 3}, ["A0 B0", "A1 B1"])


def link_in_use(sites):
    return int(routes_of(sites.hosts["A2"])["B"].relay.name == sites.hosts["A1"].name)


def circuit_at(host):
    return next(
        one for one in host.core.subsystems.circuits.by_channel.values() if one.is_announced
    )


def test_a_router_that_has_forgotten_its_own_site_does_not_keep_the_route():
    sites = Sites(TWO_LINKS, Settings(remember_s=6))
    good = link_in_use(sites)
    sites.client("B2").create("FDS.1", {"n": 0})
    sites.world.split([sites.hosts[f"B{1 - good}"]])
    sites.world.run_for(LEASE_S + 7)
    sites.routers[f"B{good}"].kill()
    sites.world.run_for(2)
    assert link_in_use(sites) != good
    events = []
    sites.client("A2").watch(events.append)
    sites.world.run_until(lambda: events, 1)
    assert "host6@B" in events[0].missing
    sites.routers[f"B{good}"].start()
    sites.world.run_until(lambda: "created" in [event.kind for event in events], 3)


def test_a_link_that_has_become_too_thin_gives_way_to_the_idle_one():
    sites = Sites(TWO_LINKS)
    owner, view = sites.client("A2"), sites.watch("B2")
    flight, thin = owner.create("FDS.1", {"n": 0}), link_in_use(sites)
    sites.world.run_for(30)
    sites.cables[thin].bytes_per_s = 10_000
    sites.world.every(0.1, lambda: flight.set("n", bytes(4000)) or owner.write())
    sites.world.run_until(lambda: view.entries["FDS.1"].stale, 2 * LEASE_S)
    sites.world.run_until(lambda: not view.entries["FDS.1"].stale, LEASE_S + 2)
    assert link_in_use(sites) != thin


def test_a_listener_that_restarts_on_a_narrower_detour_loses_nothing():
    sites = Sites(({"A": 1, "B": 1, "C": 1}, ["A0 B0", "A0 C0", "C0 B0"]))
    direct, detour, _ = sites.cables
    detour.ends[0].cables.remove(detour)
    detour.is_cut = True
    Cable(*detour.ends, rules=(["WX.>"], ["WX.>"]))
    first, _ = sites.subscribe("B0", "WF.>", durable="engine")
    direct.is_cut = True
    sites.world.run_for(2 * LEASE_S)
    assert routes_of(sites.hosts["A0"])["B"].hops == 2
    first.kill()
    _, events = sites.subscribe("B0", "WF.>", durable="engine")
    sites.certify(sites.client("A0"), "WF.step", 1)
    sites.world.run_for(2)
    assert values(events) == ["gap"]
    assert "do not let WF.step cross" in events[0].reason
    direct.mend()
    sites.world.run_until(lambda: 1 in values(events), 10)


def test_a_backlog_crosses_a_thin_link_about_once_and_leaves_its_site_live():
    sites = Sites(bytes_per_s=64_000)
    listener, _ = sites.subscribe("B1", "WF.>", durable="engine")
    listener.kill()
    publisher, batch = sites.client("A1"), CommitBatch()
    sites.world.run_for(LEASE_S + 1)  # Until nothing there wants them as plain messages.
    for _ in range(400):
        batch.publish("WF.step", bytes(1000), None, None, None)
    publisher.finish(publisher.core.commits.commit(batch, 5))
    before = sites.cables[0].carried
    _, events = sites.subscribe("B1", "WF.>", durable="engine")
    sites.world.run_until(lambda: len(events) >= 400, 15)
    assert "gap" not in values(events)
    assert 400_000 < sites.cables[0].carried - before < 550_000


def test_a_far_host_that_dies_with_its_first_wanted_message_unsent_gives_a_gap():
    sites = Sites()
    publisher, (_, events) = sites.client("A1"), sites.subscribe("B1", "ALARM")
    publisher.publish("unwanted", 1)
    sites.world.run_for(0.1)
    sites.world.split([sites.hosts["A1"]])
    publisher.publish("ALARM", 1)
    sites.world.run_until(lambda: values(events) == ["gap"], LEASE_S + 0.1)


def test_a_far_host_is_heard_after_its_numbers_have_gone_halfway_round(monkeypatch):
    monkeypatch.setattr(routes, "_COMPARABLE_S", 5)
    sites = Sites()
    publisher, (_, events) = sites.client("A1"), sites.subscribe("B1", "ALARM")
    publisher.publish("ALARM", 1)
    sites.world.run_for(6)
    circuits = sites.hosts["A0"].core.subsystems.circuits
    export = circuits.export
    circuits.export = lambda source, payload, end: export(source, payload, end + 2**31 + 1000)
    publisher.publish("ALARM", 2)
    sites.world.run_until(lambda: values(events) == [1, 2], 1)


def test_a_listener_is_fed_however_many_others_come_and_go(monkeypatch):
    monkeypatch.setattr(circuit_state, "_MAX_RECENT", 3)
    sites = Sites()
    _, events = sites.subscribe("B1", "WF.>", durable="engine")
    for _ in range(5):
        sites.subscribe("B0", "other", durable="job")[0].kill()
        sites.world.run_for(0.1)
    sites.certify(sites.client("A1"), "WF.step", 1)
    sites.world.run_until(lambda: values(events) == [1], 1)


def test_far_listeners_have_a_bound_of_their_own(monkeypatch):
    monkeypatch.setattr(listener_registry, "_MAX_FAR_LISTENERS", 2)
    sites = Sites()
    for name in "abc":
        sites.subscribe("B1", "WF.>", durable=name)
    sites.subscribe("A1", "WF.>", durable="own")
    assert set(sites.hosts["A1"].core.subsystems.registry.records) == {"a@B", "b@B", "own"}
    assert any("too many: retire some" in text for text in sites.hosts["A1"].advisories)


@pytest.mark.parametrize(("name", "words"), [("x" * 96, "over 95 bytes"), ("a@B", "other sites")])
def test_a_listener_s_name_must_be_fit_to_cross(name, words):
    assert subscription_spec("x", "x" * 95)
    with pytest.raises(ValueError, match=words):
        subscription_spec("x", name)


def test_sites_may_differ_in_their_leases():
    sites = Sites(({"A": 1, "B": 1}, ["A0 B0"]))
    patient = HostNode(sites.world, Settings(lease_s=30), site="C")
    Cable(sites.routers["A0"], RouterProgram(patient))
    sites.world.run_for(12)
    assert "C" in routes_of(sites.hosts["A0"])
    assert [text for text in sites.hosts["A0"].advisories if "out of reach" in text] == []


@pytest.mark.parametrize("state", ["unknown to this release", "forgotten"])
def test_a_far_host_in_any_state_but_up_is_stale(state):
    sites = Sites()
    sites.client("A1").create("FDS.1", {"n": 0})
    view, relay = sites.watch("B1"), sites.hosts["A0"]
    circuit_at(relay).handle_change(relay.core.roster.sources[sites.hosts["A1"].number], state)
    sites.world.run_until(lambda: shown(view) == {"FDS.1": ({"n": 0}, True)}, 1)


def test_a_far_clock_that_has_run_away_is_not_taken_up(caplog):
    sites = Sites()
    circuit_at(sites.hosts["A0"]).state.tell(HEARTBEAT, CircuitHeartbeat(2**62 - 1, []))
    sites.world.run_until(lambda: "implausibly far ahead" in caplog.text, 1)
    assert sites.hosts["B0"].core.engine.epoch < 2**40


def test_what_a_far_daemon_may_not_send_ends_its_circuit_unheard(caplog):
    sites = Sites(others_rules=(["WX.>"], []))
    _, events = sites.subscribe("B1", ">")
    exporter = circuit_at(sites.hosts["A0"])._exporter
    exporter._out.add(kinds.MESSAGE, b"ILS.off", True)
    sites.client("A1").publish("WX.FRA", 1)
    sites.world.run_until(lambda: "b'ILS.off', which may not cross" in caplog.text, 1)
    assert set(values(events)) <= {"gap"}
