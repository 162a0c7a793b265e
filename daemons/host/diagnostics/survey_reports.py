"""This host's reports for surveys."""

from collections.abc import Generator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from odsbus._errors import DecodeError
from odsbus._protocol.messages.hosts import SurveyRequest
from odsbus._protocol.messages.name_checks import checked_by, checked_name
from odsbus._protocol.subjects import check_subject
from odsbus.daemons.host.diagnostics import status, subject_report
from odsbus.daemons.host.diagnostics.inspected_subsystems import InspectedState
from odsbus.daemons.host.subsystem_base import Subsystem
from odsbus.transports.certified import upkeep
from odsbus.transports.certified.ledger import Failure

MAX_LISTEN_S = 60.0
_MAX_CLIENTS = 100  # In one report, the troubled and the busy first.
_MAX_LISTENERS = 20
_MAX_DOMAINS = 20
_LEDGER_FRESH_S = 5.0  # Counting a large backlog delays the commits behind it.
_LEDGER_PATIENCE = 1 / 6  # Of the lease.
_PROBE_COUNTS_S = 15.0

Report = Generator[float, None, dict[str, Any]]  # It yields the time at which to go on.


class SurveyQuery(NamedTuple):
    """A survey's topic and arguments, once they are checked."""

    topic: str
    subject: str
    listen_s: float


def read_query(request: SurveyRequest) -> SurveyQuery | None:
    """None for the topic of a later release."""
    topic, subject, listen_s = request.topic, request.subject, request.listen_s
    if topic not in ("load", "network", "subject", "domains", "listener"):
        return None
    if topic == "listener":
        return SurveyQuery(topic, checked_name(subject or ""), 0.0)
    if topic != "subject":
        return SurveyQuery(topic, "", 0.0)
    if subject is None or listen_s is None:
        raise DecodeError("a survey of a subject lacks `subject` or `listen_s`")
    checked_by(check_subject, subject)
    if not 0 <= listen_s <= MAX_LISTEN_S:
        raise DecodeError(f"a survey may listen for 0 to {MAX_LISTEN_S:.0f} s")
    return SurveyQuery(topic, subject, listen_s)


class SurveyReports(Subsystem):
    """Makes this host's report on a topic, a slice at a time."""

    def __init__(self, host: InspectedState) -> None:
        super().__init__(host)
        self._host = host
        self._ledger: dict[str, Any] | None = None
        self._ledger_due_at = 0.0
        self._counting = False

    def make(self, query: SurveyQuery) -> Report:
        if query.topic == "subject":
            return subject_report.make(self._host, query.subject.encode(), query.listen_s)
        if query.topic == "listener":
            return self._listener(query.subject)
        return {"load": self._load, "network": self._network, "domains": self._domains}[
            query.topic
        ]()

    def _domains(self) -> Report:
        yield from ()
        return {"domains": [name.decode() for name in self._host.owners.domains]}

    def _listener(self, name: str) -> Report:
        """Only this host's ledger knows of a listener that `certify` has named here."""
        queue, found = self._host.ledger_queue, list[object]()
        if not queue.in_use:
            return {"known": False, "checked": True}
        queue.submit(partial(upkeep.has_listener, name=name), found.append)
        until = self._clock.now + self._lease_s / 2
        while not found and self._clock.now < until:
            yield self._clock.now + 0.005
        return {"known": found == [True], "checked": found in ([True], [False])}

    def _daemon(self) -> dict[str, Any]:
        """Only hosts with a problem are listed, or a survey would grow with the square of their
        number."""
        report = status.describe_daemon(self._host)
        near = [one for one in report["hosts"] if not one["site"]]
        report["packets_missed"] = sum(one["packets_missed"] for one in near)
        report["hosts"] = [one for one in near if one["state"] != "up" or not one["hears_us"]]
        return report

    def _load(self) -> Report:
        clients, queue = list[dict[str, Any]](), self._host.ledger_queue
        if queue.in_use and not self._counting and self._clock.now >= self._ledger_due_at:
            self._counting = True
            queue.submit(upkeep.describe, self._handle_counted)
        until = self._clock.now + self._lease_s * _LEDGER_PATIENCE
        while self._counting and self._clock.now < until:
            yield self._clock.now + 0.005
        yield from status.describe_clients(self._host, clients)
        clients.sort(key=_urgency, reverse=True)
        ledger = self._ledger if self._clock.now < self._ledger_due_at + _LEDGER_FRESH_S else None
        return self._daemon() | {
            "clients": clients[:_MAX_CLIENTS],
            "client_count": len(clients),
            "domains": [name.decode() for name in islice(self._host.owners.domains, _MAX_DOMAINS)],
            "backlog_bytes": sum(one["backlog_bytes"] for one in clients),
            "lag_s": max((one["lag_s"] or 0.0 for one in clients), default=0.0),
            "ledger": ledger,
            "ledger_unknown": queue.in_use and ledger is None,
        }

    def _handle_counted(self, ledger: dict[str, Any] | Failure) -> None:
        self._counting, self._ledger_due_at = False, self._clock.now + _LEDGER_FRESH_S
        if isinstance(ledger, Failure):
            self._ledger = None
            return
        owed = [one for one in ledger["listeners"] if one["backlog"]]
        owed.sort(key=lambda one: one["backlog"], reverse=True)
        self._ledger = {
            "owed": sum(one["backlog"] for one in owed),
            "listeners": [
                {key: one[key] for key in ("name", "connected", "backlog", "oldest_s")}
                for one in owed[:_MAX_LISTENERS]
            ],
        }

    def _network(self) -> Report:
        """Report whose probes have not come lately, and send a probe for the next survey."""
        # If all hosts probed at once, they would fill buffers.
        yield self._clock.now + self._rng.random() * self._roster.spacing_s
        self._engine.probe(self._clock.now)
        unprobed = [
            peer.identity.name
            for peer in self._engine.members.peers.values()
            if self._clock.now - peer.heard_at <= self._lease_s
            and self._clock.now - peer.probed_at > _PROBE_COUNTS_S
        ]
        return self._daemon() | {"unprobed": unprobed}


def _urgency(client: dict[str, Any]) -> tuple[bool, int]:
    is_troubled = client["slow"] or client["silent"] or client["lagging"]
    return is_troubled, client["published"] + client["delivered"]
