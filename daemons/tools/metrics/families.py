"""A daemon's status as Prometheus metrics. docs/diagnosis.md lists them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from odsbus._protocol.kinds import ANY_OTHER_HOST

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_MAX_CLIENTS = 200  # Names with series of their own. The rest share those of the unnamed.
_GAUGES = {
    "uptime_seconds": ("uptime_s", "Time since the daemon started."),
    "objects": ("objects", "Objects owned on this host."),
    "watched_objects": ("watched_objects", "Objects that this host's watches show."),
    "queued_packets": ("queued_packets", "Packets that wait to be sent."),
    "repair_window_bytes": ("repair_window_bytes", "Sent packets kept for repair."),
}
# The metric's name, by its place in the status. A daemon gives these once it has measured them.
_RESOURCES = {
    ("state_disk", "free_bytes"): ("state_disk_free_bytes", "Free space for the state folder."),
    ("state_disk", "size_bytes"): ("state_disk_bytes", "The size of that disk."),
    ("open_files", "count"): ("open_files", "The daemon's file descriptors."),
    ("open_files", "limit"): ("open_files_limit", "How many it may have."),
}
_CLIENT_GAUGES = {
    "backlog_bytes": "Events that the client has not yet read.",
    "slow": "Connections that read too slowly for back-pressure.",
    "lagging": "Connections that are further behind than lag_warning_s.",
    "silent": "Connections that have been silent for a lease.",
    "objects": "Objects that the client owns.",
}
_CLIENT_COUNTERS = {
    "published": "Records that the client has sent since it connected.",
    "delivered": "Events for the client's open subscriptions, watches and servants.",
}

_Fields = dict[str, Any]


@dataclass
class _Scrape(Collector):
    """Hands prometheus-client the metrics of one scrape."""

    status: _Fields
    healthy: bool

    def collect(self) -> Iterator[Metric]:
        is_up = "error" not in self.status
        yield GaugeMetricFamily("odsbus_up", "Whether the daemon answers.", is_up)
        yield GaugeMetricFamily("odsbus_healthy", "Whether /health gives 200.", self.healthy)
        if is_up:
            for metrics_of in _daemon, _certificate, _lans, _hosts, _sites, _clients, _ledger:
                yield from metrics_of(self.status)


def exposition(status: _Fields, healthy: bool) -> bytes:
    return generate_latest(_Scrape(status, healthy))


def _family(name: str, about: str, label: str, values: Iterable[tuple[str, float]]) -> Metric:
    """Values with one label are added up, since Prometheus refuses a series that repeats."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family, sums = kind(f"odsbus_{name}", about, labels=[label]), dict[str, float]()
    for key, value in values:
        sums[key] = sums.get(key, 0) + value
    for key, value in sums.items():
        family.add_metric([key], value)
    return family


def _daemon(status: _Fields) -> Iterator[Metric]:
    info = GaugeMetricFamily("odsbus_info", "The daemon.", labels=["host", "version", "key"])
    info.add_metric([status["host"], status["version"], "".join(status["keys"][:1])], 1)
    yield info
    for name, (field, about) in _GAUGES.items():
        yield GaugeMetricFamily(f"odsbus_{name}", about, status[field])
    for (part, field), (name, about) in _RESOURCES.items():
        if part in status:
            yield GaugeMetricFamily(f"odsbus_{name}", about, status[part][field])
    if loss := status.get("loss"):
        about = "The share of other hosts' packets that was missed at first, lately."
        yield GaugeMetricFamily("odsbus_recent_loss_ratio", about, loss["percent"] / 100)
    dropped = []
    for name, count in status["counters"].items():
        if name.startswith("dropped_"):
            dropped.append((name.removeprefix("dropped_"), count))
        else:
            about = f"The count of {name.replace('_', ' ')}."
            yield CounterMetricFamily(f"odsbus_{name}_total", about, count)
    yield _family("dropped_packets_total", "Packets that were not used.", "reason", dropped)
    yield _family("advisories_total", "Advisories given.", "topic", status["advisories"].items())
    topics = Counter(condition["topic"] for condition in status["conditions"])
    yield _family("troubles", "Troubles that last.", "topic", topics.items())


def _certificate(status: _Fields) -> Iterator[Metric]:
    if own := status.get("certificate"):
        expires = datetime.fromisoformat(own["expires"]).timestamp()
        about = "When this host's certificate, or its authority's, expires."
        yield GaugeMetricFamily("odsbus_certificate_expiry_timestamp_seconds", about, expires)
        about = "Revoked certificates that this host knows of."
        yield GaugeMetricFamily("odsbus_certificate_revocations", about, own["revocations"])


def _lans(status: _Fields) -> Iterator[Metric]:
    if "lans" not in status:
        return
    about = "Whether that LAN has a fault at that host, as seen from here."
    family = GaugeMetricFamily("odsbus_lan_fault", about, labels=["host", "lan"])
    up = {one["name"] for one in status["hosts"] if one["state"] == "up" and not one["site"]}
    supervised = up.difference(status["single_lan_hosts"]) | {status["host"]}
    for lan in status["lans"]:
        faulty = {fault["host"] for fault in lan["faults"]}
        for name in sorted(supervised | faulty):
            family.add_metric([name, lan["lan"]], name in faulty)
    yield family


def _hosts(status: _Fields) -> Iterator[Metric]:
    hosts, missing = status["hosts"], status["missing"]
    names = sorted({host["name"] for host in hosts} | set(missing) - {ANY_OTHER_HOST})
    yield GaugeMetricFamily("odsbus_hosts_missing", "Expected hosts that are not up.", len(missing))
    up = [(name, name not in missing) for name in names]
    yield _family("peer_up", "Whether that host is up, as seen from here.", "peer", up)
    near = [host for host in hosts if not host["site"]]
    in_pace = {host["name"]: host["in_pace"] for host in near}
    yield _family("peer_in_pace", "Whether this host waits for it.", "peer", in_pace.items())
    missed = [(host["name"], host["packets_missed"]) for host in near]
    yield _family("peer_packets_missed_total", "Its packets that needed repair.", "peer", missed)


def _sites(status: _Fields) -> Iterator[Metric]:
    hops = {route["site"]: route["hops"] for route in status["routes"]}
    known = sorted({host["site"] for host in status["hosts"] if host["site"]} | hops.keys())
    working = {route["site"] for route in status["routes"] if not route["late"]}
    up = [(site, site in working) for site in known]
    yield _family("site_up", "Whether this host has a working route there.", "site", up)
    yield _family("site_hops", "The links on that route.", "site", hops.items())


def _clients(status: _Fields) -> Iterator[Metric]:
    """A client without a name has a new one at each start, which would be a new series."""
    clients = status["clients"]
    yield GaugeMetricFamily("odsbus_clients", "Connected clients.", len(clients))
    names = set(sorted({one["name"] for one in clients if one["named"]})[:_MAX_CLIENTS])
    labelled = [(one["name"] if one["name"] in names else "", one) for one in clients]
    for field, about in _CLIENT_GAUGES.items():
        values = [(label, one[field]) for label, one in labelled if field in one]
        yield _family(f"client_{field}", about, "client", values)
    lags = [(label, one["lag_s"]) for label, one in labelled if one.get("lag_s") is not None]
    worst = dict(sorted(lags))  # The last of each label is its highest.
    about = "The age of the oldest event that the client has not read."
    yield _family("client_lag_seconds", about, "client", worst.items())
    for field, about in _CLIENT_COUNTERS.items():
        values = [(label, one[field]) for label, one in labelled if label]
        yield _family(f"client_{field}_total", about, "client", values)


def _ledger(status: _Fields) -> Iterator[Metric]:
    if status["ledger_in_use"]:
        yield GaugeMetricFamily("odsbus_ledger_up", "Whether it answers.", bool(status["ledger"]))
    if not (ledger := status["ledger"]):
        return
    yield GaugeMetricFamily("odsbus_ledger_bytes", "The ledger's size.", ledger["used_bytes"])
    yield GaugeMetricFamily("odsbus_ledger_limit_bytes", "Its limit.", ledger["limit_bytes"])
    owed = [(one["name"], one["backlog"]) for one in ledger["listeners"]]
    yield _family("listener_backlog", "Certified messages owed to it.", "listener", owed)
    ages = [(one["name"], one["oldest_s"] or 0) for one in ledger["listeners"]]
    yield _family("listener_oldest_seconds", "The age of the oldest of those.", "listener", ages)
