"""Chooses the network that the options name. The network's `attach` puts the daemon on it."""

from collections.abc import Sequence
from pathlib import Path

from odsbus.daemons.host.io.nats_attachment import NatsNetwork
from odsbus.daemons.host.io.udp_attachment import UdpNetwork
from odsbus.transports.nats.cluster import names_a_cluster, parse_cluster
from odsbus.transports.udp import interfaces
from odsbus.transports.udp.carrier import parse_group

Network = UdpNetwork | NatsNetwork


def choose_network(wanted: Sequence[str], group: str, folder: Path = Path()) -> Network | None:
    """`wanted` has the interfaces. Raises ValueError for what names no network.

    Relative names of files start at `folder`."""
    if group == "none":
        if wanted:
            raise ValueError("--interface needs a group, and --group is 'none'")
        return None
    if names_a_cluster(group):
        if wanted:
            raise ValueError("--interface has no use with NATS: the route to each server decides")
        return NatsNetwork(parse_cluster(group, folder))
    parsed = parse_group(group)
    if len(wanted) > 2:
        raise ValueError("a daemon takes one --interface, or two for two LANs")
    # With two LANs, a card that is dead at boot must not take the host off the other LAN too.
    found = tuple(interfaces.find_or_await(one, parsed.version) for one in wanted)
    if not any(one.index for one in found):
        found = (interfaces.find(next(iter(wanted), None), parsed.version),)
    if len(found) == 2 and (found[0].name == found[1].name or any(one.loopback for one in found)):
        raise ValueError(
            f"{wanted[0]!r} and {wanted[1]!r} are not two LANs: give two different interfaces, "
            "other than loopback"
        )
    if parsed.version == 6 and found[0].loopback:
        raise ValueError(
            "loopback carries no IPv6 multicast: give an --interface, or an IPv4 group for a bus "
            "that stays on this machine"
        )
    return UdpNetwork(found, parsed)
