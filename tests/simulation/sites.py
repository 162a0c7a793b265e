"""Random days on several sites, on which routers and their links break too."""

from contextlib import contextmanager

from tests.simulation.batches import BatchDay
from tests.simulation.hosts import HostNode
from tests.simulation.routers import Cable, RouterProgram, are_joined
from tests.simulation.scenario import Scenario, matches
from tests.simulation.workflow import Workflow

# The hosts of each site, and the cables between routers, by site and host.
LAYOUTS = {
    "single": ({"A": 2, "B": 2}, ["A0 B0"]),
    "pair": ({"A": 3, "B": 2}, ["A0 B0", "A0 B1", "A1 B0", "A1 B1"]),
    "chain": ({"A": 1, "B": 1, "C": 2}, ["A0 B0", "C0 B0"]),
    "ring": ({"A": 2, "B": 1, "C": 1}, ["A0 B0", "B0 C0", "C0 A1"]),
}


def build(world, layout, settings=None, first_number=None, **cable_options):
    """Returns the hosts and the routers by name, and the cables."""
    sizes, joints = LAYOUTS[layout] if isinstance(layout, str) else layout
    hosts, routers, cables = {}, {}, []
    for site, size in sizes.items():
        for number in range(size):
            hosts[f"{site}{number}"] = HostNode(world, settings, first_number, site)
    for names in map(str.split, joints):
        routers |= {name: RouterProgram(hosts[name]) for name in names if name not in routers}
        cables.append(Cable(*(routers[name] for name in names), **cable_options))
    return hosts, routers, cables


class OnSites:
    def _make_hosts(self, settings, first_number):
        self.layout = self.rng.choice(list(LAYOUTS))
        self.delay_s = self.rng.choice([0.001, 0.04])
        hosts, routers, self.cables = build(
            self.world, self.layout, settings, first_number, delay_s=self.delay_s
        )
        self.routers = list(routers.values())
        with self._calm():
            self.world.run_until(lambda: are_joined(hosts.values()), 5)
        return list(hosts.values())

    @contextmanager
    def _calm(self):
        faults = self.world.loss, self.world.jitter_s
        self.world.loss = self.world.jitter_s = 0
        yield
        self.world.loss, self.world.jitter_s = faults

    def _break_something(self):
        world, rng = self.world, self.rng
        if self._healed or rng.random() < 0.5:
            super()._break_something()
            return
        router, cable = rng.choice(self.routers), rng.choice(self.cables)
        duration_s = rng.choice([0.01, 0.5, 2, 3.5, 6])
        fault = rng.choice(["cut", "cut", "router", "router's machine", "router hangs"])
        self.faults_struck.add(fault)
        if fault == "cut":
            cable.is_cut = True
            world.after(duration_s, cable.mend)
        elif router.core and fault == "router hangs":
            router.frozen = True
            world.after(duration_s, self._thaw, router)
        elif router.core:
            router.kill(quietly=fault != "router")
            world.after(duration_s, self._restart, router)

    def _heal(self):
        for cable in self.cables:
            cable.mend()
        for router in self.routers:
            self._thaw(router)
            self._restart(router)
        super()._heal()
        self.world.run_until(lambda: are_joined(self.hosts), 20)


class SitesScenario(OnSites, Scenario):
    def _differences(self):
        """Owners of one tag on two sites learn of each other once it is watched, and live."""
        found = super()._differences()
        for tag in {text.split()[0] for text in found if text.endswith("has two owners")}:
            owners = [program for program in self.programs if tag in program.objects]
            sites = {owner.host.site for owner in owners}
            shown = [one.displays.values() for one in self.programs]
            if len(sites) > 1 and not any(matches(one[1], tag) for some in shown for one in some):
                self._open_display(self.rng.choice(owners), tag)
            for owner in owners if len(sites) > 1 else ():
                if owner.objects[tag][2]:
                    self._change(owner, tag)
        return found

    def _transit_s(self):
        return 2 * self.delay_s


class SitesWorkflow(OnSites, Workflow):
    """A listener's name and a group each belong to one site."""

    def home_of(self, name):
        site = {"engine": self.hosts[0].site}.get(name, self.hosts[-1].site)
        return [host for host in self.hosts if host.site == site]

    def transit_s(self):
        return 2 * self.delay_s + super().transit_s()

    def _start_programs(self):
        """A site that is out of reach when a listener first registers owes it nothing yet."""
        with self._calm():
            self.world.run_for(0.5)
            super()._start_programs()

    def _knows_all(self, host):
        return True  # They have all met by now.


class SitesBatchDay(OnSites, BatchDay):
    def _homes(self):
        """A group belongs to one site."""
        return [host for host in self.hosts if host.site == self.hosts[0].site] * 2
