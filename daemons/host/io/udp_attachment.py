"""Keeps the daemon on its interface, as that goes down, comes up or is renumbered."""

import contextlib
import itertools
from dataclasses import dataclass
from functools import partial

import trio

from odsbus._clock import boottime
from odsbus.daemons.host.io.event_loop import EventLoop
from odsbus.transports.pgm.control_packets import NetworkPath
from odsbus.transports.udp import interfaces
from odsbus.transports.udp.carrier import Group, UdpCarrier, unattached_path
from odsbus.transports.udp.interfaces import Interface

_INTERFACE = "interface"
_INTERFACE_CHECK_S = 0.5
_CHECKS_PER_LISTING = 20


@dataclass(frozen=True, slots=True)
class UdpNetwork:
    """A bus on one interface, by multicast or broadcast."""

    interface: Interface
    group: Group

    @property
    def exposure(self) -> str | None:
        """Where others could get at the traffic, unless it stays on this machine."""
        return None if self.interface.loopback else f"the network of {self.interface.name}"

    @property
    def first_path(self) -> NetworkPath:
        return unattached_path(self.group)

    def describe(self, fingerprints: list[str]) -> str:
        key = f", key {fingerprints[0]}" if fingerprints else ""
        if self.interface.loopback:
            return f"local only, group {self.group}{key}"
        waiting = " (waiting for it to come up)" if self.interface.problem else ""
        key = key or ", no key (insecure)"
        return f"interface {self.interface.name}{waiting}, group {self.group}{key}"

    def attach(self, event_loop: EventLoop) -> "UdpAttachment":
        return UdpAttachment(self, event_loop)


class UdpAttachment:
    """Makes a new carrier whenever the interface changes, and rejoins the group while hosts are
    missing.

    `maintain` runs under trio, and the other methods on the event loop's thread.
    """

    def __init__(self, network: UdpNetwork, event_loop: EventLoop) -> None:
        self._group = network.group
        self._first = network.interface
        self._event_loop = event_loop
        self._attached: Interface | None = None
        self._carrier: UdpCarrier | None = None
        self._rejoin_at = 0.0

    def start(self) -> None:
        """Call before the event loop runs."""
        self._follow(self._first)

    async def maintain(self) -> None:
        interface = self._first
        with interfaces.change_notices() as notices:
            for turn in itertools.count():
                with trio.move_on_after(_INTERFACE_CHECK_S) as quiet:
                    await (
                        trio.lowlevel.wait_readable(notices) if notices else trio.sleep_forever()
                    )
                with contextlib.suppress(OSError):
                    while notices and notices.recv(4096):
                        pass
                # Listing the interfaces keeps the GIL from the event loop for a millisecond.
                is_settled = notices and quiet.cancelled_caught and self._carrier
                if not is_settled or turn % _CHECKS_PER_LISTING == 0:
                    interface = interfaces.refresh(interface)
                self._event_loop.call(partial(self._follow, interface))

    def _follow(self, interface: Interface) -> None:
        if interface != self._attached:
            self._attach(interface)
        elif self._carrier:
            self._check(self._carrier, interface.name)
        host, carrier = self._event_loop.host, self._carrier
        host.roster.link_is_up = carrier is not None and not carrier.send_error
        host.network |= {
            "carrier": self._group.mode,
            "interface": interface.name,
            "address": interface.address,
            "group": str(self._group),
            "local_only": interface.loopback,
            "mtu": carrier.mtu if carrier else interface.mtu,
            "packet_bytes": carrier.path.packet_bytes if carrier else None,
            "receive_buffer_bytes": carrier.buffer_bytes if carrier else None,
        }

    def _attach(self, interface: Interface) -> None:
        host, name = self._event_loop.host, interface.name
        before, self._attached, self._carrier = self._attached, None, None
        self._event_loop.use_carrier(None)
        problem = interface.problem
        if not problem:
            try:
                carrier = UdpCarrier(interface, self._group, host.settings)
            except OSError as error:
                problem = f"cannot join {self._group}: {error.strerror}"
            else:
                self._event_loop.use_carrier(carrier)
                self._attached, self._carrier = interface, carrier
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
        host, mode = self._event_loop.host, self._group.mode
        if carrier.send_error:
            text = f"{mode} is blocked on this host: sending on {name} gives {carrier.send_error}"
            host.advisories.begin("sending", "multicast.blocked", text, host=host.roster.own.name)
        else:
            host.advisories.end("sending", "multicast.restored", f"sending on {name} works again")
        # A switch that has forgotten our membership learns it again from a new join.
        if host.roster.others_missing() and boottime() >= self._rejoin_at:
            self._rejoin_at = boottime() + host.settings.lease_s
            carrier.rejoin()
