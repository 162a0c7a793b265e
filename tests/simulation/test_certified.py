"""Certified delivery to listeners that a host does not know yet, its budgets, and backups."""

import pytest

import odsbus
from odsbus._client.core.certified.commits import CommitBatch
from odsbus._protocol import kinds
from odsbus.daemons.host.settings import Settings
from tests.simulation import disk
from tests.simulation.day import LEASE_S
from tests.simulation.hosts import HostNode, connected, ready_hosts
from tests.simulation.joined import Sites, values
from tests.simulation.world import World


def send(client, *numbers, subject="WF.step", ids=False, expires=None, **options):
    batch = CommitBatch()
    for number in numbers:
        batch.publish(subject, number, None, str(number) if ids else None, expires, **options)
    client.finish(client.core.commits.commit(batch, None))


def drain(client, timeout=5):
    return client.finish(client.core.commits.drain(timeout))


def listen(host, name="engine", pattern="WF.>"):
    def take(event):
        client.got.append("gap" if event.kind == "gap" else event.value)
        event.ack()

    client = connected(host, name)
    client.got, client.inbox = [], client.subscribe(take, pattern, name)
    host.world.run_until(lambda: client.opening.done, within_s=10, step_s=0.001)
    return client


def restart(host):
    host.kill()
    host.start()


def rows(host, table):
    return host.disk.ledger.scalar(f"SELECT count(*) FROM {table}")


def told(host, words):
    return [text for text in host.advisories if words in text]


def split_pair(settings=None):
    """Two hosts that have noticed that they are cut off, and a publisher on the first."""
    world = World(0)
    near, far = ready_hosts(world, 2, settings)
    world.run_for(1)
    world.split([far])
    world.run_for(LEASE_S + 1)
    return world, near, far, connected(near, "fdps")


def test_a_new_host_whose_network_comes_up_late_loses_nothing():
    world = World(0)
    (old,) = ready_hosts(world, 1)
    listener = listen(old)
    new = HostNode(world)
    world.split([new])
    new.core.roster.expect((), needs_peer=True)
    publisher = connected(new, "fdps")
    for number in range(20):
        if number == 12:
            world.heal()
        send(publisher, number)
        world.run_for(0.25)
    assert drain(publisher) == 0
    assert listener.got == list(range(20))


def test_a_late_listener_gets_what_others_have_acknowledged_also_after_a_restart():
    world, near, far, publisher = split_pair()
    early, late = listen(near, "audit"), listen(far)
    send(publisher, 1, 2)
    assert drain(publisher) == 0
    restart(near)
    send(publisher, 3)
    send(publisher, "expired", expires=2)
    world.run_for(3.1)
    world.heal()
    send(publisher, 4)
    world.run_for(5)
    assert late.got == [1, 2, 3, 4]
    assert early.got == [1, 2, 3, "expired", 4]
    assert (rows(near, "messages"), rows(near, "retained"), drain(publisher)) == (0, 0, 0)


@pytest.mark.parametrize("phase_s", [0, 0.1, 0.2, 0.3, 0.4])
def test_a_message_published_as_soon_as_subscribe_returns_across_a_new_cut_is_kept(phase_s):
    world = World(0)
    near, far = ready_hosts(world, 2)
    publisher, _ = connected(near, "fdps"), listen(near, "audit")
    world.run_for(1 + phase_s)
    world.split([far])
    late = listen(far)
    send(publisher, 1)
    world.run_for(1)
    world.heal()
    world.run_until(lambda: late.got == [1], within_s=5)


def test_a_host_that_is_heard_but_has_not_sent_its_listeners_is_not_known():
    lost = {kinds.OFFERS, kinds.BARRIER_REQUEST}
    world, near, far, publisher = split_pair()

    def unless_lost(own, kind, handle):
        return lambda source, record: (source is own or kind not in lost) and handle(source, record)

    for core in (near.core, far.core):
        handlers = core.subsystems.from_network.handlers
        handlers |= {kind: unless_lost(core.roster.own, kind, handlers[kind]) for kind in lost}
    late = listen(far)
    world.heal()
    world.run_for(3 * LEASE_S)
    send(publisher, 1)
    world.run_for(3)
    assert not near.core.subsystems.registry.records
    lost.clear()
    world.run_until(lambda: late.got == [1], within_s=5)


def test_a_listener_that_widens_its_pattern_gets_the_rest_and_nothing_twice():
    world, near, _, publisher = split_pair()
    narrow = listen(near, pattern="WF.step")
    send(publisher, 1, subject="WF.other")
    send(publisher, 2)
    send(publisher, 3, subject="WF.other")
    world.run_until(lambda: narrow.got == [2], within_s=1)
    world.run_for(0.1)
    narrow.kill()
    world.run_for(0.1)
    wide = listen(near)
    assert drain(publisher) == 0
    assert wide.got == [1, 3]


def test_a_message_that_no_listener_ever_matched_is_reported_and_its_id_forgotten():
    world, near, far, publisher = split_pair()
    send(publisher, 1, ids=True)
    send(publisher, 2, ids=True, require_listener=False)
    with pytest.raises(odsbus.Timeout):
        drain(publisher, 2)
    world.heal()
    assert drain(publisher) == 1
    world.run_for(2)
    assert told(near, "no listener appeared") == [
        "certified messages of fdps were dropped, as no listener appeared: 1"
    ]
    with pytest.raises(odsbus.NoListener):
        send(publisher, 1, ids=True)
    listener = listen(far)
    send(publisher, 1, 2, ids=True)
    assert drain(publisher) == 0
    assert listener.got == [1, 2]


@pytest.mark.parametrize("limit", [{"retention_bytes": 200_000}, {"retention_s": 10}])
def test_a_host_that_stays_away_never_fills_the_ledger_and_its_listener_gets_a_gap(limit):
    world, near, far, publisher = split_pair(Settings(ledger_bytes=300_000, **limit))
    early, late = listen(near, "audit"), listen(far)
    for number in range(100):
        send(publisher, [number, bytes(10_000)])
        world.run_for(0.3)
    assert len(early.got) == 100
    assert [" at 75% " in text for text in told(near, "retained")] == [True, False]
    world.heal()
    world.run_for(5)
    gap, *rest = late.got
    assert gap == "gap"
    assert 10 < len(rest) < 50
    assert [number for number, _ in rest] == list(range(100 - len(rest), 100))
    assert near.core.advisories.conditions == {}
    assert near.disk.ledger.space().retained == 0
    assert listen(far, "new").got == []


def test_a_host_that_was_stopped_for_longer_than_it_retains_first_hears_of_listeners():
    world, near, far, publisher = split_pair(Settings(retention_s=10))
    send(publisher, 1)
    near.kill()
    late = listen(far)
    world.run_for(20)
    near.start()
    world.run_for(1)
    world.heal()
    world.run_until(lambda: late.got == [1], within_s=5)


def test_a_far_listener_that_first_starts_while_the_link_is_down_loses_nothing():
    sites = Sites()
    publisher = sites.client("A1")
    sites.cables[0].is_cut = True
    late = listen(sites.hosts["B1"])
    send(publisher, 1, 2)
    sites.cables[0].mend()
    sites.world.run_until(lambda: late.got == [1, 2], 10)
    sites.world.run_until(lambda: rows(sites.hosts["A1"], "retained") == 0, 5)
    _, events = sites.subscribe("A0", "WF.>", durable="audit")
    send(publisher, 3)
    sites.world.run_until(lambda: values(events) == [3], 1)


def test_ids_do_not_fill_the_ledger():
    (host,) = ready_hosts(World(0), 1, Settings(ledger_bytes=250_000))
    publisher, listener = connected(host, "fdps"), listen(host)
    for start in range(0, 20_000, 500):
        send(publisher, *range(start, start + 500), ids=True)
        assert drain(publisher) == 0
    send(publisher, *range(0, 20_001, 10), ids=True)
    assert drain(publisher) == 0
    assert listener.got == list(range(20_001))
    assert host.disk.ledger.space().ids / 20_000 < 24


def test_past_their_budget_new_ids_are_refused_after_a_warning_and_all_else_goes_on():
    world = World(0)
    (host,) = ready_hosts(world, 1, Settings(id_bytes=100_000, remember_ids_s=60))
    publisher, listener = connected(host, "fdps"), listen(host)
    with pytest.raises(odsbus.LedgerFull, match="id_bytes"):
        for start in range(0, 20_000, 500):
            warned = told(host, "at this rate")
            send(publisher, *range(start, start + 500), ids=True)
            world.run_for(1)
    assert warned
    send(publisher, 0, start - 1, ids=True)
    send(publisher, "no id")
    world.run_for(45)
    send(publisher, 0, ids=True)
    assert listener.got == [*range(start), "no id"]
    world.run_for(30)
    assert (rows(host, "ids"), host.disk.ledger.space().ids) == (0, 0)
    assert host.core.advisories.conditions == {}
    send(publisher, 0, ids=True)
    assert drain(publisher) == 0
    assert listener.got[-1] == 0


def restored_with_the_clock_set_back(is_near, monkeypatch, acks_while_down):
    """A publisher whose host has lost the run in which its listener got message 1."""
    world = World(0)
    near, far = ready_hosts(world, 2)
    publisher, listener = connected(near, "fdps"), listen(near if is_near else far)
    world.run_for(1)
    backup = near.disk.database.serialize()
    monkeypatch.setattr(disk, "_WALL_CLOCK_AT_START", 1.9e9)
    restart(near)
    send(publisher, 1)
    world.run_until(lambda: listener.got, within_s=5, step_s=0.0001)
    if not acks_while_down:
        assert drain(publisher) == 0
    near.kill()
    world.run_for(2 * LEASE_S)
    near.disk._synced = backup
    monkeypatch.setattr(disk, "_WALL_CLOCK_AT_START", 1.7e9)
    return world, near, far, publisher, listener


@pytest.mark.parametrize("is_near", [True, False])
def test_a_restore_with_the_clock_set_back_loses_no_new_message(is_near, monkeypatch):
    _, near, _, publisher, listener = restored_with_the_clock_set_back(is_near, monkeypatch, False)
    near.start()
    send(publisher, 2, 3)
    assert drain(publisher) == 0
    send(publisher, 4)
    assert drain(publisher) == 0
    assert listener.got == [1, "gap", 2, 3, 4]


def test_a_stored_acknowledgement_shows_a_ledger_that_it_was_restored(monkeypatch):
    world, near, _, publisher, listener = restored_with_the_clock_set_back(False, monkeypatch, True)
    near.start()
    world.run_until(lambda: told(near, "clock set back"), within_s=10)
    send(publisher, 2)
    assert drain(publisher) == 0
    assert listener.got == [1, "gap", 2]


@pytest.mark.parametrize("acks_while_down", [False, True])
def test_nothing_is_skipped_if_the_clock_is_corrected_before_the_listener_is_in_reach(
    acks_while_down, monkeypatch
):
    world, near, far, publisher, listener = restored_with_the_clock_set_back(
        False, monkeypatch, acks_while_down
    )
    world.split([far])
    near.start()
    send(publisher, 2, 3)
    monkeypatch.setattr(disk, "_WALL_CLOCK_AT_START", 2.0e9)
    restart(near)
    send(publisher, 4)
    world.heal()
    assert drain(publisher, 20) == 0
    assert listener.got == [1, "gap", 2, 3, 4]


@pytest.mark.parametrize("is_near", [True, False])
def test_a_restore_gives_a_gap_to_a_listener_that_has_had_later_messages(is_near):
    world = World(0)
    near, far = ready_hosts(world, 2)
    publisher, listener = connected(near, "fdps"), listen(near if is_near else far)

    def deliver(number):
        send(publisher, number)
        assert drain(publisher) == 0

    deliver(1)
    backup = near.disk.database.serialize()
    restart(near)
    deliver(2)
    near.kill()
    near.disk._synced = backup
    near.start()
    deliver(3)
    restart(near)
    deliver(4)
    assert listener.got == [1, 2, "gap", 3, 4]
