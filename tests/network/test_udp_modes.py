"""Real daemons in namespaces, on UDP broadcast and on IPv6 multicast."""

import os
import sys

import pytest

import odsbus
from odsbus.transports.udp.carrier import parse_group
from tests.network.test_faults import advisory, flight_and_watch
from tests.processes import PATIENCE_S, Daemon, read_until, wait_until

BROADCAST, IPV6 = "broadcast:7500", "[ff15::4f44]:7500"
HEARS_ITSELF = """
import select, sys
from odsbus.daemons.host.settings import Settings
from odsbus.transports.udp import interfaces, carrier
group = carrier.parse_group(sys.argv[1])
interface = interfaces.find("eth0", group.version)
one, other = (carrier.UdpCarrier(interface, group, Settings()) for _ in range(2))
one.send([b"own"])
other.send([b"other"])
select.select([one], [], [], 10)
print(one.receive())
"""


def new_node(lan, group, mtu=1500):
    node = lan.node(mtu)
    if group.startswith("["):
        node.use_ipv6_only()
    return node


def daemon_on(site, node, name, group, **limits):
    daemon = Daemon.on_node(site, name, node, limits)
    daemon._options += ["--group", group]
    return daemon


@pytest.mark.parametrize(
    ("group", "carrier", "packet_bytes"),
    [
        (BROADCAST, "broadcast", 1252),
        (IPV6, "multicast", 1232),
        ("[ff02::4f44]:7500", "multicast", 1232),
    ],
)
def test_state_and_large_values_cross_a_lossy_network_without_ip_fragments(
    site, lan, group, carrier, packet_bytes
):
    site.use_key()
    near, far = (daemon_on(site, new_node(lan, group, 1280), name, group) for name in "ab")
    for host in (near, far):
        host.node.lose(5)
    site.start(near, far)
    flight, watch = flight_and_watch(near, far)
    messages, bus, picture = far.connect().subscribe("radar"), near.connect(), os.urandom(1 << 20)
    sent = [*range(2000), picture]
    for value in sent:
        bus.publish("radar", value)
    flight.set("n", 2)
    assert [messages.get(PATIENCE_S).value for _ in sent] == sent
    assert watch.get(PATIENCE_S) == odsbus.Changed("F", {"n": 2})
    assert far.node.dropped() > 10
    assert near.node.ip_counter("FragCreates") == far.node.ip_counter("ReasmReqds") == 0
    status = near.status()
    assert status["counters"]["repairs_sent"] > 10
    assert (status["group"], status["address"]) == (group, near.node.address6 or near.node.address)
    assert (status["carrier"], status["mtu"]) == (carrier, 1280)
    assert status["packet_bytes"] == packet_bytes
    assert 0 < status["receive_buffer_bytes"] <= 4 << 20


@pytest.mark.parametrize("group", ["239.255.79.68:7500", BROADCAST, IPV6])
def test_a_carrier_hears_its_neighbour_on_the_machine_but_not_itself(lan, group):
    assert new_node(lan, group).run(sys.executable, "-c", HEARS_ITSELF, group) == "[b'other']\n"


def test_broadcast_without_an_interface_neither_leaves_the_machine_nor_enters_it(site, lan):
    site.use_key()
    nodes = [lan.node(), lan.node()]
    nodes[1].run("ip", "route", "add", "default", "dev", "eth0")
    outside = [daemon_on(site, node, f"out{n}", BROADCAST) for n, node in enumerate(nodes)]
    options = ["--group", BROADCAST, *site.key_options]
    site.start(*outside)
    inside = site.start(*(Daemon(site, name, options, nodes[1].prefix) for name in "xy"))
    assert "local only, group broadcast:7500" in inside[0].ready_line
    pairs = [flight_and_watch(near, far) for near, far in (inside, outside)]

    def unjoined():  # A host's first packets can arrive before it has been joined.
        return [one.status()["counters"]["dropped_unjoined"] for one in (*inside, *outside)]

    before = unjoined()
    for flight, watch in pairs:
        flight.set("n", 2)
        read_until(watch, odsbus.Changed)
    assert unjoined() == before
    assert [len(one.status()["hosts"]) for one in (*inside, *outside)] == [1] * 4


def test_ipv6_follows_its_address_and_a_routers_mtu_and_names_a_wrong_key(site, lan):
    node = new_node(lan, IPV6)
    stray = Daemon(
        site, "stray", ["--interface", "FD79:0::1", "--insecure", "--group", IPV6], node.prefix
    )
    site.use_key()
    near, far = (daemon_on(site, new_node(lan, IPV6), name, IPV6) for name in "ab")
    near.node.run("sh", "-c", "echo 1400 > /proc/sys/net/ipv6/conf/eth0/mtu")
    stray.launch()
    site.start(near, far)
    assert near.status()["packet_bytes"] == 1352
    wait_until(lambda: "stray at fd79::1 has no key" in "".join(near.status()["troubles"]))
    flight, watch = flight_and_watch(near, far)
    advisories = near.connect().subscribe("_ODS.interface.*")
    near.node.run("ip", "addr", "flush", "eth0")
    assert "it has no IPv6 address" in advisory(advisories, "_ODS.interface.down")["text"]
    flight.set("n", 2)
    for address in ("fe80::99", "fd79::99"):
        near.node.run("ip", "addr", "add", f"{address}/64", "dev", "eth0", "nodad")
        assert advisory(advisories, "_ODS.interface.up")["text"].endswith(f"up, as {address}")
    assert read_until(watch, odsbus.Changed | odsbus.Live)[-1].attributes == {"n": 2}


def test_ipv6_needs_an_interface(site):
    process = Daemon(site, "a", ["--group", IPV6]).launch().process
    assert (process.wait(), "give an --interface" in process.stderr) == (2, True)


@pytest.mark.parametrize(
    "text",
    ["broadcast", "broadcast:0", "ff15::1:7500", "[fd00::1]:7500", "[ff02::1%eth0]:7500", "[]:1"],
)
def test_a_bad_group_is_refused_with_the_forms_that_it_may_take(text):
    with pytest.raises(ValueError, match=r"\[ff15::4f44\]:7500, or broadcast:7500, or nats://"):
        parse_group(text)
