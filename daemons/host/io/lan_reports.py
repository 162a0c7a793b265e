"""Turns what the supervision of two LANs has found into advisories, by host and LAN."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from odsbus.daemons.host.core import Host
from odsbus.transports.lans.supervision import LAN_NAMES, LanFault, LanSupervisor, SupervisedPeer

_WORDS = {
    LanFault.SILENT: (
        "nothing gets from {sender} to {receiver}",
        "Check the cable, the switch port, IGMP snooping and the firewall. rp_filter also drops "
        "packets if the cables are swapped, or if both LANs have one subnet",
    ),
    LanFault.SMALL_PACKETS_ONLY: (
        "small packets get from {sender} to {receiver}, but large ones do not",
        "Give every interface and switch port on that LAN the same MTU",
    ),
    LanFault.LOSSY: (
        "packets from {sender} to {receiver} are often lost",
        "Check the cable, and the error counters of the switch port",
    ),
    LanFault.MISWIRED: (
        "packets from {sender} reach {receiver} on the other LAN",
        "Either the two LANs are joined somewhere, or its cables are swapped, or it does not give "
        "the interface of LAN A first",
    ),
}
_OTHERS = "the other hosts"
_UNSUPERVISED_HEARTBEATS = 4  # Without a frame, after which a peer counts as having one interface.


class _Finding(NamedTuple):
    """A fault of one LAN, and the host at which to look for it."""

    host: str
    fault: str
    text: str
    cure: str


class LanReports:
    """A fault that this host has with every other host is its own. Otherwise it is the other's."""

    def __init__(self, host: Host, supervisor: LanSupervisor, interfaces: tuple[str, str]) -> None:
        self._host = host
        self._supervisor = supervisor
        self._interfaces = interfaces
        self._own_name = host.roster.own.name
        self._reported: set[tuple[str, int]] = set()

    def review(self, problems: list[str | None]) -> list[list[dict[str, Any]]]:
        """`problems` says why each interface cannot send. Returns each LAN's faults."""
        self._supervisor.usable = [problem is None for problem in problems]
        joined = self._host.engine.members.peers
        peers = {
            joined[incarnation].identity.name: peer
            for incarnation, peer in self._supervisor.peers.items()
            if incarnation in joined and not joined[incarnation].lease.lapsed
        }
        found: dict[tuple[str, int], list[_Finding]] = {}
        for lan, problem in enumerate(problems):
            for finding in self._findings(lan, problem, peers):
                found.setdefault((finding.host, lan), []).append(finding)
        for name, lan in self._reported - found.keys():
            self._end(name, lan, is_heard=name in peers or name == self._own_name)
        self._reported = set(found)
        faults: list[list[dict[str, Any]]] = [[], []]
        for (name, lan), findings in sorted(found.items()):
            what = "; ".join(finding.text for finding in findings)
            text, cure = f"LAN {LAN_NAMES[lan]} has a fault at {name}: {what}", findings[0].cure
            fields = {"host": name, "lan": LAN_NAMES[lan]}
            self._host.advisories.begin(
                f"lan {lan} {name}", "lan.failed", f"{text}. {cure}", **fields
            )
            faults[lan].append(
                {"host": name, "fault": findings[0].fault, "text": text, "cure": cure}
            )
        return faults

    def single_lan_hosts(self) -> list[str]:
        host = self._host
        settled_at = host.clock.now - _UNSUPERVISED_HEARTBEATS * host.settings.heartbeat_s
        return sorted(
            source.name
            for source in host.roster.near
            if source.is_up
            and source is not host.roster.own
            and source.since < settled_at
            and source.incarnation not in self._supervisor.peers
        )

    def _end(self, name: str, lan: int, is_heard: bool) -> None:
        condition, advisories = f"lan {lan} {name}", self._host.advisories
        if is_heard:
            text = f"LAN {LAN_NAMES[lan]} shows no more fault at {name}"
            advisories.end(condition, "lan.restored", text, host=name, lan=LAN_NAMES[lan])
        else:
            advisories.clear(condition)

    def _findings(
        self, lan: int, problem: str | None, peers: dict[str, SupervisedPeer]
    ) -> Iterator[_Finding]:
        cure = "Check its cable, its address and the firewall"
        if problem:
            yield _Finding(self._own_name, "interface", problem, cure)
            return
        for name, peer in peers.items():
            if not peer.frame.usable[lan]:
                text = f"its interface {peer.frame.interfaces[lan]} cannot send"
                yield _Finding(name, "interface", text, cure)
        usable = {name: peer for name, peer in peers.items() if peer.frame.usable[lan]}
        own = f"{self._own_name} ({self._interfaces[lan]})"
        for is_incoming in (True, False):
            faults = {
                name: (peer.incoming if is_incoming else peer.outgoing)[lan]
                for name, peer in usable.items()
            }
            if len(faults) > 1 and all(faults.values()):
                worst = min(fault for fault in faults.values() if fault)
                yield _directed(self._own_name, worst, _OTHERS, own, is_incoming)
                continue
            for name, fault in faults.items():
                if fault:
                    other = f"{name} ({usable[name].frame.interfaces[lan]})"
                    yield _directed(name, fault, other, own, is_incoming)


def _directed(host: str, fault: LanFault, other: str, own: str, is_incoming: bool) -> _Finding:
    text, cure = _WORDS[fault]
    sender, receiver = (other, own) if is_incoming else (own, other)
    return _Finding(host, fault.name.lower(), text.format(sender=sender, receiver=receiver), cure)
