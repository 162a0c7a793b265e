"""Keeps the daemon on its interface, as that goes down, comes up or is renumbered."""

import contextlib
from dataclasses import dataclass
from functools import partial
from time import monotonic

import trio

from odsbus.daemons.host.keyring import Keyring
from odsbus.daemons.host.plane import DataPlane
from odsbus.transports import interfaces
from odsbus.transports.interfaces import Interface
from odsbus.transports.keys import BusKey
from odsbus.transports.pgm.control import Path
from odsbus.transports.udp import Group, UdpCarrier, parse_group, unattached_path

_INTERFACE = "interface"
_INTERFACE_CHECK_S = 0.5


@dataclass(frozen=True, slots=True)
class Network:
    interface: Interface
    group: Group

    @property
    def exposure(self) -> str | None:
        """Where others could get at the traffic, unless it stays on this machine."""
        return None if self.interface.loopback else f"the network of {self.interface.name}"

    def describe(self, fingerprints: list[str]) -> str:
        key = f", key {fingerprints[0]}" if fingerprints else ""
        if self.interface.loopback:
            return f"local only, group {self.group}{key}"
        waiting = " (waiting for it to come up)" if self.interface.problem else ""
        key = key or ", no key (insecure)"
        return f"interface {self.interface.name}{waiting}, group {self.group}{key}"


def choose_network(interface: str | None, group: str) -> Network | None:
    """Raises ValueError for what names none."""
    if group != "none":
        return Network(interfaces.find(interface), parse_group(group))
    if interface:
        raise ValueError("--interface needs a group, and --group is 'none'")
    return None


def first_path(network: Network | None) -> Path:
    return unattached_path(network.group if network else None)


class Attachment:
    """`maintain` runs under trio, and the other methods on the data plane's thread."""

    def __init__(self, network: Network, plane: DataPlane, keyring: Keyring) -> None:
        self._keyring = keyring
        self._group = network.group
        self._first = network.interface
        self._plane = plane
        self._attached: Interface | None = None
        self._rejoin_at = 0.0

    def start(self) -> None:
        """Call before the data plane runs."""
        self._follow(self._first)

    async def maintain(self) -> None:
        interface = self._first
        with interfaces.change_notices() as notices:
            while True:
                with trio.move_on_after(_INTERFACE_CHECK_S):
                    await (
                        trio.lowlevel.wait_readable(notices) if notices else trio.sleep_forever()
                    )
                with contextlib.suppress(OSError):
                    while notices and notices.recv(4096):
                        pass
                interface = interfaces.refresh(interface)
                self._plane.call(partial(self._follow, interface))

    def _follow(self, interface: Interface) -> None:
        host, carrier = self._plane.host, self._plane.carrier
        host.network = {
            "interface": interface.name,
            "address": interface.address,
            "group": str(self._group),
            "local_only": interface.loopback,
            "keys": self._plane.sealer.fingerprints,
        }
        self._keyring.review(monotonic())
        if interface != self._attached:
            self._attach(interface)
        elif carrier:
            self._check(carrier, interface.name)

    def use_keys(self, keys: list[BusKey]) -> None:
        self._keyring.replace(keys)
        self._plane.host.network["keys"] = self._plane.sealer.fingerprints

    def _attach(self, interface: Interface) -> None:
        host, name = self._plane.host, interface.name
        before, self._attached = self._attached, None
        self._plane.use_carrier(None)
        problem = interface.problem
        if not problem:
            try:
                carrier = UdpCarrier(interface, self._group, host.settings)
            except OSError as error:
                problem = f"cannot join {self._group}: {error.strerror}"
            else:
                self._plane.use_carrier(carrier)
                self._attached = interface
                text = f"interface {name} is up, as {interface.address}"
                if before:
                    host.advisories.tell("interface.up", text, interface=name)
                host.advisories.end(_INTERFACE, "interface.up", text, interface=name)
                if carrier.buffer_warning:
                    host.advisories.begin("buffers", "interface.buffers", carrier.buffer_warning)
                return
        text = f"interface {name} cannot be used: {problem}. Local delivery goes on"
        host.advisories.begin(_INTERFACE, "interface.down", text, interface=name)

    def _check(self, carrier: UdpCarrier, name: str) -> None:
        host = self._plane.host
        if carrier.send_error:
            text = (
                f"multicast is blocked on this host: sending on {name} gives {carrier.send_error}"
            )
            host.advisories.begin("sending", "multicast.blocked", text)
        else:
            host.advisories.end("sending", "multicast.restored", f"sending on {name} works again")
        # A switch that has forgotten our membership learns it again from a new join.
        if host.roster.others_missing() and monotonic() >= self._rejoin_at:
            self._rejoin_at = monotonic() + host.settings.lease_s
            carrier.rejoin()
