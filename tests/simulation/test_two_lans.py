"""Hosts on two LANs, on virtual time. The random days have two LANs for every fifth seed too."""

import pytest

from odsbus.daemons.host.io.lan_reports import LanReports
from odsbus.transports.lans.duplicates import DuplicateFilter
from odsbus.transports.pgm.events import PeerChange
from odsbus.transports.security.keys import BusKey
from tests.simulation.engines import EngineNode, is_data, joined_nodes
from tests.simulation.hosts import HostNode, ready_hosts
from tests.simulation.world import World


@pytest.mark.parametrize("keys", [[], [BusKey(bytes(32))]], ids=["plain", "sealed"])
@pytest.mark.parametrize("failed", [0, 1])
def test_the_loss_of_either_lan_costs_no_repair_and_no_time(keys, failed):
    world = World(0, lans=2)
    sender, receiver = joined_nodes(world, 2, keys=keys)
    for number in range(400):
        if number % 100 == 50:
            world.lan_drops = lambda _, __, lan, ___: lan == failed
        elif number % 100 == 0:
            world.heal()
        sender.send(bytes([number % 256]) * 3000)
        world.run_for(world.delay_s + 0.0001)
        assert len(receiver.inbox[sender.name]) == number + 1
        world.run_for(0.05)
    counters = receiver.counters
    assert (counters.naks_sent, counters.dropped_duplicate, counters.dropped_replayed) == (0, 0, 0)


def test_a_quick_lan_that_loses_half_does_not_make_a_host_count_as_lossy():
    world = World(0, lans=2)
    world.second_lan_lag_s = 0.0005
    sender, receiver = joined_nodes(world, 2)
    world.run_for(1)
    world.lan_drops = lambda _, __, lan, data: (
        lan == 0 and is_data(data) and world.rng.random() < 0.5
    )
    for _ in range(100):
        sender.send(bytes(20_000))
        world.run_for(0.05)
    assert len(receiver.inbox[sender.name]) == 100
    assert receiver.counters.naks_sent == 0
    assert not sender.saw(PeerChange.LOSSY, receiver)


def test_a_host_with_one_interface_joins_and_is_no_fault():
    world = World(0, lans=2)
    sender = EngineNode(world)
    world.lans = 1
    single = EngineNode(world)
    world.run_for(5)
    sender.send(b"to one")
    single.send(b"from one")
    world.run_for(0.01)
    assert (single.inbox[sender.name], sender.inbox[single.name]) == ([b"to one"], [b"from one"])
    assert sender.stack.supervisor.peers == {}
    assert single.counters.dropped_malformed == 0


def test_the_duplicate_filter_is_bounded_and_passes_a_repeat_on_the_same_lan():
    duplicates = DuplicateFilter()
    assert duplicates.first_copies([b"nak", b"nak"], 0) == [b"nak", b"nak"]
    assert duplicates.first_copies([b"nak", b"other"], 1) == [b"other"]
    for start in range(0, 50_000, 100):
        duplicates.first_copies([b"%d" % number for number in range(start, start + 100)], 0)
    assert duplicates.first_copies([b"0", b"42000", b"49999"], 1) == [b"0"]


class Reported:
    def __init__(self, world, hosts):
        self.world, self.problems = world, {host: [None, None] for host in hosts}
        self._reports = {
            host: LanReports(host.core, host.stack.supervisor, ("e0", "e1")) for host in hosts
        }

    def faults(self):
        """By reporting host: the blamed host, the LAN and the fault."""
        return {
            host.name: {
                (fault["host"], "AB"[lan], fault["fault"])
                for lan, faults in enumerate(reports.review(self.problems[host]))
                for fault in faults
            }
            for host, reports in self._reports.items()
        }

    def everywhere(self, *faults, within_s):
        expected = {host.name: set(faults) for host in self._reports}
        self.world.run_until(lambda: self.faults() == expected, within_s, step_s=0.25)


FAULTS = {
    "silent": (lambda world, data: True, 4.5),
    "small_packets_only": (lambda world, data: len(data) > 1400, 7),
    "lossy": (lambda world, data: data[4] == 0x0C and int(world.now * 2) % 5 == 0, 30),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("directions", ["in", "out", "in and out"])
@pytest.mark.parametrize("failed", [0, 1])
def test_every_host_names_the_host_and_the_lan_until_the_cure(fault, directions, failed):
    world = World(0, lans=2)
    hosts = ready_hosts(world, 3)
    reported, (drops, within_s) = Reported(world, hosts), FAULTS[fault]
    world.run_for(1)
    world.lan_drops = lambda sender, receiver, lan, data: (
        lan == failed
        and any(
            hosts[0] is end and way in directions
            for way, end in [("in", receiver), ("out", sender)]
        )
        and drops(world, data)
    )
    reported.everywhere(("host1", "AB"[failed], fault), within_s=within_s)
    world.heal()
    reported.everywhere(within_s=20 if fault == "lossy" else 4.5)
    assert all(host.core.advisories.counts["lan.restored"] for host in hosts)
    assert not any(host.core.advisories.conditions for host in hosts)


def test_an_interface_that_is_down_is_blamed_on_its_host_even_among_two():
    world = World(0, lans=2)
    hosts = ready_hosts(world, 2)
    reported = Reported(world, hosts)
    reported.problems[hosts[1]][0] = "it is down"
    world.lan_drops = lambda _, __, lan, ___: lan == 0
    reported.everywhere(("host2", "A", "interface"), within_s=2)
    world.run_for(10)
    reported.everywhere(("host2", "A", "interface"), within_s=0)
    reported.problems[hosts[1]][0] = None
    world.heal()
    reported.everywhere(within_s=1)
    for _ in range(20):
        world.run_for(0.25)
        reported.everywhere(within_s=0)


def test_swapped_cables_are_named():
    world = World(0, lans=2)
    hosts = ready_hosts(world, 3)
    receive, multicast_on = hosts[0].receive, world.multicast_on
    hosts[0].receive = lambda data, lan=0: receive(data, 1 - lan)
    world.multicast_on = lambda lan, host, data: multicast_on(lan ^ (host is hosts[0]), host, data)
    faults = [("host1", lan, "miswired") for lan in "AB"]
    Reported(world, hosts).everywhere(*faults, within_s=3)


@pytest.mark.parametrize("seed", range(3))
def test_a_host_that_freezes_dies_or_is_cut_off_is_no_fault_of_a_lan(seed):
    world = World(seed, lans=2, jitter_s=0.002)
    hosts = ready_hosts(world, 3)
    reported, other = Reported(world, hosts), HostNode(world)

    def check():
        assert not any(reported.faults().values())

    world.every(0.25, check)
    for fault, cure in [
        (lambda: setattr(other, "frozen", True), other.thaw),
        (lambda: world.split([other]), world.blocked.clear),
        (other.kill, other.start),
    ] * 2:
        world.run_for(2)
        fault()
        world.run_for(world.rng.choice([1, 2.5, 5]))
        cure()
    assert all(len(host.stack.supervisor.peers) >= 2 for host in hosts)
