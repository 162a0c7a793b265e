"""A small bus on which things break at random, and then heal."""

from dataclasses import replace

from odsbus.daemons.host.settings import Settings
from tests.simulation.hosts import HostNode
from tests.simulation.world import World

LEASE_S = Settings().lease_s


class Day:
    """A subclass fills `programs`, and says in `_kill_program` what a program's death means."""

    kinds_of_fault = (
        "program",
        "hang",
        "daemon",
        "stop",
        "freeze",
        "machine",
        "net",
        "net",
        "slow",
    )

    def __init__(self, seed, faults, loss):
        self.world = world = World(seed, lans=2 if seed % 5 == 4 else 1)
        self.rng = rng = world.rng
        self.faults = faults
        self.faults_struck = set()
        self.lost_state_at = {}  # By host: when its daemon last ended.
        self.stopped_cleanly = set()
        self._healed = False
        if faults:
            world.loss = rng.choice([0, 0.02, 0.1]) if loss is None else loss
            world.duplication = rng.choice([0, 0.05])
            world.jitter_s = rng.choice([0, 0.002, 0.03])
        settings = Settings(repair_window_bytes=rng.choice([2000, 1 << 27]) if faults else 1 << 27)
        if faults and rng.random() < 0.3:
            # With a window this small, a message that is quick to simulate fills a slow link.
            settings = replace(settings, window_packets=16, floor_packets_per_s=10)
        first_number = rng.choice([None, 2**32 - 5])
        self.hosts = self._make_hosts(settings, first_number)
        self.programs = []
        if world.lans == 2:
            world.second_lan_lag_s = rng.choice([0, 0.0003, 0.005])
            world.every(0.7, self._break_one_lan)

    def _break_one_lan(self):
        """Even on a day without faults, since it must go unnoticed."""
        rng = self.rng
        failed, share = rng.randrange(2), rng.choice([0.3, 1, 1])
        senders, receivers = (rng.choice([self.hosts, [rng.choice(self.hosts)]]) for _ in range(2))
        if not self._healed:
            self.world.lan_drops = lambda sender, receiver, lan, _: (
                lan == failed
                and sender in senders
                and receiver in receivers
                and rng.random() < share
            )

    def _make_hosts(self, settings, first_number):
        count = self.rng.randint(2, 4)
        return [HostNode(self.world, settings, first_number) for _ in range(count)]

    def _break_something(self):
        world, rng = self.world, self.rng
        if self._healed:
            return
        host, program = rng.choice(self.hosts), rng.choice(self.programs)
        duration_s = rng.choice([0.01, 0.5, 2, 3.5, 6])
        fault = rng.choice(self.kinds_of_fault)
        self.faults_struck.add(fault)
        if rng.random() < 0.25:  # The worst time for another is just before this one is noticed.
            world.after(rng.uniform(0.7, 1) * LEASE_S, self._break_something)
        if fault == "program":
            self._kill_program(program)
        elif fault == "hang" and not program.frozen:
            program.frozen = True
            world.after(duration_s, self._thaw, program)
        elif fault == "net":
            side = rng.sample(self.hosts, rng.randint(1, len(self.hosts) - 1))
            world.split(side, one_way=rng.random() < 0.3)
            world.after(duration_s, world.blocked.clear)
        elif fault == "slow":
            program.host.link_bytes_per_s = 50_000
            world.after(2 * duration_s, setattr, program.host, "link_bytes_per_s", None)
            if not program.frozen:
                program.publish("bulk", bytes(rng.choice([30_000, 300_000])))
        elif host.core is None or host.frozen:
            pass
        elif fault == "freeze":
            host.frozen = True
            world.after(duration_s, self._thaw, host)
        elif fault == "stop":
            host.stop()
            self.stopped_cleanly.add(host)
            self.lost_state_at[host] = world.now + 2.1
            world.after(2.1 + duration_s, self._restart, host)
        elif fault in ("daemon", "machine"):
            host.kill()
            self.lost_state_at[host] = world.now
            world.after(duration_s, self._restart, host)
            for victim in [one for one in self.programs if one.host is host and fault == "machine"]:
                self._kill_program(victim)

    def _thaw(self, thing):
        if thing.frozen:
            thing.thaw()

    def _restart(self, host):
        if host.core is None:
            host.start()

    def _heal(self):
        self._healed = True
        self.world.heal()
        for thing in [*self.hosts, *self.programs]:
            self._thaw(thing)
        self.world.run_until(lambda: all(self._is_running(host) for host in self.hosts), 3)

    def _is_running(self, host):
        self._restart(host)
        return host.core.from_clients.granting

    def _check_settled(self, within_s):
        deadline = self.world.now + within_s
        while (differences := self._differences()) and self.world.now < deadline:
            self.world.run_for(0.1)
        assert not differences, "\n".join(differences)
