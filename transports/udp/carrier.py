"""Carries the engine's datagrams over UDP on one interface: multicast, or IPv4 broadcast."""

import contextlib
import ctypes
import ipaddress
import os
import socket
import struct
from typing import NamedTuple, Protocol

from odsbus.transports.carrier import window_for
from odsbus.transports.pgm.control_packets import NetworkPath
from odsbus.transports.udp.batched_socket import BatchedSocket
from odsbus.transports.udp.interfaces import Interface

# Linux's, which the socket module lacks.
_UDP_GRO = 104
_IP_MTU_DISCOVER, _IP_PMTUDISC_DONT = 10, 0
_IP_MULTICAST_ALL, _IPV6_MTU = 49, 24
_SO_ATTACH_FILTER = 26

_BROADCAST = "255.255.255.255"
_IP_AND_UDP_BYTES = {4: 28, 6: 48}
_LARGEST_MTU, _SAFE_MTU = 9000, 1280
_HOPS = 16


class Group(NamedTuple):
    """The multicast or broadcast address, and the port, that a bus uses."""

    address: str
    port: int

    @property
    def version(self) -> int:
        """The IP version, 4 or 6."""
        return 6 if ":" in self.address else 4

    @property
    def mode(self) -> str:
        return "broadcast" if self.address == _BROADCAST else "multicast"

    def __str__(self) -> str:
        if self.mode == "broadcast":
            return f"broadcast:{self.port}"
        host = f"[{self.address}]" if self.version == 6 else self.address
        return f"{host}:{self.port}"


class _Sizes(Protocol):
    """The settings that size a carrier's buffers."""

    @property
    def socket_buffer_bytes(self) -> int: ...
    @property
    def window_packets(self) -> int: ...


def parse_group(text: str) -> Group:
    host, _, port = text.rpartition(":")
    with contextlib.suppress(ValueError):
        if 0 < int(port) < 65536:
            if host == "broadcast":
                return Group(_BROADCAST, int(port))
            bracketed = host.startswith("[") and host.endswith("]") and "%" not in host
            ip = ipaddress.IPv6Address(host[1:-1]) if bracketed else ipaddress.IPv4Address(host)
            if ip.is_multicast:
                return Group(str(ip), int(port))
    raise ValueError(
        f"bad group {text!r}: give a multicast address and port, as 239.255.79.68:7500 or "
        "[ff15::4f44]:7500, or broadcast:7500, or nats://HOST:4222/NAME"
    )


def unattached_path(group: Group | None) -> NetworkPath:
    """For an engine whose interface is not up yet. Its packets fit any network that it may join."""
    if group is None:
        return NetworkPath(bytes(4), bytes(4), 0, _LARGEST_MTU - _IP_AND_UDP_BYTES[4], 64)
    packed = _packed(group.address)
    packet_bytes = _SAFE_MTU - _IP_AND_UDP_BYTES[group.version]
    return NetworkPath(bytes(len(packed)), packed, group.port, packet_bytes, 64)


def _packed(address: str) -> bytes:
    return ipaddress.ip_address(address).packed


class UdpCarrier(BatchedSocket):
    """A `Carrier` over UDP. The interface's address must be of the group's IP version."""

    def __init__(self, interface: Interface, group: Group, sizes: _Sizes) -> None:
        assert interface.address
        self.buffer_warning: str | None = None
        self.mtu = interface.mtu
        self._destination: tuple[str, int] = (group.address, group.port)
        # A level, the options that leave and join the group, and their argument.
        self._membership: tuple[int, int, int, bytes] | None = None
        address, packed = _packed(interface.address), _packed(group.address)
        with contextlib.ExitStack() as undo:
            family = socket.AF_INET6 if group.version == 6 else socket.AF_INET
            kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
            self._out = undo.enter_context(socket.socket(family, kind))
            self._in = undo.enter_context(socket.socket(family, kind))
            if group.version == 6:
                self._use_ipv6_multicast(interface, packed)
            elif group.mode == "broadcast":
                self._use_broadcast(interface)
            else:
                self._use_ipv4_multicast(interface, packed, address)
            self._open_sending(interface, sizes.socket_buffer_bytes)
            self.buffer_bytes = self._open_receiving(address, sizes.socket_buffer_bytes)
            undo.pop_all()
        super().__init__(self._in.fileno(), self._out.fileno())
        packet_bytes = min(self.mtu, _LARGEST_MTU) - _IP_AND_UDP_BYTES[group.version]
        window = window_for(packet_bytes, sizes.window_packets, self.buffer_bytes)
        self.path = NetworkPath(address, packed, group.port, packet_bytes, window)

    def fileno(self) -> int:
        return self._in.fileno()

    def close(self) -> None:
        self.forget_sockets()
        self._in.close()
        self._out.close()

    def rejoin(self) -> None:
        if self._membership:
            level, leave, join, request = self._membership
            for option in (leave, join):
                with contextlib.suppress(OSError):
                    self._in.setsockopt(level, option, request)

    def _use_ipv4_multicast(self, interface: Interface, group: bytes, address: bytes) -> None:
        level, where = socket.IPPROTO_IP, address + struct.pack("i", interface.index)
        self._out.setsockopt(level, socket.IP_MULTICAST_IF, bytes(4) + where)
        self._out.setsockopt(level, socket.IP_MULTICAST_TTL, 0 if interface.loopback else _HOPS)
        self._in.setsockopt(level, _IP_MULTICAST_ALL, 0)
        self._membership = level, socket.IP_DROP_MEMBERSHIP, socket.IP_ADD_MEMBERSHIP, group + where

    def _use_ipv6_multicast(self, interface: Interface, group: bytes) -> None:
        level, request = socket.IPPROTO_IPV6, group + struct.pack("i", interface.index)
        _bind_to_device(interface, self._in, self._out)
        self._out.setsockopt(level, socket.IPV6_MULTICAST_HOPS, 0 if interface.loopback else _HOPS)
        self._membership = level, socket.IPV6_LEAVE_GROUP, socket.IPV6_JOIN_GROUP, request
        # A router may have announced a smaller MTU than the link's. Connecting sends nothing.
        with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as probe:
            _bind_to_device(interface, probe)
            probe.connect(self._destination)
            self.mtu = min(self.mtu, probe.getsockopt(level, _IPV6_MTU))

    def _use_broadcast(self, interface: Interface) -> None:
        _bind_to_device(interface, self._in, self._out)
        self._out.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)

    def _open_sending(self, interface: Interface, buffer_bytes: int) -> None:
        out = self._out
        # Packets fit the MTU. Only if that shrinks must older ones be cut up to be repaired.
        if out.family == socket.AF_INET:
            out.setsockopt(socket.IPPROTO_IP, _IP_MTU_DISCOVER, _IP_PMTUDISC_DONT)
        out.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, max(buffer_bytes, 1024 * 1024))
        out.bind((interface.address, 0))
        out.connect(self._destination)  # Or the kernel would look up the route for each packet.

    def _open_receiving(self, own_address: bytes, wanted_bytes: int) -> int:
        """Returns the size of buffer that the kernel gave."""
        receiver = self._in
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with contextlib.suppress(OSError):
            receiver.setsockopt(socket.IPPROTO_UDP, _UDP_GRO, 1)
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, wanted_bytes)
        given_bytes = receiver.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // 2
        if given_bytes < wanted_bytes:
            self.buffer_warning = (
                f"the receive buffer is {given_bytes} bytes, not {wanted_bytes}, which slows "
                f"bursts: run `sysctl -w net.core.rmem_max={wanted_bytes}`"
            )
        self._drop_own_packets(own_address)
        # Bound to the group, it gets no unicast from any interface.
        receiver.bind(self._destination)
        if self._membership:
            level, _, join, request = self._membership
            receiver.setsockopt(level, join, request)
        return given_bytes

    def _drop_own_packets(self, own_address: bytes) -> None:
        """Our packets loop back for other daemons here. A BPF filter avoids waking for them."""
        source = (-0x100000 & 0xFFFFFFFF) + (12 if len(own_address) == 4 else 8)  # In IP's header.
        loads = [((0x28, 0, 0, 0), self._out.getsockname()[1])]  # The UDP source port.
        for start in range(0, len(own_address), 4):
            word = int.from_bytes(own_address[start : start + 4])
            loads.append(((0x20, 0, 0, source + start), word))
        program = []
        for done, (load, ours) in enumerate(loads, 1):
            program += [load, (0x15, 0, 2 * (len(loads) - done) + 1, ours)]  # Not ours: accept.
        program += [(0x06, 0, 0, 0), (0x06, 0, 0, 0xFFFFFFFF)]  # Drop; accept.
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
        with contextlib.suppress(OSError):
            pointer = struct.pack("HP", len(program), ctypes.addressof(code))
            self._in.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, pointer)


def _bind_to_device(interface: Interface, *sockets: socket.socket) -> None:
    """Neither a broadcast address nor an IPv6 membership keeps other interfaces' packets out."""
    for one in sockets:
        one.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, os.fsencode(interface.name))
