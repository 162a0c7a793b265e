"""Requests a report from every host of this site, through this host's daemon."""

import contextlib
import math
import zlib
from dataclasses import dataclass
from typing import Any

import odsbus
from odsbus._protocol.values.decode import decode
from odsbus._socket_path import SocketPath

IF_ALONE = "If this host is meant to be alone, set `alone = true` under [daemon], or give --alone"

_MAX_REPORT_BYTES = 4 * 1024 * 1024
_DAEMON_MARGIN_S = 5.0  # What the daemon may take, beyond the survey's own time.
_LEDGER_TIMEOUT_S = 2.0

# The fields of each report, with the default to use if another release omits or mistypes one.
# `float` stands for a figure that is None if it is not known.
_DAEMON = {
    "host_id": "",
    "version": "unknown",
    "uptime_s": 0.0,
    "lease_s": 0.0,
    "socket_buffer_bytes": 0,
    "receive_buffer_bytes": 0,
    "carrier": "",
    "interface": "",
    "address": "",
    "mtu": 0,
    "packet_bytes": 0,
    "keys": [""],
    "dropped_keys": [""],
    "certificate": {"serial": "", "expires": ""},
    "lans": [{"lan": "", "faults": [{"host": "", "fault": "", "text": "", "cure": ""}]}],
    "hosts": [{"name": "", "state": "", "heard": False, "hears_us": True, "packets_awaited": 0}],
    "unjoined": [""],
    "conditions": [{"topic": "", "host": "", "key": "", "text": ""}],
    "objects": 0,
    "queued_packets": 0,
    "loss": {"missed": 0, "due": 0, "window_s": 0.0, "senders": [{"name": "", "percent": 0.0}]},
    "counters": {
        "records_published": 0,
        "packets_sent": 0,
        "packets_received": 0,
        "naks_sent": 0,
        "repairs_sent": 0,
        "repeats_sent": 0,
        "unrepaired_losses": 0,
    },
}
_READER = {
    "backlog_bytes": 0,
    "gaps": 0,
    "slow": False,
    "silent": False,
    "lag_s": float,
    "lagging": False,
}
_LISTENER = {"name": "", "connected": False, "backlog": 0, "oldest_s": float}
_CLIENT = {"name": "", "pid": 0, "connection": 0, "objects": 0, "published": 0, "delivered": 0}
_FILTERS = {"filtered": False, "excluded": False, "deadband": False}
_TAKER = {"client": "", "kind": "", "pattern": "", "durable": ""}
_SHAPES: dict[str, dict[str, Any]] = {
    "load": _DAEMON
    | {
        "clients": [_CLIENT | _READER],
        "client_count": 0,
        "domains": [""],
        "backlog_bytes": 0,
        "lag_s": float,
        "ledger_unknown": False,
        "ledger": {"owed": 0, "listeners": [_LISTENER]},
    },
    "network": _DAEMON | {"unprobed": [""]},
    "listener": {"known": False, "checked": False},
    "subject": {
        "seen": [{"client": "", "count": 0}],
        "publishers": [{"client": "", "pid": 0}],
        "takers": [_TAKER | _READER | _FILTERS | {"group": "", "active": False}],
        "stopped_early": False,
        "left_out": 0,
        "owners": [{"client": "", "state": ""}],
        "far_owner": "",
        "stale": "",
        "away": [""],
        "events": [
            {
                "topic": "",
                "text": "",
                "times": 0,
                "ago_s": 0.0,
                "sender": "",
                "action": "",
                "refused": "",
            }
        ],
        "similar": [{"subject": "", "client": ""}],
        "similar_takers": [{"client": "", "kind": "", "pattern": ""}],
    },
}


@dataclass(frozen=True, slots=True)
class Survey:
    """The reports that the hosts returned for one request."""

    status: dict[str, Any]  # This host's status, just before the survey.
    reports: list[dict[str, Any]]  # Each with its `host`, and whether that is our `own`.
    unanswered: list[str]  # Hosts that were up, and gave no report that could be read.


def run_survey(bus: odsbus.Bus, topic: str, subject: str = "", listen_s: float = 0.0) -> Survey:
    status = bus.status()
    timeout_s = listen_s + status["lease_s"] + _DAEMON_MARGIN_S
    answer = bus._request("survey", timeout_s, topic=topic, subject=subject, listen_s=listen_s)
    reports, unanswered = [], answer["unanswered"]
    for one in answer["reports"]:
        if (report := read_report(topic, one["data"])) is None:
            unanswered.append(one["host"])
        else:
            reports.append(report | {"host": one["host"], "own": one["own"]})
    reports.sort(key=lambda report: report["host"])
    return Survey(status, reports, sorted(unanswered))


def read_report(topic: str, data: bytes) -> dict[str, Any] | None:
    with contextlib.suppress(zlib.error, ValueError):
        report = decode(zlib.decompressobj().decompress(data, _MAX_REPORT_BYTES))
        if type(report) is dict:
            return dict(_shaped(report, _SHAPES[topic]))
    return None


def _shaped(value: Any, shape: Any) -> Any:
    if type(shape) is dict:
        fields = value if type(value) is dict else {}
        return {name: _shaped(fields.get(name), part) for name, part in shape.items()}
    if type(shape) is list:
        return [_shaped(item, shape[0]) for item in value] if type(value) is list else []
    if shape is float:
        return value if type(value) is float and math.isfinite(value) else None
    is_sound = type(value) is type(shape) and (type(value) is not float or math.isfinite(value))
    return value if is_sound else shape


def host_status(socket: SocketPath, with_ledger: bool = True) -> dict[str, Any]:
    """This host's status, without the client that asks. Its `ledger` is None if the ledger is
    unused, failed or stuck."""
    with odsbus.connect(socket=socket) as bus:
        status = bus.status()
        status["ledger"] = None
        status["clients"] = [one for one in status["clients"] if one["name"] != bus.name]
        if with_ledger and status["ledger_in_use"]:
            with contextlib.suppress(odsbus.Refused, odsbus.Timeout):
                status["ledger"] = bus._request("ledger", _LEDGER_TIMEOUT_S)
    return status
