"""The check of two LANs: which has a fault, and at which host."""

from collections.abc import Iterator
from typing import Any

from odsbus._cli.text import counted, listed
from odsbus.daemons.tools.doctor.findings import FAULT, NOTE, OK, Evidence, Finding
from odsbus.transports.lans.supervision import LAN_NAMES


def lans(evidence: Evidence) -> Iterator[Finding]:
    dual = [report for report in evidence.reports if report["lans"]]
    if not dual:
        return
    faults = [finding for name in LAN_NAMES for finding in _faults_of(name, dual)]
    yield from faults
    if single := [report["host"] for report in evidence.reports if not report["lans"]]:
        cure = "to survive the loss of a LAN, give its daemon an --interface on each"
        yield Finding("lans", NOTE, f"on one LAN only: {listed(single)}", cure)
    if len(dual) == 1:
        text = f"no other host with two LANs answered, so nothing tests those of {dual[0]['host']}"
        yield Finding("lans", NOTE, text)
    elif not faults:
        yield Finding("lans", OK, f"no fault on LAN A or LAN B among {counted(len(dual), 'host')}")


def faulty_hosts(evidence: Evidence) -> set[str]:
    return {condition["host"] for _, condition in evidence.conditions("lan.failed")}


def _faults_of(name: str, dual: list[dict[str, Any]]) -> Iterator[Finding]:
    """One for each host that is blamed, in that host's own words if it has any."""
    by_host: dict[str, dict[str, str]] = {}
    for report in dual:
        for fault in [one for lan in report["lans"] if lan["lan"] == name for one in lan["faults"]]:
            if fault["host"] == report["host"] or fault["host"] not in by_host:
                by_host[fault["host"]] = fault
    kinds = {fault["fault"] for fault in by_host.values()}
    if len(dual) > 1 and by_host.keys() >= {one["host"] for one in dual} and len(kinds) == 1:
        first = by_host[dual[0]["host"]]
        where = "at every host" if len(dual) > 2 else f"between {listed(by_host)}"
        text = f"LAN {name} has a fault {where}. For example, {first['text']}"
        look = "its switches" if len(dual) > 2 else "both hosts, and the switches between them"
        cure = f"look at {look}. {first['cure']}"
        if kinds == {"miswired"} and len(dual) > 2:
            cure = "the two LANs are joined: remove the cable or the VLAN that connects them"
        yield Finding("lans", FAULT, text, cure)
        return
    for _, fault in sorted(by_host.items()):
        yield Finding("lans", FAULT, fault["text"], fault["cure"])
