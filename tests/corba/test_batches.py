"""What a CORBA subscriber gets of batches, removals and owners' reasons."""

from math import inf
from types import SimpleNamespace

import pytest

import odsbus
from odsbus._client.core.objects.freshness import LateSource
from odsbus._protocol import kinds
from tests import needs
from tests.processes import PATIENCE_S, read_until


def test_a_removal_is_null_and_an_owners_reason_is_passed_on(program, gateway, fra):
    wind = fra.create("WX", {"kt": 1, "gust": 2, "dir": 3}, stale="Meßgerät")
    program.subscribe(gateway)
    assert program.until("synced")[:-1] == [
        ("created", "WX", wind.attributes, True),
        ("stale", "WX", "Me\\xdfger\\xe4t"),
    ]
    wind.update({"kt": 0}, remove=["dir"], stale=True)
    wind.mark_stale("iced")
    wind.set("kt", 5)
    wind.update(remove=["gust"])
    assert [program.next() for _ in range(4)] == [
        ("changed", "WX", {"kt": 0, "dir": None}),
        ("stale", "WX", "iced"),
        ("live", "WX", {"kt": 5, "gust": 2}),
        ("changed", "WX", {"gust": None}),
    ]


@pytest.fixture
def subscriber(host):
    """The gateway's side of a subscriber that shows A and B. The test hands it each event."""
    needs.module("omniORB")
    from odsbus.daemons.iiop.subscribers.display_state import DisplayState
    from odsbus.daemons.iiop.subscribers.freshness import SubscriberFreshness
    from odsbus.daemons.iiop.subscribers.orb_limits import OrbLimits

    fra, calls = host.connect().domain("FRA"), []
    owned, watch = fra.create_all({"A": {}, "B": {}}), fra.watch(max_age=None)
    callback = SimpleNamespace(
        call=lambda *call: calls.append(call),
        call_about=lambda *call: calls.append(call),
        check_lease=lambda: None,
        renewal_at=0.0,
    )
    store = SimpleNamespace(set_shown=lambda *_: None)
    limits = OrbLimits(odsbus.ObjectRef("", ()), "127.0.0.1:1")
    display = DisplayState(SimpleNamespace(id=1, shown=[]), callback, store, limits)
    display.follow(watch, freshness := SubscriberFreshness(watch, 3, 1.5), patience_s=1)
    for event in read_until(watch, odsbus.Synced):
        display.show(event)
    calls.clear()
    return SimpleNamespace(
        fra=fra, owned=owned, watch=watch, display=display, freshness=freshness, calls=calls
    )


def test_a_source_can_turn_late_while_a_batch_has_a_deletion_still_to_come(subscriber):
    with subscriber.fra.batch() as batch:
        batch.update(subscriber.owned["A"], {"n": 1})
        batch.delete(subscriber.owned["B"])
    subscriber.display.show(subscriber.watch.get(PATIENCE_S))
    subscriber.freshness._late = {1: LateSource(-inf, kinds.HOST_LATE, [])}
    subscriber.display._mark_late_objects()
    subscriber.display.show(subscriber.watch.get(0))
    assert [call[:2] for call in subscriber.calls] == [
        ("changed", "A"),
        ("stale", "B"),
        ("deleted", "B"),
    ]


def test_after_a_gap_objects_are_in_doubt_until_the_last_call_of_their_batch(subscriber):
    display, watch = subscriber.display, subscriber.watch
    display.show(odsbus.Gap("it was too slow"))
    with subscriber.fra.batch() as batch:
        for owned in subscriber.owned.values():
            batch.update(owned, {"n": 1})
    display.show(watch.get(PATIENCE_S))
    assert display._has_doubted_objects()
    display.show(watch.get(0))
    assert not display._has_doubted_objects()
