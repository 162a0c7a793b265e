"""What was purged while the gateway was down does not come back with it."""

import pytest

from tests.corba.test_restoration import (
    NEW,
    OLD,
    TAG,
    await_state,
    is_stale_or_absent,
    restart,
    take_over,
)
from tests.processes import follow_until


@pytest.mark.parametrize("was_taken_over", [False, True])
def test_a_purged_object_stays_away(host, program, gateway, fra, watch, was_taken_over):
    owner, flight = program.own(gateway, TAG, OLD)
    program.call(program.call(owner, "publisher", "FRA", "OTHER"), "obj_created", {})
    await_state(watch, "OTHER", {}, False)
    gateway.kill()
    await_state(watch, TAG, OLD, True)
    if was_taken_over:
        take_over(host).mark_stale()
        await_state(watch, TAG, NEW, True)
    fra.purge(TAG)
    follow_until(watch, lambda: TAG not in watch.objects)

    restart(gateway, program, owner)
    await_state(watch, "OTHER", {}, False)
    assert TAG not in watch.objects and is_stale_or_absent(host, TAG)
    assert program.attempt(flight, "set_long", "n", 1)[0] == "NotOwner"
    program.call(flight, "obj_created", NEW)
    await_state(watch, TAG, NEW, False)
