"""This machine's network interfaces, and the choice of one. It is never guessed."""

import contextlib
import ctypes
import dataclasses
import fcntl
import ipaddress
import os
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass

_IFF_UP, _IFF_LOOPBACK, _IFF_RUNNING = 0x1, 0x8, 0x40
_LINKS_AND_ADDRESSES = 0x1 | 0x10 | 0x100  # RTMGRP_LINK, _IPV4_IFADDR and _IPV6_IFADDR.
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
    version: int = 4  # Of IP, and so of `address`.

    @property
    def problem(self) -> str | None:
        """Why it cannot be used now."""
        if not self.up:
            return "it is down"
        if self.address is None:
            return f"it has no IPv{self.version} address"
        return f"its MTU is below {_MIN_MTU}" if self.mtu < _MIN_MTU else None


class _IfAddrs(ctypes.Structure):
    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.c_void_p),
    )


def find(wanted: str | None, version: int = 4) -> Interface:
    """By name or address; loopback if None. Raises ValueError, with the candidates."""
    known = _all(version)
    with contextlib.suppress(ValueError):  # An IPv6 address has many spellings.
        wanted = wanted and str(ipaddress.ip_address(wanted))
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
        named = [one for one in _all(interface.version) if one.name == interface.name]
    except OSError:
        return interface
    named.sort(key=lambda one: (_is_link_local(one.address), one.address != interface.address))
    return next(iter(named), dataclasses.replace(interface, up=False))


@contextlib.contextmanager
def change_notices() -> Iterator[socket.socket | None]:
    """A socket that turns readable when a link or an address changes; None if that is forbidden."""
    with contextlib.ExitStack() as stack:
        try:
            notices = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK)
            stack.enter_context(notices).bind((0, _LINKS_AND_ADDRESSES))
        except OSError:
            yield None
        else:
            yield notices


def _is_link_local(address: str | None) -> bool:
    """Such an IPv6 address is the last resort: no router passes on what is sent from it."""
    return bool(address and address.startswith("fe80:"))


def _read_address(pointer: int, name: str, version: int) -> str | None:
    family = ctypes.c_ushort.from_address(pointer).value
    if (family, version) == (socket.AF_INET, 4):
        return socket.inet_ntoa(ctypes.string_at(pointer + 4, 4))
    if (family, version) == (socket.AF_INET6, 6):
        address = str(ipaddress.IPv6Address(ctypes.string_at(pointer + 8, 16)))
        # It is listed, but cannot be bound, until the kernel has found that nobody else has it.
        with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.bind((address, 0, 0, socket.if_nametoindex(name)))
            return address
    return None


def _all(version: int) -> list[Interface]:
    """One entry for each address of that version of IP, and one for each interface with none."""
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
            if entry.address and (address := _read_address(entry.address, name, version)):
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
            for one in sorted(addresses.get(name, [None]), key=_is_link_local):
                found.append(Interface(name, index, one, mtu, up, loopback, version))
    return found
