"""Deadlines of calls, and what a servant is told, on virtual time."""

import pytest

from tests.simulation.day import LEASE_S
from tests.simulation.hosts import connected, ready_hosts
from tests.simulation.world import World


class Ils:
    """A servant on one host, and a caller on another."""

    def __init__(self):
        self.world, self.ran = World(0), []
        self.near, self.far = ready_hosts(self.world, 2)
        self.servant = connected(self.far, "ils")
        self.servant.serve(lambda _, what: self.ran.append(what), "ILS")
        self.caller = connected(self.near, "tower")
        self.world.run_for(0.1)

    def call_in_every_way(self):
        calls = self.caller.core.calls
        calls.invoke_oneway("ILS", "m", ["one-way"])
        for what, timeout in ("impatient", 0.5), ("patient", 30):
            self.caller.run(calls.invoke("ILS", "m", [what], timeout))
        self.world.run_for(0.001)


HOLD_UPS = {
    "network": lambda ils: ils.world.split([ils.far]),
    "caller's daemon": lambda ils: setattr(ils.near, "frozen", True),
    "servant's daemon": lambda ils: setattr(ils.far, "frozen", True),
    "servant": lambda ils: setattr(ils.servant, "frozen", True),
}


def release(ils):
    ils.world.heal()
    for thing in (ils.near, ils.far, ils.servant):
        if thing.frozen:
            thing.thaw()
    ils.world.run_for(2)


@pytest.mark.parametrize("where", HOLD_UPS)
def test_no_call_starts_after_its_deadline_wherever_it_waits(where):
    ils = Ils()
    HOLD_UPS[where](ils)
    ils.call_in_every_way()
    ils.world.run_for(0.6)
    release(ils)
    assert (ils.ran, ils.servant.gaps) == (["one-way", "patient"], [])


@pytest.mark.parametrize("where", HOLD_UPS)
def test_a_one_way_call_expires_and_its_servant_is_told(where):
    ils = Ils()
    HOLD_UPS[where](ils)
    ils.call_in_every_way()
    ils.world.run_for(5.1)
    release(ils)
    assert "one-way" not in ils.ran
    assert ils.servant.gaps


def test_a_one_way_call_can_be_given_longer():
    ils = Ils()
    ils.world.split([ils.far])
    ils.caller.core.calls.invoke_oneway("ILS", "m", ["patient"], 30)
    ils.world.run_for(10)
    release(ils)
    assert ils.ran == ["patient"]


def test_a_one_way_call_that_waits_in_its_caller_for_a_daemon_expires_too():
    ils = Ils()
    ils.near.kill()
    ils.world.run_for(0.1)
    ils.caller.core.calls.invoke_oneway("ILS", "m", ["old"])
    ils.world.run_for(5)
    ils.caller.core.calls.invoke_oneway("ILS", "m", ["recent"])
    ils.near.start()
    ils.world.run_for(2)
    assert ils.ran == ["recent"]


def test_a_one_way_call_expires_while_a_stopped_daemon_has_yet_to_welcome_its_caller():
    ils = Ils()
    ils.near.kill()
    ils.world.run_for(0.1)
    ils.near.start()
    ils.world.run_until(lambda: ils.caller.core.connection.has_socket, within_s=1, step_s=0.001)
    ils.near.frozen = True
    ils.caller.core.calls.invoke_oneway("ILS", "m", ["old"], 1)
    ils.world.run_for(2)
    ils.near.thaw()
    ils.world.run_for(1)
    ils.caller.core.calls.invoke_oneway("ILS", "m", ["recent"], 1)
    ils.caller.write()
    ils.world.run_for(1)
    assert ils.ran == ["recent"]


def test_a_servant_is_told_when_a_caller_s_host_dies_with_calls_in_flight():
    ils = Ils()
    ils.caller.core.calls.invoke_oneway("ILS", "m", ["first"])
    ils.world.run_for(0.2)
    ils.world.split([ils.far])
    ils.caller.core.calls.invoke_oneway("ILS", "m", ["lost"])
    ils.world.run_for(0.2)
    ils.caller.kill()
    ils.near.kill()
    ils.world.run_for(LEASE_S)
    assert (ils.ran, len(ils.servant.gaps)) == (["first"], 1)


def test_a_one_way_call_expires_even_if_it_is_the_last_repair_from_a_daemon_that_leaves():
    ils = Ils()
    ils.near.frozen = True
    ils.caller.core.calls.invoke_oneway("ILS", "m", ["old"], 1)
    ils.caller.write()
    ils.world.run_for(1.5)
    ils.far.frozen = True  # So that it reads the call and the last heartbeat in one step.
    ils.near.thaw()
    ils.near.stop()
    ils.world.run_until(lambda: ils.near.core is None, within_s=3)
    ils.far.thaw()
    ils.world.run_for(1)
    assert ils.ran == []
    assert ils.servant.gaps
