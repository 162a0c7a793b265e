"""Whole hosts with certificates, on virtual time: joining, revoking, and leaving the shared key."""

import pytest

import odsbus
from odsbus.daemons.host.settings import Settings
from odsbus.transports.pgm import auxiliary, packets
from odsbus.transports.pgm.settings import EngineCounters
from odsbus.transports.security.key_exchange import LISTEN_S
from odsbus.transports.security.keys import BusKey
from odsbus.transports.security.sealing import KeyOwner, Sealer
from tests.authorities import SiteAuthority
from tests.simulation.hosts import HostNode, connected, objects_of
from tests.simulation.world import World

LEASE_S = Settings().lease_s
SHARED = [BusKey(bytes(32))]


def add_host(world, authority, keys=(), **terms):
    identity = authority and authority.identity(f"host{len(world.nodes) + 1}", **terms)
    return HostNode(world, keys=keys, identity=identity)


def peers_of(host):
    peers = host.core.engine.members.peers.values()
    return {peer.identity.name for peer in peers if not peer.lease.lapsed}


def joined(world, hosts, within_s=5):
    names = {host.name for host in hosts}
    return world.run_until(
        lambda: all(host.core.ready and peers_of(host) >= names - {host.name} for host in hosts),
        within_s,
    )


def revoke(host, der):
    host.stack.key_exchange.add_list(der, host.clock())
    host.stack.due_at = 0
    host.wake_by(0)


def reload(host, keys, identity):
    host.keys, host.identity = keys, identity
    host.stack.use_keys(list(keys), identity, [], host.clock())
    host.wake_by(0)


class Traffic:
    """Each host counts in an object and in messages, and displays all the others."""

    def __init__(self, world, hosts):
        self.world, self.hosts, self.count, self.is_running = world, hosts, 0, True
        self.events, self.messages = {one: [] for one in hosts}, {one: [] for one in hosts}
        self.clients = {host: connected(host, "program") for host in hosts}
        self.owned = {one: self.clients[one].create(f"OK.{one.name}", {"n": 0}) for one in hosts}
        self.watches = {
            one: self.clients[one].watch(self.events[one].append, "OK.>") for one in hosts
        }
        for host in hosts:
            self.clients[host].subscribe(self.messages[host].append, "n")
        world.run_until(lambda: all(map(self._shows_all, hosts)), within_s=5)
        for events in self.events.values():
            events.clear()
        world.every(0.05, self._tick)

    def _shows_all(self, host):
        shown = objects_of(self.watches[host]).values()
        return [one.stale for one in shown] == [False] * len(self.hosts)

    def _tick(self):
        self.count += self.is_running
        for host in self.hosts if self.is_running else ():
            self.owned[host].set("n", self.count)
            self.clients[host].publish("n", [host.name, self.count])

    def check_undisturbed(self):
        self.is_running = False
        self.world.run_for(2)
        for host in self.hosts:
            assert {type(event) for event in self.events[host]} <= {odsbus.Changed, odsbus.Synced}
            values = [one.value for one in self.messages[host] if isinstance(one, odsbus.Message)]
            for sender in self.hosts:
                got = [number for name, number in values if name == sender.name]
                assert got == list(range(1, self.count + 1))


def all_keys_of(host):
    """A sealer that opens whatever this host ever could, and never forgets a key."""
    sealer = Sealer(SHARED, EngineCounters(), 10, host.world.rng)

    def learn():
        for sender in host.stack.key_exchange.peer_keys.senders.values():
            owner = KeyOwner(
                sender.credential.signed.incarnation, sender.credential.certificate.name
            )
            for held in sender.keys:
                sealer.add_sender_key(held.key, owner)

    learn()
    host.world.every(0.01, learn)
    return sealer


def tap(world, receiver):
    """What is sent to it from now on."""
    heard = []
    world.drops = lambda _, to, datagram: to is receiver and heard.append(datagram)
    return heard


@pytest.mark.parametrize("seed", range(5))
def test_hosts_join_quickly_and_only_with_a_certificate_of_the_bus(seed):
    world, site, other = World(seed), SiteAuthority(1), SiteAuthority(2)
    hosts = [add_host(world, site) for _ in range(3)]
    # The first even trusts the bus's authority.
    outsiders = [add_host(world, other, also_trusted=[site]), add_host(world, None, SHARED)]
    outsiders.append(add_host(world, None))
    world.run_for(2 * LISTEN_S)  # By so much the daemon prolongs its discovery.
    assert [len(peers_of(host)) for host in hosts] == [2, 2, 2]
    world.run_for(2 * LEASE_S)
    assert [len(peers_of(host)) for host in hosts + outsiders] == [2, 2, 2, 0, 0, 0]
    assert outsiders[0].stack.key_exchange.peer_keys.senders == {}


def test_a_host_cannot_join_under_a_name_that_is_not_its_certificates():
    world, site = World(0), SiteAuthority()
    honest, liar = add_host(world, site), HostNode(world, identity=site.identity("kiosk"))
    world.run_for(2 * LEASE_S)
    assert honest.stack.key_exchange.peer_keys.senders
    assert peers_of(honest) == set() and honest.core.engine.members.unjoined_hosts == {}
    assert liar.name != "kiosk" and honest.core.engine.counters.dropped_forged > 0


@pytest.mark.parametrize("seed", range(6))
def test_a_revoked_host_that_keeps_all_it_knew_can_neither_read_nor_write(seed):
    world, site = World(seed, lans=1 + seed % 2), SiteAuthority()
    *hosts, stolen = everyone = [add_host(world, site) for _ in range(4)]
    joined(world, everyone)
    thief, known = connected(stolen, "thief"), all_keys_of(stolen)
    stolen.stack.key_exchange._handle_list = lambda *_: None  # It behaves as if nothing happened.
    traffic, got = Traffic(world, hosts), []
    traffic.clients[hosts[1]].subscribe(got.append, "forged")
    world.every(0.1, lambda: thief.publish("forged", world.now))
    world.loss, world.jitter_s = [0, 0.05, 0.15][seed % 3], 0.002
    world.run_for(1)
    heard = tap(world, stolen)
    world.run_for(0.2)
    assert known.open(heard, 7500)
    old_key, revoked_at = hosts[0].stack.key_exchange.own_keys.in_use, world.now

    revoke(hosts[0], site.revocation_list(stolen.name))
    world.run_for(LEASE_S)
    heard.clear()
    world.run_for(LEASE_S)
    assert len(heard) > 100 and known.open(heard, 7500) == []
    sent_at = [one.value for one in got if isinstance(one, odsbus.Message)]
    assert sent_at and max(sent_at) < revoked_at + LEASE_S / 3
    # It also knows the old keys of the others.
    for host in hosts:
        assert not host.stack.sealer.has_key(old_key.id)
        assert peers_of(host) == {one.name for one in hosts} - {host.name}
    traffic.check_undisturbed()


@pytest.mark.parametrize("seed", range(5))
def test_a_host_that_was_down_gives_the_revoked_one_no_key(seed):
    world, site = World(seed), SiteAuthority()
    running, returning, stolen = everyone = [add_host(world, site) for _ in range(3)]
    joined(world, everyone)
    returning.kill()
    stolen.stack.key_exchange._handle_list = lambda *_: None
    revoke(running, site.revocation_list(stolen.name))
    world.run_for(2 * LEASE_S)
    world.loss = 0.1
    returning.start()
    joined(world, [running, returning])
    assert returning.stack.key_exchange.revocations.count == 1
    theirs = stolen.stack.key_exchange.senders_by_incarnation()
    assert returning.core.engine.identity.incarnation not in theirs


def test_the_sides_of_a_partition_merge_their_revocations():
    world, site = World(0), SiteAuthority()
    left, left_stolen, right, right_stolen = everyone = [add_host(world, site) for _ in range(4)]
    joined(world, everyone)
    world.split([left, right_stolen])
    revoke(left, site.revocation_list(left_stolen.name))
    revoke(right, site.revocation_list(right_stolen.name))
    world.run_for(2 * LEASE_S)
    world.heal()
    world.run_for(2 * LEASE_S)
    assert (peers_of(left), peers_of(right)) == ({right.name}, {left.name})
    assert left_stolen.stack.key_exchange.is_revoked


@pytest.mark.parametrize("seed", range(4))
def test_a_running_bus_moves_from_the_shared_key_unnoticed(seed):
    world, site = World(seed, loss=0.05 * (seed % 2)), SiteAuthority()
    *hosts, left_behind = everyone = [add_host(world, None, SHARED) for _ in range(4)]
    joined(world, everyone)
    traffic = Traffic(world, hosts)
    for host in hosts:
        reload(host, SHARED, site.identity(host.name))
        world.run_for(world.rng.choice([0.05, 4]))
    world.run_for(LEASE_S)
    assert len(peers_of(left_behind)) == 3
    for host in hosts:
        reload(host, [], host.identity)
        world.run_for(world.rng.choice([0.05, 4]))
    world.run_for(2 * LEASE_S)
    assert peers_of(left_behind) == set()
    traffic.check_undisturbed()


def test_a_wrong_certificate_during_the_move_cuts_nobody_off():
    world = World(0)
    hosts = [add_host(world, None, SHARED) for _ in range(2)]
    joined(world, hosts)
    traffic, site = Traffic(world, hosts), SiteAuthority(1)
    reload(hosts[0], SHARED, site.identity("host1"))
    reload(hosts[1], SHARED, SiteAuthority(2).identity("host2", also_trusted=[site]))
    world.run_for(3 * LEASE_S)
    traffic.check_undisturbed()


def test_certificates_and_then_the_authority_are_renewed_unnoticed():
    world, old, new = World(0, loss=0.05), SiteAuthority(1), SiteAuthority(2)
    hosts = [add_host(world, old) for _ in range(3)]
    joined(world, hosts)
    traffic, first_serials = Traffic(world, hosts), list(old.serials.values())
    for authority, also_trusted in ((old, [new]), (new, [old]), (new, [])):
        for host in hosts:
            reload(host, [], authority.identity(host.name, also_trusted=also_trusted))
            world.run_for(2)
        if authority is old:
            revoke(hosts[0], old.revocation_list(*first_serials))
    world.run_for(LEASE_S)
    traffic.check_undisturbed()


def test_keys_are_replaced_in_time_unnoticed(monkeypatch):
    monkeypatch.setattr("odsbus.transports.security.key_exchange._KEY_LIFETIME_S", 2)
    world, site = World(0, loss=0.05), SiteAuthority()
    hosts = [add_host(world, site) for _ in range(2)]
    joined(world, hosts)
    traffic, first = Traffic(world, hosts), hosts[0].stack.key_exchange.own_keys.in_use
    world.run_for(12)
    assert not hosts[1].stack.sealer.has_key(first.id)
    traffic.check_undisturbed()


def test_recorded_exchanges_admit_nobody_and_keep_nobody_out():
    then, site, settings = World(1), SiteAuthority(), Settings(max_hosts=3)
    old = [add_host(then, site) for _ in range(3)]
    recording = tap(then, old[0])
    for _ in range(5):
        then.run_for(0.3)
        for host in old[1:]:
            host.kill()
            host.start()
    exchanges = [
        one
        for one in recording
        if auxiliary.has_option(packets.read_packet(one), auxiliary.KEY_EXCHANGE)
    ]
    world = World(0)
    fresh = HostNode(world, settings, identity=old[0].identity)
    world.every(0.5, lambda: list(map(fresh.receive, recording)))
    world.run_for(LEASE_S)
    assert len(exchanges) > 100 and fresh.stack.key_exchange.peer_keys.senders == {}
    joined(world, [fresh, add_host(world, site)], within_s=1)


@pytest.mark.slow
def test_twenty_hosts_start_together_and_change_their_keys_with_little_traffic():
    world, site = World(0), SiteAuthority()
    *hosts, stolen = everyone = [add_host(world, site) for _ in range(20)]
    assert joined(world, everyone) < 0.5
    world.run_for(LEASE_S)
    heard = tap(world, stolen)
    revoke(hosts[0], site.revocation_list(stolen.name))
    world.run_for(2 * LEASE_S)
    assert all(len(peers_of(host)) == 18 for host in hosts)
    assert len(heard) < 150 * len(hosts)
