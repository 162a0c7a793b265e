"""Lists this machine's network interfaces, and finds the one that the user named."""

import contextlib
import dataclasses
import ipaddress
import socket
from collections.abc import Iterator
from dataclasses import dataclass

import psutil

_LINKS_AND_ADDRESSES = 0x1 | 0x10 | 0x100  # RTMGRP_LINK, _IPV4_IFADDR and _IPV6_IFADDR.
_MIN_MTU = 576
_LOOPBACK_ADDRESS = "127.0.0.1"


@dataclass(frozen=True, slots=True)
class Interface:
    """The state of a network interface, with one of its addresses."""

    name: str
    index: int
    address: str | None
    mtu: int
    up: bool
    loopback: bool
    version: int = 4  # The IP version of `address`.

    @property
    def problem(self) -> str | None:
        """Why the interface cannot be used now, or None."""
        if not self.index:
            return "it does not exist"
        if not self.up:
            return "it is down"
        if self.address is None:
            return f"it has no IPv{self.version} address"
        return f"its MTU is below {_MIN_MTU}" if self.mtu < _MIN_MTU else None


def find(wanted: str | None, version: int = 4) -> Interface:
    """By name or address; loopback if None. Raises ValueError, with the candidates."""
    known = list(_all(version))
    with contextlib.suppress(ValueError):  # An IPv6 address has many spellings.
        wanted = wanted and str(ipaddress.ip_address(wanted))
    matches = [one for one in known if (wanted or _LOOPBACK_ADDRESS) in (one.name, one.address)]
    if not wanted:
        matches = matches or [one for one in known if one.loopback]
    if len({one.name for one in matches}) == 1:
        return matches[0]
    problem = "several interfaces have the address" if matches else "there is no interface"
    choices = ", ".join(f"{one.name} ({one.address or 'no address'})" for one in matches or known)
    raise ValueError(f"{problem} {wanted!r}: choose from {choices}")


def find_or_await(wanted: str, version: int) -> Interface:
    """One that does not exist has the index 0, until `refresh` finds it."""
    try:
        return find(wanted, version)
    except ValueError:
        return Interface(wanted, 0, None, 0, up=False, loopback=False, version=version)


def refresh(interface: Interface) -> Interface:
    """The interface of that name as it is now, with the same address if it still has it."""
    try:
        if not interface.index:
            return find_or_await(interface.name, interface.version)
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
    """A link-local IPv6 address is the last resort, as routers do not forward its packets."""
    return bool(address and address.startswith("fe80:"))


def _can_bind(address: str, index: int) -> bool:
    """An IPv6 address is listed, but cannot be bound, until duplicate address detection ends."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as probe:
        probe.bind((address, 0, 0, index))
        return True
    return False


def _all(version: int) -> Iterator[Interface]:
    """One entry for each address of that version of IP, and one for each interface with none."""
    family = socket.AF_INET6 if version == 6 else socket.AF_INET
    addresses: dict[str, list[str]] = {}
    for label, entries in psutil.net_if_addrs().items():
        listed = addresses.setdefault(label.partition(":")[0], [])  # eth0:1 is a label on eth0.
        listed += [one.address.partition("%")[0] for one in entries if one.family == family]
    links = psutil.net_if_stats()
    for index, name in socket.if_nameindex():
        if link := links.get(name):  # Unless it has only just been added.
            flags = link.flags.split(",")
            up = "up" in flags and "running" in flags
            usable = [a for a in addresses.get(name, []) if version == 4 or _can_bind(a, index)]
            for address in sorted(usable, key=_is_link_local) or (None,):
                yield Interface(name, index, address, link.mtu, up, "loopback" in flags, version)
