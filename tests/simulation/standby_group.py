"""A standby group on simulated hosts."""

import odsbus
from tests.simulation.day import LEASE_S
from tests.simulation.hosts import Client, connected, objects_of, ready_hosts
from tests.simulation.world import World


class Member(Client):
    def __init__(self, host, name, weight):
        super().__init__(host, name)
        self.events = []
        self.membership = self.join(self.events.append, "fdps", "*", weight)

    @property
    def active(self):
        return self.membership.active

    @property
    def objects(self):
        return self.events[-1].objects

    def set(self, tag, value):
        self.objects[tag].set("state", value)
        self.write()

    def delete(self, tag):
        self.core.ownership.delete(self.objects[tag])
        self.write()

    @property
    def conflicts(self):
        return [one.conflicts for one in self.events if getattr(one, "conflicts", None)]


class Group:
    """A primary on the first host, a standby on the second, and a display on every host."""

    def __init__(self, hosts=3, settings=None, seed=0):
        self.world = world = World(seed)
        self.hosts = ready_hosts(world, hosts, settings)
        self.primary = Member(self.hosts[0], "primary", 2)
        world.run_until(lambda: self.primary.active, within_s=1)
        self.standby = Member(self.hosts[1], "standby", 1)
        for tag in ("RWY", "LH224"):
            self.primary.objects[tag] = self.primary.create(tag, {"state": "open"})
        self.events = [[] for _ in self.hosts]
        self.displays = [connected(host, "display") for host in self.hosts]
        self.watches = [
            display.watch(events.append)
            for display, events in zip(self.displays, self.events, strict=True)
        ]
        world.run_for(LEASE_S)

    def cut_off(self, *numbers, **options):
        self.world.split([self.hosts[number] for number in numbers], **options)

    def run_with_one_active(self, seconds):
        for _ in range(int(seconds * 100)):
            self.world.run_for(0.01)
            assert not (self.primary.active and self.standby.active)

    def heal(self):
        self.world.heal()
        self.world.run_for(LEASE_S)

    def all_show(self, **states):
        wanted = {tag: odsbus.ObjectState({"state": one}, False) for tag, one in states.items()}
        assert [objects_of(watch) for watch in self.watches] == [wanted] * len(self.hosts)

    def values_shown(self, number, tag):
        events = [one for one in self.events[number] if getattr(one, "tag", None) == tag]
        values = [one.attributes["state"] for one in events if hasattr(one, "attributes")]
        return [one for at, one in enumerate(values) if values[at - 1 : at] != [one]]
