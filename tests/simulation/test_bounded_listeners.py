"""Listeners that cannot fill a ledger, and messages that come through two ledgers."""

import random

import pytest

import odsbus
from odsbus._client.core.certified.commits import CommitBatch
from odsbus._protocol.channel_specs import subscription_spec
from odsbus._protocol.messages.directory import ListenerRecord
from odsbus._protocol.seen_once import FIRST_SENDING, MAY_BE_REPEAT
from odsbus.daemons.host.settings import Settings
from tests.simulation.hosts import connected, ready_hosts
from tests.simulation.test_certified import drain, restart, rows, told
from tests.simulation.world import World

LIMIT = 1 << 20


def listen(host, name, pattern="WF.>", bounded=True):
    def take(event):
        client.got.append("gap" if event.kind == "gap" else event.value[0])
        client.events.append(event)
        event.ack()

    client = connected(host, f"{name}-client")
    client.got, client.events = [], []
    client.inbox = client._open(subscription_spec(pattern, name, bounded and bool(name)), take)
    host.world.run_until(lambda: client.opening.done, within_s=10, step_s=0.001)
    return client


def register(host, name, pattern="WF.>", bounded=True):
    listen(host, name, pattern, bounded).kill()
    host.world.run_for(0.5)


def send(client, numbers, subject="WF.step", once=b""):
    for number in numbers:
        value, identity = [number, "x" * 20_000], str(number) if once else None
        batch = CommitBatch().publish(subject, value, None, identity, None, False, once)
        client.finish(client.core.commits.commit(batch, None))


def pair(seed=0):
    world = World(seed)
    near, far = ready_hosts(world, 2, Settings(ledger_bytes=LIMIT))
    return world, near, far


def test_absent_bounded_listeners_never_stop_publishing_and_get_one_gap_and_then_the_rest():
    world, near, far = pair()
    for name in ("look", "other"):
        register(far, name)
    restart(near)  # Its disk must remember that they are bounded.
    publisher = connected(near, "fdps")
    send(publisher, range(150))
    assert drain(publisher) == 0
    world.run_for(1.5)
    assert len(told(near, "bounded listener look")) == 1
    for name in ("look", "other"):
        listener = listen(far, name)
        world.run_until(lambda listener=listener: 149 in listener.got, within_s=10)
        assert listener.got == ["gap", *range(listener.got[1], 150)]
        assert len(listener.got) > 30
    world.run_until(lambda: rows(near, "messages") == 0, within_s=5)


def test_after_a_minute_they_hold_only_half_of_the_ledger():
    world, near, far = pair()
    register(far, "look")
    send(connected(near, "fdps"), range(40))
    world.run_for(55)
    assert rows(near, "messages") == 40
    world.run_for(10)
    assert 0.4 * LIMIT < near.disk.ledger.used_bytes() <= 0.5 * LIMIT


def test_what_another_listener_is_owed_is_never_dropped():
    world, near, far = pair()
    register(far, "look")
    register(far, "engine", "WF.kept", bounded=False)
    publisher = connected(near, "fdps")
    with pytest.raises(odsbus.LedgerFull):
        for number in range(0, 200, 2):
            send(publisher, [number], "WF.kept")
            send(publisher, [number + 1])
    assert number > 70
    engine = listen(far, "engine", "WF.kept", bounded=False)
    world.run_until(lambda: number - 2 in engine.got, within_s=10)
    assert engine.got[: number // 2] == list(range(0, number, 2))
    world.run_for(1)
    send(publisher, range(1000, 1060))  # What they shared can now be dropped.


@pytest.mark.parametrize("seed", range(4))
def test_every_loss_is_followed_by_a_gap_whatever_restarts(seed):
    (world, near, far), rng = pair(seed), random.Random(seed)
    register(far, "look")
    publisher, count, got, listener = connected(near, "fdps"), 0, [], None
    for _ in range(8):
        send(publisher, range(count, count := count + rng.choice([3, 70])))
        if rng.random() < 0.3:
            restart(near)
        if listener:
            listener.kill()
            got, listener = got + listener.got, None
            world.run_for(0.5)
        elif rng.random() < 0.6:
            listener = listen(far, "look")
    listener = listener or listen(far, "look")
    world.run_until(lambda: rows(near, "messages") == 0, within_s=20)
    expected, has_gap = 0, False
    for value in got + listener.got:
        if value == "gap":
            has_gap = True
        elif value >= expected:
            assert value == expected or has_gap
            expected, has_gap = value + 1, False
    assert expected == count


def test_a_registration_that_an_older_daemon_passed_on_does_not_hide_that_it_is_bounded():
    stripped = ListenerRecord("look", [">"], False, 7, 1)
    whole = ListenerRecord("look", [">"], False, 7, 1, True)
    assert (whole.supersedes(stripped), stripped.supersedes(whole)) == (True, False)
    assert "bounded" not in stripped.as_dict()


def test_a_message_that_is_sent_again_from_another_host_comes_once():
    world, near, far = pair()
    listener, plain = listen(far, "engine", bounded=False), listen(far, None)
    send(connected(near, "gates"), [1, 2], once=FIRST_SENDING)
    send(connected(far, "gates"), [1, 2, 3], once=MAY_BE_REPEAT)
    world.run_until(lambda: rows(near, "messages") == rows(far, "messages") == 0, within_s=5)
    assert sorted(listener.got) == sorted(plain.got) == [1, 2, 3]
    assert listener.events[listener.got.index(3)].redelivered
