"""This machine's network interfaces, and the choice of one. It is never guessed."""

import contextlib
import ctypes
import dataclasses
import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass

_IFF_UP, _IFF_LOOPBACK, _IFF_RUNNING = 0x1, 0x8, 0x40
_RTMGRP_LINK, _RTMGRP_IPV4_IFADDR = 0x1, 0x10
_MIN_MTU = 576
_SIOCGIFMTU = 0x8921
_LOOPBACK_ADDRESS = "127.0.0.1"

_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True, slots=True)
class Interface:
    name: str
    index: int
    address: str | None
    mtu: int
    up: bool
    loopback: bool

    @property
    def problem(self) -> str | None:
        """Why it cannot be used now."""
        if not self.up:
            return "it is down"
        if self.address is None:
            return "it has no IPv4 address"
        return f"its MTU is below {_MIN_MTU}" if self.mtu < _MIN_MTU else None


class _IfAddrs(ctypes.Structure):
    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.c_void_p),
    )


def find(wanted: str | None) -> Interface:
    """By name or address; loopback if None. Raises ValueError, with the candidates."""
    known = _all()
    matches = [one for one in known if (wanted or _LOOPBACK_ADDRESS) in (one.name, one.address)]
    if wanted is None:
        matches = matches or [one for one in known if one.loopback]
    if len({one.name for one in matches}) == 1:
        return matches[0]
    problem = "several interfaces have the address" if matches else "there is no interface"
    choices = ", ".join(f"{one.name} ({one.address or 'no address'})" for one in matches or known)
    raise ValueError(f"{problem} {wanted!r}: choose from {choices}")


def refresh(interface: Interface) -> Interface:
    """The interface of that name as it is now, with the same address if it still has it."""
    try:
        named = [one for one in _all() if one.name == interface.name]
    except OSError:
        return interface
    same = [one for one in named if one.address == interface.address]
    return next(iter(same or named), dataclasses.replace(interface, up=False))


@contextlib.contextmanager
def change_notices() -> Iterator[socket.socket | None]:
    """A socket that turns readable when a link or an address changes; None if that is forbidden."""
    with contextlib.ExitStack() as stack:
        try:
            notices = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK)
            stack.enter_context(notices).bind((0, _RTMGRP_LINK | _RTMGRP_IPV4_IFADDR))
        except OSError:
            yield None
        else:
            yield notices


def _all() -> list[Interface]:
    """One entry for each IPv4 address, and one for each interface that has none."""
    flags_of: dict[str, int] = {}
    addresses: dict[str, list[str | None]] = {}
    first = ctypes.c_void_p()
    if _libc.getifaddrs(ctypes.byref(first)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        pointer = first.value
        while pointer:
            entry = _IfAddrs.from_address(pointer)
            name = os.fsdecode(entry.name).partition(":")[0]  # eth0:1 is a label on eth0.
            flags_of[name] = entry.flags
            if (
                entry.address
                and ctypes.c_ushort.from_address(entry.address).value == socket.AF_INET
            ):
                address = socket.inet_ntoa(ctypes.string_at(entry.address + 4, 4))
                addresses.setdefault(name, []).append(address)
            pointer = entry.next
    finally:
        _libc.freeifaddrs(first)
    found = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for name, flags in flags_of.items():
            try:
                index = socket.if_nametoindex(name)
                reply = fcntl.ioctl(probe, _SIOCGIFMTU, struct.pack("16s24x", os.fsencode(name)))
            except OSError:  # It has just been removed.
                continue
            (mtu,) = struct.unpack_from("i", reply, 16)
            up = bool(flags & _IFF_UP and flags & _IFF_RUNNING)
            loopback = bool(flags & _IFF_LOOPBACK)
            for one in addresses.get(name, [None]):
                found.append(Interface(name, index, one, mtu, up, loopback))
    return found
