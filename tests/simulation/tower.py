"""The smallest bus that can be wrong: one owner and one display."""

import odsbus
from tests.simulation.hosts import connected, ready_hosts
from tests.simulation.world import World


class Tower:
    """An owner of FDS.1 on one host, and a synced display on another."""

    def __init__(self, hosts=2, settings=None, **owner_options):
        self.world = World(0)
        self.hosts = ready_hosts(self.world, hosts, settings)
        self.owner = connected(self.hosts[0], "fdps", **owner_options)
        self.flight = self.owner.create("FDS.1", {"CTD": 1})
        self.events = []
        self.display = connected(self.hosts[-1], "display")
        self.watch = self.display.watch(self.events.append)
        self.expect(odsbus.Created("FDS.1", {"CTD": 1}), odsbus.Synced([]))

    def expect(self, *events, within_s=1):
        self.world.run_until(lambda: len(self.events) >= len(events), within_s, step_s=0.001)
        assert self.events == list(events)
        self.events.clear()

    def expect_nothing(self, for_s):
        self.world.run_for(for_s)
        assert self.events == []

    def set(self, value):
        self.flight.set("CTD", value)
        self.owner.write()
