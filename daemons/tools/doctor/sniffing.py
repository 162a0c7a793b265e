"""Listens for heartbeats that the daemon may miss: on other interfaces, or before a firewall."""

import contextlib
import selectors
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from odsbus._errors import DecodeError
from odsbus.daemons.tools.doctor.findings import SniffedHost
from odsbus.daemons.tools.trace.sources import is_pgm
from odsbus.transports.pgm import control_packets, packets
from odsbus.transports.pgm.settings import EngineLimits
from odsbus.transports.udp import interfaces
from odsbus.transports.udp.captured_frames import RAW_IP, datagram_in
from odsbus.transports.udp.carrier import Group, UdpCarrier, parse_group
from odsbus.transports.udp.interfaces import Interface

_ALL_PROTOCOLS = 3
_MAX_INTERFACES = 64
_MAX_HEARD = 1000
_ENOUGH_HEARTBEATS = 3  # With so many on the wire and none at a socket, they count as dropped.
_SHORTEST_S = 0.6  # Every host has sent a heartbeat by then.

_Reader = Callable[[], list[tuple[Group, bytes]]]


def sniff_hosts(status: dict[str, Any], everywhere: bool) -> list[SniffedHost]:
    """Listens for up to a lease. It sends nothing but the kernel's group membership reports."""
    group, own = parse_group(status["group"]), int(status["host_id"], 16)
    joined: set[SniffedHost] = set()
    on_the_wire: Counter[SniffedHost] = Counter()
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as selector:
        for interface in _candidates(
            [one["interface"] for one in status.get("lans", [status])], group, everywhere
        ):
            with contextlib.suppress(OSError):  # Reading the wire takes CAP_NET_RAW.
                carrier = UdpCarrier(interface, group, EngineLimits())
                stack.callback(carrier.close)
                read: _Reader = partial(_read_group, carrier, group)
                selector.register(carrier, selectors.EVENT_READ, (interface.name, read, False))
                wire = stack.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM))
                wire.bind((interface.name, _ALL_PROTOCOLS))
                wire.setblocking(False)
                read = partial(_read_wire, wire)
                selector.register(wire, selectors.EVENT_READ, (interface.name, read, True))
        started = time.monotonic()
        while selector.get_map() and (spent_s := time.monotonic() - started) < status["lease_s"]:
            sure = [n >= _ENOUGH_HEARTBEATS or one in joined for one, n in on_the_wire.items()]
            if spent_s > _SHORTEST_S and (joined or sure) and all(sure):
                break
            for key, _ in selector.select(0.1):
                name, read, is_wire = key.data
                for its_group, data in read():
                    heard = _sender_of(data, name, its_group, own)
                    if heard and len(joined) + len(on_the_wire) < _MAX_HEARD:
                        (on_the_wire if is_wire else joined).update([heard])
    dropped = {one for one, count in on_the_wire.items() if count >= _ENOUGH_HEARTBEATS} - joined
    found = [one._replace(is_dropped=one in dropped) for one in joined | on_the_wire.keys()]
    return sorted(found, key=lambda one: one[:3])


def _candidates(own: list[str], group: Group, everywhere: bool) -> Iterator[Interface]:
    others = [name for _, name in socket.if_nameindex() if name not in own] if everywhere else []
    for name in [*own, *others][:_MAX_INTERFACES]:
        with contextlib.suppress(ValueError):
            interface = interfaces.find(name, group.version)
            if not (interface.problem or interface.loopback):
                yield interface


def _read_group(carrier: UdpCarrier, group: Group) -> list[tuple[Group, bytes]]:
    return [(group, data) for data in carrier.receive()]


def _read_wire(wire: socket.socket) -> list[tuple[Group, bytes]]:
    with contextlib.suppress(OSError):
        frame, (_, _, direction, *_) = wire.recvfrom(65535)
        is_for_many = direction in (socket.PACKET_MULTICAST, socket.PACKET_BROADCAST)
        if is_for_many and (datagram := datagram_in(RAW_IP, frame)) and is_pgm(datagram):
            return [(Group(datagram.destination, datagram.port), datagram.data)]
    return []


def _sender_of(data: bytes, interface: str, group: Group, own: int) -> SniffedHost | None:
    if data[4:5] == bytes([packets.SPM]):
        with contextlib.suppress(DecodeError):
            sender = control_packets.read_heartbeat(packets.read_packet(data)).sender
            seal = packets.remove_seal(data)[1]
            if sender.host not in (0, own):
                key = seal[:4].hex() if seal else None
                return SniffedHost(sender.name, interface, str(group), key, False)
    return None
