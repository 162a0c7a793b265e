"""Carries the engine's datagrams over UDP multicast on one interface."""

import contextlib
import ctypes
import errno
import ipaddress
import socket
import struct
import sys
from typing import NamedTuple, Protocol

from odsbus.transports.interfaces import Interface
from odsbus.transports.pgm.control import Path

# Linux's, which the socket module lacks.
_UDP_SEGMENT, _UDP_GRO = 103, 104
_IP_MTU_DISCOVER, _IP_PMTUDISC_DONT = 10, 0
_IP_MULTICAST_ALL = 49
_SO_ATTACH_FILTER = 26

_IP_AND_UDP_BYTES = 28
_LARGEST_PACKET_BYTES = 9000 - _IP_AND_UDP_BYTES
_LARGEST_SEND_BYTES = 65000
_MOST_SEGMENTS = 64
_READS_AT_ONCE = 64
_DATAGRAMS_AT_ONCE = 256
_HOPS = 16


class Group(NamedTuple):
    address: str
    port: int

    def __str__(self) -> str:
        return f"{self.address}:{self.port}"


class _Sizes(Protocol):
    @property
    def socket_buffer_bytes(self) -> int: ...
    @property
    def window_packets(self) -> int: ...


def parse_group(text: str) -> Group:
    address, _, port = text.rpartition(":")
    with contextlib.suppress(ValueError):
        if ipaddress.IPv4Address(address).is_multicast and 0 < int(port) < 65536:
            return Group(address, int(port))
    raise ValueError(
        f"bad group {text!r}: give a multicast address and port, as 239.255.79.68:7500"
    )


def unattached_path(group: Group | None) -> Path:
    """For an engine whose interface is not up yet. Its packets fit any network that it may join."""
    if group is None:
        return Path(bytes(4), bytes(4), 0, _LARGEST_PACKET_BYTES, 64)
    return Path(bytes(4), socket.inet_aton(group.address), group.port, 1280 - _IP_AND_UDP_BYTES, 64)


class UdpCarrier:
    """Neither sending nor receiving blocks. A datagram that cannot be sent counts as lost."""

    def __init__(self, interface: Interface, group: Group, sizes: _Sizes) -> None:
        assert interface.address
        self.send_error: str | None = None
        self.buffer_warning: str | None = None
        self._destination = (group.address, group.port)
        self._segmenting = True
        address = socket.inet_aton(interface.address)
        self._membership = socket.inet_aton(group.address) + address
        self._membership += struct.pack("i", interface.index)
        with contextlib.ExitStack() as undo:
            kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
            self._out = undo.enter_context(socket.socket(socket.AF_INET, kind))
            self._in = undo.enter_context(socket.socket(socket.AF_INET, kind))
            self._open_sending(interface, sizes.socket_buffer_bytes)
            buffer_bytes = self._open_receiving(address, sizes.socket_buffer_bytes)
            undo.pop_all()
        packet_bytes = min(interface.mtu - _IP_AND_UDP_BYTES, _LARGEST_PACKET_BYTES)
        # A window counts as packets of 1,500 bytes, and must fit the buffer with its overhead.
        fitting = min(sizes.window_packets * 1472, buffer_bytes) // max(packet_bytes, 1472)
        self.path = Path(address, self._membership[:4], group.port, packet_bytes, max(4, fitting))

    def fileno(self) -> int:
        return self._in.fileno()

    def close(self) -> None:
        self._in.close()
        self._out.close()

    def rejoin(self) -> None:
        for option in (socket.IP_DROP_MEMBERSHIP, socket.IP_ADD_MEMBERSHIP):
            with contextlib.suppress(OSError):
                self._in.setsockopt(socket.IPPROTO_IP, option, self._membership)

    def receive(self) -> list[bytes]:
        datagrams: list[bytes] = []
        for _ in range(_READS_AT_ONCE):
            try:
                data, ancillary, _, _ = self._in.recvmsg(65535, 32)
            except OSError:
                break
            if ancillary:  # The kernel has joined several of this size.
                size = int.from_bytes(ancillary[0][2][:4], sys.byteorder)
                datagrams += [data[start : start + size] for start in range(0, len(data), size)]
            else:
                datagrams.append(data)
            if len(datagrams) >= _DATAGRAMS_AT_ONCE:
                break
        return datagrams

    def send(self, datagrams: list[bytes]) -> None:
        """Datagrams of one size, and a shorter one after them, go in one system call."""
        start = 0
        while start < len(datagrams):
            size, end = len(datagrams[start]), start + 1
            most = min(_MOST_SEGMENTS, _LARGEST_SEND_BYTES // size) if self._segmenting else 1
            limit = min(len(datagrams), start + most)
            while end < limit and len(datagrams[end]) <= size == len(datagrams[end - 1]):
                end += 1
            try:
                if end - start == 1:
                    self._out.sendto(datagrams[start], self._destination)
                else:
                    segments = [(socket.IPPROTO_UDP, _UDP_SEGMENT, struct.pack("H", size))]
                    self._out.sendmsg(datagrams[start:end], segments, 0, self._destination)
                self.send_error = None
            except OSError as error:
                if end - start > 1 and error.errno in (errno.EIO, errno.EINVAL, errno.EMSGSIZE):
                    self._segmenting = False  # The device or the kernel cannot.
                    continue
                if error.errno not in (errno.EAGAIN, errno.ENOBUFS):
                    self.send_error = repr(error.strerror)
            start = end

    def _open_sending(self, interface: Interface, buffer_bytes: int) -> None:
        out = self._out
        out.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, bytes(4) + self._membership[4:])
        out.setsockopt(
            socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 0 if interface.loopback else _HOPS
        )
        # Packets fit the MTU. Only if that shrinks must older ones be cut up to be repaired.
        out.setsockopt(socket.IPPROTO_IP, _IP_MTU_DISCOVER, _IP_PMTUDISC_DONT)
        out.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, max(buffer_bytes, 1024 * 1024))
        out.bind((interface.address, 0))

    def _open_receiving(self, own_address: bytes, wanted_bytes: int) -> int:
        """Returns the size of buffer that the kernel gave."""
        receiver = self._in
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        receiver.setsockopt(socket.IPPROTO_IP, _IP_MULTICAST_ALL, 0)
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
        receiver.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, self._membership)
        return given_bytes

    def _drop_own_packets(self, own_address: bytes) -> None:
        """They loop back for other daemons on this machine. A filter saves waking for them."""
        network_header = -0x100000 & 0xFFFFFFFF
        program = [
            (0x28, 0, 0, 0),  # Load the UDP source port.
            (0x15, 0, 3, self._out.getsockname()[1]),  # Not ours: accept.
            (0x20, 0, 0, network_header + 12),  # Load the source address.
            (0x15, 0, 1, int.from_bytes(own_address)),  # Not ours: accept.
            (0x06, 0, 0, 0),  # Drop.
            (0x06, 0, 0, 0xFFFFFFFF),  # Accept.
        ]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
        with contextlib.suppress(OSError):
            pointer = struct.pack("HP", len(program), ctypes.addressof(code))
            self._in.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, pointer)
