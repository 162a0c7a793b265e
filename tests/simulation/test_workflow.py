"""Calls, certified delivery and hot standby on virtual time."""

import pytest

import odsbus
from odsbus._client.core import waiting_steps
from odsbus._client.core.certified.commits import CommitBatch
from odsbus._protocol import kinds
from odsbus.daemons.host.hosts.roster import Roster
from odsbus.daemons.host.settings import Settings
from odsbus.transports.certified.ledger import Ledger
from odsbus.transports.certified.listener_accounts import Accounts
from tests.simulation.day import LEASE_S
from tests.simulation.disk import Disk
from tests.simulation.hosts import connected, ready_hosts
from tests.simulation.workflow import Workflow
from tests.simulation.world import World


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(3))
def test_effects_happen_once_and_in_order_through_random_faults(first_seed):
    days = [Workflow(seed).run() for seed in range(first_seed, 45, 3)]
    assert all(sum(map(len, day.effects.values())) > 10 for day in days)
    for seed in range(first_seed + 45, 150, 3):  # Redeliveries are rare, so go on to the first.
        if not any(day.redeliveries for day in days):
            days.append(Workflow(seed).run())
    assert sum(day.redeliveries for day in days) > 0
    assert sum(day.takeovers for day in days) > 0


@pytest.mark.parametrize("seed", range(3))
def test_a_day_without_faults_has_no_redelivery_and_no_failed_call(seed):
    day = Workflow(seed, faults=False).run()
    assert day.runs
    assert (day.redeliveries, day.unserved) == (0, set())


def answer_before_the_sync(monkeypatch):
    monkeypatch.setattr(Disk, "reports_before_sync", True)
    monkeypatch.setattr(Disk, "sync_s", (0.1, 0.3))


def forget_what_was_sent(monkeypatch):
    monkeypatch.setattr(Accounts, "note_sent", lambda *_: 0)


def forget_ids(monkeypatch):
    insert = Ledger.insert
    monkeypatch.setattr(
        Ledger,
        "insert",
        lambda self, table, *rest: table in ("ids", "tickets") or insert(self, table, *rest),
    )
    monkeypatch.setattr(Disk, "sync_s", (0.1, 0.3))


def elect_unheard(monkeypatch):
    monkeypatch.setattr(Roster, "is_heard", lambda self, source, share=0: source is self.own)


@pytest.mark.slow
@pytest.mark.parametrize(
    "sabotage", [answer_before_the_sync, forget_what_was_sent, forget_ids, elect_unheard]
)
def test_the_simulation_fails_if_the_product_is_broken(sabotage, monkeypatch):
    sabotage(monkeypatch)
    with pytest.raises(AssertionError) as failure:
        for seed in range(100):
            Workflow(seed).run()
    assert "simulation seed" in failure.value.__notes__[0]


def publish(client, *values):
    batch = CommitBatch()
    for value in values:
        batch.publish("WF.step", value, None, None, None)
    client.finish(client.core.commits.commit(batch, None))


def listening(host, got):
    def take(message):
        got.append(message.value)
        message.ack()

    client = connected(host, "engine")
    client.inbox = client.subscribe(take, "WF.>", "engine")
    host.world.run_until(lambda: client.opening.done, within_s=1)
    return client


def test_a_partition_that_outlasts_all_memory_of_a_host_loses_nothing():
    world, got = World(0), []
    near, far = ready_hosts(world, 2, Settings(remember_s=20, repair_window_s=5))
    listening(far, got)
    publisher = connected(near, "fdps")
    world.split([far])
    for number in range(60):
        publish(publisher, number)
        world.run_for(1)
    assert len(near.core.roster.sources) == 1
    world.heal()
    world.run_until(lambda: got == list(range(60)), within_s=3)


def test_of_two_holders_that_a_partition_allowed_the_later_is_refused():
    world = World(0)
    near, far = ready_hosts(world, 2)
    first = listening(near, [])
    world.split([far])
    world.run_for(LEASE_S + 1)
    second = listening(far, [])
    world.heal()
    world.run_until(lambda: second.inbox.ended, within_s=2)
    assert isinstance(second.inbox.ended, odsbus.Refused)
    assert first.inbox.ended is None


def test_catching_up_is_paced_and_holds_up_no_live_traffic():
    world, got, heard_at = World(0), [], []
    near, far = ready_hosts(world, 2, Settings(catch_up_bytes_per_s=500_000))
    publisher = connected(near, "fdps")
    publisher.finish(publisher.core.commits.certify("WF.>", ["engine"], None))
    publish(publisher, *[bytes(1000)] * 2000)
    connected(far, "display").subscribe(lambda _: heard_at.append(world.now), "news")
    world.run_for(1)
    listening(far, got)
    began_at = world.now
    while len(got) < 2000:
        publisher.publish("news", None)
        sent_at = world.now
        world.run_for(0.05)
        assert 0 < heard_at[-1] - sent_at < 0.005
    assert 3 < world.now - began_at < 5


def test_an_expiry_that_a_catching_up_listener_meets_first_is_still_reported():
    world, got = World(0), []
    (host,) = ready_hosts(world, 1)
    publisher = connected(host, "fdps")
    publisher.finish(publisher.core.commits.certify("WF.>", ["engine"], None))
    batch = (
        CommitBatch()
        .publish("WF.step", 1, None, None, 0.01)
        .publish("WF.step", 2, None, None, None)
    )
    publisher.finish(publisher.core.commits.commit(batch, None))
    listening(host, got)
    assert publisher.finish(publisher.core.commits.drain(None)) == 1
    world.run_until(lambda: any("expired" in line for line in host.advisories), within_s=2)
    assert got == [2]


def test_a_full_ledger_refuses_whole_transactions_until_it_is_read():
    world, got = World(0), []
    (host,) = ready_hosts(world, 1, Settings(ledger_bytes=300_000))
    publisher = connected(host, "fdps")
    publisher.finish(publisher.core.commits.certify("WF.>", ["engine"], None))
    publish(publisher, bytes(150_000))
    with pytest.raises(odsbus.LedgerFull, match="ledger_bytes"):
        publish(publisher, 1, bytes(150_000))
    listener = listening(host, got)
    world.run_until(lambda: got, within_s=1)
    listener.finish(waiting_steps.flush(listener.core, None))
    publish(publisher, 2, bytes(150_000))
    world.run_until(lambda: len(got) == 3, within_s=1)
    assert got[1] == 2
    _certified, full, refused, emptied = host.advisories
    assert full.startswith("the ledger is full") and refused.endswith(f"at a limit: {full}")
    assert emptied == "the ledger takes messages again"


def test_a_hundred_monitoring_displays_add_no_reply_traffic():
    world, shown, replies = World(0), [], []

    def count(source, record):
        replies.append(record.publisher.decode())
        hosts[0].core.subsystems.calls.handle_reply(source, record)

    def show(event):
        shown.append(event)
        event.confirm()

    hosts = ready_hosts(world, 5)
    hosts[0].core.subsystems.from_network.handlers[kinds.REPLY] = count
    owner = connected(hosts[0], "fdps")
    flight = owner.create("FDS.1", {"owner": "startup"})
    for number, name in enumerate(["startup", "taxi", *(f"monitor{n}" for n in range(100))]):
        display = connected(hosts[1 + number % 4], name)
        display.watch(show)
        display.serve(lambda _: shown.append("call"), "ILS", reply="never" if number else "always")
    world.run_for(1)
    shown.clear()
    owner.finish(owner.core.calls.update(flight, {"owner": "taxi"}, ["startup", "taxi"], 1))
    owner.finish(owner.core.calls.invoke_all("ILS", "m", [], None, None))
    world.run_for(1)
    assert len(shown) == 2 * 102
    assert sorted(replies) == ["startup", "startup", "taxi"]
