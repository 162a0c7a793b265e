"""Gathers the evidence, and puts it through the checks."""

import dataclasses
import os
import time
from typing import Any

import odsbus
from odsbus._client.daemon_socket import connect_socket
from odsbus._socket_path import SYSTEM_SOCKET, socket_path, start_command
from odsbus.daemons._survey import reports
from odsbus.daemons.tools.doctor import (
    certificate_checks,
    key_checks,
    lan_checks,
    mtu_checks,
    network_checks,
    setup_checks,
    trouble_checks,
)
from odsbus.daemons.tools.doctor.findings import FAULT, Evidence, Finding
from odsbus.daemons.tools.doctor.sniffing import sniff_hosts

_MAX_SURVEYS = 6  # An MTU probe can be lost by chance, so the survey is repeated.
_SETTLING_S = 1.0  # By then a daemon has heard every host, and named those with other keys.
# By words of the daemon's refusal. Such a daemon works, and a restart would cure nothing.
_CURES_FOR_REFUSAL = {
    "out of file descriptors": trouble_checks.RAISE_FILE_LIMIT,
    "(max_clients)": "stop a program that opens too many connections, or raise max_clients",
    "(max_user_clients)": "run the doctor as another user, or raise max_user_clients",
}


def diagnose(given_socket: str | None, search: bool) -> list[Finding]:
    try:
        with odsbus.connect(socket=given_socket) as bus:
            evidence = _gather(bus, search)
    except (odsbus.NoDaemon, odsbus.Timeout) as error:
        cures = (cure for words, cure in _CURES_FOR_REFUSAL.items() if words in str(error))
        cure = next(cures, None) or _cure_for_no_daemon(given_socket)
        return [Finding("daemon", FAULT, str(error), cure)]
    return [
        *setup_checks.daemon(evidence),
        *setup_checks.interface(evidence),
        *key_checks.keys(evidence),
        *certificate_checks.certificates(evidence),
        *lan_checks.lans(evidence),
        *network_checks.multicast(evidence),
        *mtu_checks.mtu(evidence),
        *setup_checks.buffers(evidence),
        *setup_checks.versions(evidence),
        *setup_checks.settings(evidence),
        *trouble_checks.troubles(evidence),
        *trouble_checks.loss(evidence),
    ]


def _cure_for_no_daemon(given: str | None) -> str:
    """Connects once more, because the cure depends on the system's error."""
    path = socket_path(given)
    try:
        connect_socket(path).close()
    except PermissionError:
        return "run the doctor as a user who may use the bus"
    except (FileNotFoundError, ConnectionRefusedError):
        is_chosen = given or os.environ.get("ODSBUS_SOCKET")
        has_service = os.path.isdir(os.path.dirname(SYSTEM_SOCKET))
        if has_service and (path == SYSTEM_SOCKET or not is_chosen):
            return "`journalctl -u odsbus` says why it stopped"
    except OSError:
        pass
    return f"read its log, then restart its service or run `{start_command(path)}`"


def _gather(bus: odsbus.Bus, search: bool) -> Evidence:
    _await_joins(bus)
    for _ in range(_MAX_SURVEYS):
        answers, status = reports.run_survey(bus, "network"), bus.status()
        names = {report["host"] for report in answers.reports}
        probed = not any(names.intersection(report["unprobed"]) for report in answers.reports)
        if probed and _connectivity(status) == _connectivity(answers.status):
            break
    evidence = Evidence(status, answers.reports, answers.unanswered, [])
    if not evidence.uses_udp:
        return evidence
    # Listening joins the group, which a machine that is meant to be local only must not show.
    everywhere = search or not (evidence.heard or status["local_only"])
    unheard = [one for one in evidence.site_hosts if not one["heard"] and one["state"] != "gone"]
    if everywhere or unheard:
        return dataclasses.replace(evidence, sniffed=sniff_hosts(status, everywhere))
    return evidence


def _connectivity(status: dict[str, Any]) -> list[tuple[str, str, bool, bool]]:
    """Who hears whom. If that changes during a survey, its reports are out of date."""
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
    # It takes longer to find a fault of one LAN, or a host that does not give its key.
    is_slower = "lans" in status or "certificate" in status
    settling_s = _SETTLING_S + is_slower * status["lease_s"]
    return bool(expected or status["joining"] or status["uptime_s"] < settling_s)
