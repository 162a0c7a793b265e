"""Gathers the evidence, and puts it through the checks."""

import dataclasses
import time
from typing import Any

import odsbus
from odsbus._socket_path import socket_path, start_command
from odsbus.daemons._survey import reports
from odsbus.daemons.tools.doctor import checks, reach
from odsbus.daemons.tools.doctor.findings import FAULT, Evidence, Finding
from odsbus.daemons.tools.doctor.sniffing import overhear

_MAX_SURVEYS = 6  # A probe may be lost as any packet may, so one that is not heard is repeated.
_SETTLING_S = 1.0  # By then a daemon has heard every host, and named those with other keys.


def diagnose(socket: str | None, search: bool) -> list[Finding]:
    try:
        with odsbus.connect(socket=socket) as bus:
            evidence = _gather(bus, search)
    except (odsbus.NoDaemon, odsbus.Timeout) as error:
        start = start_command(socket_path(socket))
        cure = f"read its log, then restart its service or run `{start}`"
        if "systemctl" in str(error):
            cure = "`journalctl -u odsbus` says why it stopped"
        if "Permission denied" in str(error):
            cure = "run the doctor as a user who may use the bus"
        return [Finding("daemon", FAULT, str(error), cure)]
    return [
        *checks.daemon(evidence),
        *checks.interface(evidence),
        *checks.keys(evidence),
        *reach.multicast(evidence),
        *reach.mtu(evidence),
        *checks.buffers(evidence),
        *checks.versions(evidence),
        *checks.settings(evidence),
        *checks.troubles(evidence),
        *checks.loss(evidence),
    ]


def _gather(bus: odsbus.Bus, search: bool) -> Evidence:
    _await_joins(bus)
    for _ in range(_MAX_SURVEYS):
        answers, status = reports.ask(bus, "network"), bus.status()
        names = {report["host"] for report in answers.reports}
        probed = not any(names.intersection(report["unprobed"]) for report in answers.reports)
        if probed and _hearing(status) == _hearing(answers.status):
            break
    evidence = Evidence(status, answers.reports, answers.unanswered, [])
    if not evidence.uses_udp:
        return evidence
    # Listening joins the group, which a machine that is meant to be local only must not show.
    everywhere = search or not (evidence.heard or status["local_only"])
    if everywhere or not all(host["heard"] or host["state"] == "gone" for host in evidence.near):
        return dataclasses.replace(evidence, overheard=overhear(status, everywhere))
    return evidence


def _hearing(status: dict[str, Any]) -> list[tuple[str, str, bool, bool]]:
    """If this changes during a survey, its reports are from before a fault that is now known."""
    return [(one["name"], one["state"], one["heard"], one["hears_us"]) for one in status["hosts"]]


def _await_joins(bus: odsbus.Bus) -> None:
    """It takes a daemon a lease to tell a host that is joining from one that cannot."""
    status = bus.status()
    until = time.monotonic() + 2 * status["lease_s"] + _SETTLING_S
    while _is_settling(status) and time.monotonic() < until:
        time.sleep(0.1)
        status = bus.status()


def _is_settling(status: dict[str, Any]) -> bool:
    expected = any(host["state"] == "expected" for host in status["hosts"])
    return bool(expected or status["joining"] or status["uptime_s"] < _SETTLING_S)
