"""The network that the options name, and the daemon's attachment to it."""

import pathlib

import trio

from odsbus._clock import boottime
from odsbus.daemons.host.io.event_loop import EventLoop
from odsbus.daemons.host.io.keyring import Keyring
from odsbus.daemons.host.io.nats_attachment import NatsNetwork
from odsbus.daemons.host.io.udp_attachment import UdpNetwork
from odsbus.transports.nats.cluster import names_a_cluster, parse_cluster
from odsbus.transports.pgm.control import NetworkPath
from odsbus.transports.security.keys import BusKey
from odsbus.transports.udp import interfaces
from odsbus.transports.udp.carrier import parse_group, unattached_path

Network = UdpNetwork | NatsNetwork

_KEY_REVIEW_S = 0.5


def choose_network(
    interface: str | None, group: str, folder: pathlib.Path = pathlib.Path()
) -> Network | None:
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


def first_path(network: Network | None) -> NetworkPath:
    return network.first_path if network else unattached_path(None)


class Attachment:
    """Keeps the daemon on its network, of either kind, and reviews its keys.

    `maintain` runs under trio, and the other methods on the event loop's thread.
    """

    def __init__(self, network: Network, event_loop: EventLoop, keyring: Keyring) -> None:
        self._link = network.link(event_loop)
        self._keyring = keyring
        self._event_loop = event_loop

    def start(self) -> None:
        """Call before the event loop runs."""
        self._event_loop.host.network["keys"] = self._event_loop.sealer.fingerprints
        self._link.start()

    async def maintain(self) -> None:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._link.maintain)
            while True:
                await trio.sleep(_KEY_REVIEW_S)
                self._event_loop.call(lambda: self._keyring.review(boottime()))

    def use_keys(self, keys: list[BusKey]) -> None:
        self._keyring.replace(keys)
        self._event_loop.host.network["keys"] = self._event_loop.sealer.fingerprints
