"""The tower's flight data processor and its standby, on three hosts."""

import contextlib
import sys

import pytest

import odsbus
from tests.processes import wait_until
from tests.web.test_tower import TOWER

LASTING = ("callsign", "stand", "slot", "deicing")


@pytest.mark.slow
def test_killing_the_active_processor_or_its_host_loses_no_flight(site):
    server, spare, displays = site.hosts("server", "spare", "displays", lease_s=2)
    fra = displays.connect("taxi").domain("FRA")
    watch = fra.watch("FDS.*", callback=lambda _: None)

    def start(host, *arguments):
        process = host.spawn([sys.executable, TOWER / "fdps.py", *arguments])
        assert process.line() == "ready"
        return process

    def flights_of(owner):
        """Waits until all are live and that processor's. It plans eight flights at first."""

        def read():
            states = dict(watch.objects.items())
            standings = {(one.owner, one.stale) for one in states.values()}
            return len(states) >= 8 and standings == {(owner, False)} and states

        return {
            tag: [state.attributes[name] for name in LASTING]
            for tag, state in wait_until(read).items()
        }

    def ask_for_deicing(tag):
        with contextlib.suppress(odsbus.NoServant, odsbus.Timeout):  # As in a takeover.
            fra.edit(tag, {"deicing": "requested"})
        return watch.objects[tag].attributes["deicing"]

    def refusal_of(tag, changes):
        with pytest.raises((odsbus.RemoteError, odsbus.NoServant, odsbus.Timeout)) as failure:
            fra.edit(tag, changes)
        return getattr(failure.value, "message", None)

    active = start(server)
    start(spare, "standby")
    flights_of("fdps")
    by_controller = {tag: one.attributes["controller"] for tag, one in watch.objects.items()}
    first, second = (tag for tag, controller in by_controller.items() if controller == "taxi")
    wait_until(lambda: ask_for_deicing(first))
    before = flights_of("fdps")
    active.kill()
    assert before.items() <= flights_of("fdps-standby").items()

    # The standby makes the same checks.
    others = next(tag for tag, controller in by_controller.items() if controller == "runway")
    assert wait_until(lambda: refusal_of(others, {"handover": "pending"})).endswith("your control")
    assert wait_until(lambda: refusal_of(first, {"stand": "A1"})) == "taxi may not change that"
    wait_until(lambda: ask_for_deicing(second))
    before = flights_of("fdps-standby")
    active = start(server)
    assert before.items() <= flights_of("fdps").items()
    server.kill()
    active.kill()
    assert before.items() <= flights_of("fdps-standby").items()
