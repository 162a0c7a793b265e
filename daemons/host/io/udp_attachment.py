"""Keeps the daemon on its interfaces, as they go down, come up or are renumbered."""

import contextlib
import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any

import trio

from odsbus._clock import boottime
from odsbus.daemons.host.io.event_loop import EventLoop
from odsbus.daemons.host.io.lan_reports import LanReports
from odsbus.transports.lans.supervision import LAN_NAMES
from odsbus.transports.pgm.control_packets import NetworkPath
from odsbus.transports.udp import interfaces
from odsbus.transports.udp.carrier import Group, UdpCarrier, unattached_path
from odsbus.transports.udp.interfaces import Interface

_INTERFACE_CHECK_S = 0.5
_CHECKS_PER_LISTING = 20


@dataclass(frozen=True, slots=True)
class UdpNetwork:
    """A bus by multicast or broadcast, on one interface or on one for each of two LANs."""

    interfaces: tuple[Interface, ...]
    group: Group

    @property
    def exposure(self) -> str | None:
        """Where others could get at the traffic, unless it stays on this machine."""
        names = " or ".join(one.name for one in self.interfaces)
        return None if self.interfaces[0].loopback else f"the network of {names}"

    @property
    def first_path(self) -> NetworkPath:
        return unattached_path(self.group)

    def describe(self, protection: str | None) -> str:
        if self.interfaces[0].loopback:
            return f"local only, group {self.group}" + (f", {protection}" if protection else "")
        names = " and ".join(one.name + _waiting(one) for one in self.interfaces)
        noun = "interface" if len(self.interfaces) == 1 else "interfaces"
        return f"{noun} {names}, group {self.group}, {protection or 'no key (insecure)'}"

    def attach(self, event_loop: EventLoop) -> "UdpAttachment":
        return UdpAttachment(self, event_loop)


def _waiting(interface: Interface) -> str:
    if not interface.index:
        return " (WHICH DOES NOT EXIST: waiting for it)"
    return " (waiting for it to come up)" if interface.problem else ""


class UdpAttachment:
    """Follows the state of each interface, and tells the daemon what they come to together.

    `maintain` runs under trio, and the other methods on the event loop's thread.
    """

    def __init__(self, network: UdpNetwork, event_loop: EventLoop) -> None:
        self._network = network
        self._event_loop = event_loop
        self._lans = [
            _Lan(network, number, event_loop) for number in range(len(network.interfaces))
        ]
        self._reports: LanReports | None = None
        if len(network.interfaces) == 2:
            first, second = (one.name for one in network.interfaces)
            supervisor = event_loop.stack.use_two_lans((first, second))
            self._reports = LanReports(event_loop.host, supervisor, (first, second))

    def start(self) -> None:
        """Call before the event loop runs."""
        self._follow(list(self._network.interfaces))

    async def maintain(self) -> None:
        current = list(self._network.interfaces)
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
                is_attached = any(lan.carrier for lan in self._lans)
                is_settled = notices and quiet.cancelled_caught and is_attached
                if not is_settled or turn % _CHECKS_PER_LISTING == 0:
                    current = [interfaces.refresh(one) for one in current]
                self._event_loop.call(partial(self._follow, current))

    def _follow(self, current: list[Interface]) -> None:
        host, group = self._event_loop.host, self._network.group
        for lan, interface in zip(self._lans, current, strict=True):
            lan.follow(interface)
        problems = [lan.problem for lan in self._lans]
        host.roster.link_is_up = None in problems
        faults = self._reports.review(problems) if self._reports else [[]]
        self._check_sending()
        for lan, its_faults in zip(self._lans, faults, strict=True):
            # A switch that has forgotten our membership learns it again from a new join.
            if its_faults or host.roster.others_missing():
                lan.rejoin()
        # These figures are of the interface that limits the size of packets.
        limiting = min(self._lans, key=lambda lan: (lan.carrier is None, lan.mtu))
        host.network |= limiting.describe() | {
            "carrier": group.mode,
            "group": str(group),
            "local_only": current[0].loopback,
        }
        if self._reports:
            host.network["lans"] = [
                {"lan": name, **lan.describe(), "faults": its_faults}
                for name, lan, its_faults in zip(LAN_NAMES, self._lans, faults, strict=True)
            ]
            host.network["single_lan_hosts"] = self._reports.single_lan_hosts()

    def _check_sending(self) -> None:
        host, mode = self._event_loop.host, self._network.group.mode
        failing = [lan for lan in self._lans if lan.carrier and lan.problem]
        if host.roster.link_is_up:
            name = next(lan.interface.name for lan in self._lans if not lan.problem)
            host.advisories.end("sending", "multicast.restored", f"sending on {name} works again")
        elif failing:
            text = f"{mode} is blocked on this host: {failing[0].problem}"
            host.advisories.begin("sending", "multicast.blocked", text, host=host.roster.own.name)


class _Lan:
    """Makes a new carrier whenever its interface changes."""

    def __init__(self, network: UdpNetwork, number: int, event_loop: EventLoop) -> None:
        self.interface = network.interfaces[number]
        self.carrier: UdpCarrier | None = None
        self._group = network.group
        self._is_only_lan = len(network.interfaces) == 1
        self._number = number
        self._event_loop = event_loop
        self._attach_problem: str | None = None
        self._rejoin_at = 0.0

    @property
    def problem(self) -> str | None:
        """Why nothing can be sent, or None."""
        if self.carrier and self.carrier.send_error:
            return f"sending on {self.interface.name} gives {self.carrier.send_error}"
        return self._attach_problem

    @property
    def mtu(self) -> int:
        return self.carrier.mtu if self.carrier else self.interface.mtu

    def describe(self) -> dict[str, Any]:
        return {
            "interface": self.interface.name,
            "address": self.interface.address,
            "mtu": self.mtu,
            "packet_bytes": self.carrier.path.packet_bytes if self.carrier else None,
            "receive_buffer_bytes": self.carrier.buffer_bytes if self.carrier else None,
        }

    def follow(self, interface: Interface) -> None:
        if self.carrier and interface == self.interface:
            return
        advisories, name = self._event_loop.host.advisories, interface.name
        was_attached, self.interface = self.carrier is not None, interface
        problem = self._attach()
        self._attach_problem = problem and f"interface {name} cannot be used: {problem}"
        if self.carrier:
            text = f"interface {name} is up, as {interface.address}"
            if was_attached:
                advisories.tell("interface.up", text, interface=name)
            advisories.end("interface", "interface.up", text, interface=name)
            if self.carrier.buffer_warning:
                advisories.begin("buffers", "interface.buffers", self.carrier.buffer_warning)
        elif self._is_only_lan:  # Otherwise it is a fault of that LAN.
            text = f"{self._attach_problem}. Local delivery goes on"
            advisories.begin("interface", "interface.down", text, interface=name)

    def rejoin(self) -> None:
        if self.carrier and boottime() >= self._rejoin_at:
            self._rejoin_at = boottime() + self._event_loop.host.settings.lease_s
            self.carrier.rejoin()

    def _attach(self) -> str | None:
        """Returns why it cannot."""
        self.carrier = None
        self._event_loop.use_carrier(None, self._number)
        if self.interface.problem:
            return self.interface.problem
        try:
            self.carrier = UdpCarrier(self.interface, self._group, self._event_loop.host.settings)
        except OSError as error:
            return f"cannot join {self._group}: {error.strerror}"
        self._event_loop.use_carrier(self.carrier, self._number)
        return None
