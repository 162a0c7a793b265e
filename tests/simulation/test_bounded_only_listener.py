"""Messages that require a listener, and match only bounded ones."""

import pytest

import odsbus
from odsbus._protocol.channel_specs import subscription_spec
from tests.simulation.hosts import connected
from tests.simulation.test_bounded_listeners import LIMIT, listen, pair, register
from tests.simulation.test_bounded_listeners import send as send_droppable
from tests.simulation.test_certified import drain, restart, rows, send, split_pair, told


def large(number):
    return [number, "x" * 20_000]


def test_one_that_stays_away_stops_counting_until_it_is_back():
    world, near, far = pair()
    register(far, "look")
    publisher = connected(near, "fdps")
    world.run_for(55)
    send(publisher, [1])
    world.run_for(8)
    for _ in range(2):
        with pytest.raises(odsbus.NoListener, match="bounded listener look, which is away"):
            send(publisher, [2])
        restart(near)
    send(publisher, [3], require_listener=False)
    listener = listen(far, "look")
    send(publisher, [4])
    assert drain(publisher) == 0
    assert listener.got == [1, 3, 4]
    world.run_for(1.5)
    restart(near)
    listener.kill()
    world.run_for(2)
    send(publisher, [5])


def test_what_was_accepted_for_it_alone_is_never_dropped_and_stops_no_other_publishing():
    world, near, far = pair()
    register(far, "look")
    engine, publisher = listen(far, "engine", "WF.kept", bounded=False), connected(near, "fdps")
    with pytest.raises(odsbus.LedgerFull, match="only bounded listeners such as look"):
        for count in range(20):
            send(publisher, large(count))
    assert count > 10
    restart(near)
    for number in range(100, 170):
        send(publisher, large(number), subject="WF.kept")
    world.run_until(lambda: engine.got == list(range(100, 170)), within_s=10)
    with pytest.raises(odsbus.Timeout):
        drain(publisher, 1)
    listener = listen(far, "look")
    world.run_until(lambda: rows(near, "messages") == 0, within_s=10)
    assert listener.got[: count + 1] == [*range(count), "gap"]
    send(publisher, large(200))


def test_what_one_has_taken_is_not_kept_for_another():
    _, near, far = pair()
    register(far, "look")
    listener, publisher = listen(far, "recorder"), connected(near, "fdps")
    for number in range(70):
        send(publisher, large(number))
        assert drain(publisher) == 0
    assert listener.got == list(range(70))


@pytest.mark.parametrize("is_known", [False, True])
def test_a_retained_message_is_reported_if_its_only_listener_is_gone(is_known):
    world, near, far, publisher = split_pair()
    register(near if is_known else far, "look")
    if is_known:
        world.run_for(62)
    send(publisher, [1], ids=True)
    world.heal()
    assert drain(publisher) == 1
    world.run_until(lambda: told(near, "no listener appeared"), within_s=3)
    engine = listen(far, "engine", bounded=False)
    send(publisher, [1], ids=True)
    assert (drain(publisher), engine.got) == (0, [1])


@pytest.mark.parametrize("takes_it_at_once", [False, True])
def test_a_retained_message_is_kept_for_one_that_was_only_cut_off(takes_it_at_once):
    world, near, far, publisher = split_pair()
    if takes_it_at_once:
        listener = listen(far, "look")
    else:
        listener = connected(far, "slow")
        listener._open(subscription_spec("WF.>", "look", True), lambda _: None)
        world.run_until(lambda: listener.opening.done, within_s=10)
    send(publisher, large(1))
    world.heal()
    world.run_until(lambda: rows(near, "retained") == 0, within_s=10)
    if not takes_it_at_once:
        listener.kill()
        near.disk.ledger.limit_bytes = LIMIT
        send_droppable(publisher, range(100, 160))
        listener = listen(far, "look")
    assert drain(publisher) == 0
    assert listener.got[0] == 1
    assert not told(near, "no listener appeared")
