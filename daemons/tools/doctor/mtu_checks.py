"""The check of how large a packet passes, and of which host is to blame if not all do."""

from collections.abc import Iterator
from typing import Any

from odsbus._cli.text import counted, listed
from odsbus.daemons.tools.doctor.findings import (
    FAULT,
    NOTE,
    OK,
    Direction,
    Evidence,
    Finding,
    by_common_end,
    by_value,
    describe_groups,
    grouped,
)
from odsbus.daemons.tools.doctor.network_checks import blocked_directions

_LARGEST_USED_MTU = 9000
_ETHERNET_MTU = 1500


def _mtu_of(report: dict[str, Any]) -> int:
    return int(min(report["mtu"], _LARGEST_USED_MTU))


def mtu(evidence: Evidence) -> Iterator[Finding]:
    if not (evidence.uses_udp and evidence.status["packet_bytes"]):
        return
    sizes, own = by_value(evidence, _mtu_of), evidence.status["mtu"]
    if len(sizes) > 1:
        # Most hosts are right. Where there is no majority, those nearest to Ethernet's are.
        best = min(sizes, key=lambda size: (-len(sizes[size]), abs(size - _ETHERNET_MTU)))
        found = describe_groups(sizes)
        text = f"mismatched MTU: {found}. A packet that is too large is never repaired"
        odd = [one for one in evidence.reports if _mtu_of(one) != best]
        yield Finding("mtu", FAULT, text, _set_mtu(odd, best))
    elif lost := _directions_losing_large_packets(evidence):
        pairs = listed((f"from {sender} to {receiver}" for sender, receiver in sorted(lost)), 4)
        text = f"mismatched MTU, or heavy loss: small packets get {pairs}, but large ones do not"
        yield Finding("mtu", FAULT, text, _cure_for_lost(evidence, lost))
    elif len(evidence.reports) > 1:
        hosts = counted(len(evidence.reports), "host")
        yield Finding("mtu", OK, f"{own}, and full packets pass among the {hosts} that answered")
    else:
        yield Finding("mtu", NOTE, f"{own} here, with no other host's to compare")


def explained_directions(evidence: Evidence) -> set[Direction]:
    """Those in which an MTU accounts for lost packets, and for a host that falls behind."""
    if not (evidence.uses_udp and evidence.status.get("packet_bytes")):
        return set()
    sizes = [(report["host"], _mtu_of(report)) for report in evidence.reports]
    unequal = {(one, other) for one, size in sizes for other, its in sizes if size > its}
    return unequal | _directions_losing_large_packets(evidence)


def _set_mtu(reports: list[dict[str, Any]], size: int) -> str:
    by_interface = grouped((one["interface"], one["host"]) for one in reports)
    return "; ".join(
        f"run `ip link set {interface} mtu {size}` on {listed(hosts)}"
        for interface, hosts in by_interface.items()
    )


def _cure_for_lost(evidence: Evidence, lost: set[Direction]) -> str:
    """All hosts that answered have one MTU. Those behind a stuck stream could not be asked."""
    own, answered = _mtu_of(evidence.status), {report["host"] for report in evidence.reports}
    receivers = listed(sorted({receiver for _, receiver in lost} - answered))
    senders = listed(sorted({sender for sender, _ in lost} - answered))
    if receivers and own > _ETHERNET_MTU and len(answered) == 1:
        lower = _set_mtu(evidence.reports, _ETHERNET_MTU)
        return f"{lower}; or give {receivers}, and the switches, an MTU of {own} too"
    if receivers:
        return (
            f"on {receivers}, raise the MTU to {own} (`ip link set INTERFACE mtu {own}`). If it "
            "is that already, raise that of the switch port or tunnel that leads there"
        )
    if senders and own < _ETHERNET_MTU:
        higher = _set_mtu(evidence.reports, _ETHERNET_MTU)
        return f"{higher}, or set the MTU that `ip link` shows on {senders}"
    if senders:
        return (
            f"on {senders}, set the MTU to {own} (`ip link set INTERFACE mtu {own}`). If it is "
            "that already, raise that of the switches and tunnels on the way"
        )
    hosts = dict.fromkeys(name for name, _ in by_common_end(lost))
    return (
        f"the hosts all have {own}: give that MTU to the switch port or tunnel of {listed(hosts)}. "
        "If it cannot take that, give every host the MTU that it can take"
    )


def _directions_losing_large_packets(evidence: Evidence) -> set[Direction]:
    """The directions in which heartbeats arrive, but probes or data do not."""
    names = {report["host"] for report in evidence.reports}
    directions = set[Direction]()
    for report in evidence.reports:
        directions |= {(name, report["host"]) for name in report["unprobed"] if name in names}
        for host in report["hosts"]:
            if host["heard"] and host["state"] == "silent" and host["packets_awaited"]:
                directions.add((host["name"], report["host"]))
    for host in evidence.site_hosts:
        if host["name"] in evidence.unanswered and host["hears_us"]:
            if host["packets_unacknowledged"]:
                directions.add((evidence.name, host["name"]))
            if host["packets_awaited"]:
                directions.add((host["name"], evidence.name))
    blocked = blocked_directions(evidence)
    return directions - blocked - {direction[::-1] for direction in blocked}
