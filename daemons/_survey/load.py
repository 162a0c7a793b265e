"""The load of the bus: the rates between two surveys. None stands for what is not known."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from odsbus.daemons._survey.reports import Survey

_RATES = {
    "published_per_s": "records_published",
    "packets_sent_per_s": "packets_sent",
    "packets_received_per_s": "packets_received",
    "naks_per_s": "naks_sent",
    "repairs_per_s": "repairs_sent",
}
_GAUGES = ("version", "address", "uptime_s", "objects", "backlog_bytes", "lag_s", "queued_packets")
_FIGURES = (*_GAUGES, *_RATES, "loss_percent", "lost", "clients", "owed")

_Fields = dict[str, Any]


def load_between(before: Survey, now: Survey, own_name: str) -> _Fields:
    earlier = {report["host_id"]: report for report in before.reports}
    hosts, clients, listeners = list(_hosts_without_report(before, now)), [], []
    for report in now.reports:
        then = earlier.get(report["host_id"])
        if then and report["uptime_s"] <= then["uptime_s"]:  # It has restarted.
            then = None
        hosts.append(_host(then, report))
        clients += [one for one in _clients(then, report) if one["name"] != own_name]
        listeners += [{"host": report["host"]} | one for one in report["ledger"]["listeners"]]
    hosts.sort(key=lambda host: (host["state"] == "up", not host["troubles"], host["name"]))
    clients.sort(key=_urgency)
    listeners.sort(key=lambda listener: -listener["backlog"])
    return {"time": datetime.now(UTC), "hosts": hosts, "clients": clients, "listeners": listeners}


def _hosts_without_report(before: Survey, survey: Survey) -> Iterator[_Fields]:
    """Hosts of other sites are not asked, so they are shown as this host sees them."""
    status, reported = survey.status, {report["host_id"] for report in survey.reports}
    blank: _Fields = dict.fromkeys(_FIGURES) | {"troubles": []}
    for host in status["hosts"]:
        if host["host_id"] not in reported:
            state = "no answer" if host["state"] == "up" and not host["site"] else host["state"]
            known = {"name": host["name"], "site": host["site"], "state": state}
            row = known | blank | {"address": host["address"]}
            # It has not acknowledged the last survey, though it has had a lease to do so.
            is_stuck = host["name"] in before.unanswered and host["packets_unacknowledged"]
            if is_stuck and host["hears_us"] and host["name"] in survey.unanswered:
                text = f"it is heard, but no data from {status['host']} gets through to it"
                row |= {"loss_percent": 100.0, "troubles": [f"{text}: run `odsbus doctor`"]}
            yield row
    names = {host["name"] for host in status["hosts"]} | {one["host"] for one in survey.reports}
    for name in sorted({*status["missing"], *survey.unanswered} - names):
        yield {"name": name, "site": None, "state": "no answer"} | blank


def _host(then: _Fields | None, report: _Fields) -> _Fields:
    counters = report["counters"]
    rates = dict[str, float | None].fromkeys([*_RATES, "loss_percent"])
    if then:
        seconds = report["uptime_s"] - then["uptime_s"]
        increase = {
            name: max(0, count - then["counters"][name]) for name, count in counters.items()
        }
        increase["repairs_sent"] += increase["repeats_sent"]
        rates |= {rate: round(increase[name] / seconds, 1) for rate, name in _RATES.items()}
        missed, due = (report["loss"][name] - then["loss"][name] for name in ("missed", "due"))
        if report["loss"]["window_s"]:
            rates["loss_percent"] = round(100 * max(0, missed) / max(1, missed, due), 2)
    return {
        "name": report["host"],
        "site": None,
        "state": "up",
        **{name: report[name] for name in _GAUGES},
        **rates,
        "lost": counters["unrepaired_losses"],
        "clients": report["client_count"] - report["own"],
        "owed": None if report["ledger_unknown"] else report["ledger"]["owed"],
        "troubles": [condition["text"] for condition in report["conditions"]],
    }


def _clients(then: _Fields | None, report: _Fields) -> Iterator[_Fields]:
    earlier = {client["connection"]: client for client in then["clients"]} if then else {}
    for client in report["clients"]:
        rates: _Fields = {"published_per_s": None, "delivered_per_s": None}
        if then and (was := earlier.get(client["connection"])):
            seconds = report["uptime_s"] - then["uptime_s"]
            for name in ("published", "delivered"):
                rates[f"{name}_per_s"] = round(max(0, client[name] - was[name]) / seconds, 1)
        yield {
            "name": client["name"],
            "host": report["host"],
            "state": reader_state(client),
            **{
                name: client[name]
                for name in ("pid", "objects", "backlog_bytes", "lag_s", "lagging", "gaps")
            },
            **rates,
        }


def reader_state(reader: _Fields) -> str:
    """Of a client, or of one of its subscriptions."""
    return next((state for state in ("silent", "slow", "lagging") if reader.get(state)), "up")


def _urgency(client: _Fields) -> tuple[bool, float, str, str]:
    traffic = (client["published_per_s"] or 0) + (client["delivered_per_s"] or 0)
    return client["state"] == "up", -traffic, client["host"], client["name"]
