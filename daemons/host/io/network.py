"""Chooses the network that the options name. The network's `attach` puts the daemon on it."""

from pathlib import Path

from odsbus.daemons.host.io.nats_attachment import NatsNetwork
from odsbus.daemons.host.io.udp_attachment import UdpNetwork
from odsbus.transports.nats.cluster import names_a_cluster, parse_cluster
from odsbus.transports.udp import interfaces
from odsbus.transports.udp.carrier import parse_group

Network = UdpNetwork | NatsNetwork


def choose_network(interface: str | None, group: str, folder: Path = Path()) -> Network | None:
    """Raises ValueError for what names none. Relative names of files start at `folder`."""
    if group == "none":
        if interface:
            raise ValueError("--interface needs a group, and --group is 'none'")
        return None
    if names_a_cluster(group):
        if interface:
            raise ValueError("--interface has no use with NATS: the route to each server decides")
        return NatsNetwork(parse_cluster(group, folder))
    parsed = parse_group(group)
    found = interfaces.find(interface, parsed.version)
    if parsed.version == 6 and found.loopback:
        raise ValueError(
            "loopback carries no IPv6 multicast: give an --interface, or an IPv4 group for a bus "
            "that stays on this machine"
        )
    return UdpNetwork(found, parsed)
