"""Surveys the bus for the console, and keeps a quarter of an hour of it."""

import logging
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any

import odsbus
from odsbus._bounded import BoundedDict
from odsbus.daemons._survey import reports
from odsbus.daemons._survey.load import load_between

_WATCHED_S, _UNWATCHED_S = 2.0, 10.0  # Between surveys. Each costs every host a report.
_REFUSED_S = 60.0
_HISTORY_S = 900
_MAX_ADVISORIES = 200
_MAX_DOMAINS = 100
_CHARTED = ("published_per_s", "packets_sent_per_s", "loss_percent", "repairs_per_s")

_log = logging.getLogger("odsbus.web")


class HealthCollector:
    """Collects the hosts' load and advisories, on a thread because a survey can take a lease."""

    def __init__(self, bus_socket: str | Path | None) -> None:
        self._bus_socket = bus_socket
        self._latest: dict[str, Any] = {"error": "the first survey is not back yet"}
        self._history: deque[dict[str, Any]] = deque(maxlen=int(_HISTORY_S / _WATCHED_S))
        self._advisories: deque[dict[str, Any]] = deque(maxlen=_MAX_ADVISORIES)
        # Includes the domains of hosts that have died, since objects outlive their hosts.
        self._domains = BoundedDict[str, None](_MAX_DOMAINS)
        self._looked_at = threading.Event()
        threading.Thread(target=self._run, name="health", daemon=True).start()

    def report(self, since: float) -> dict[str, Any]:
        """The latest survey, and the history after `since`. `at` and `now` share one clock."""
        self._looked_at.set()
        now = time.monotonic()
        since = max(since if since <= now else 0, now - _HISTORY_S)
        return self._latest | {
            "now": now,
            "history": [point for point in list(self._history) if point["at"] > since],
            "advisories": list(self._advisories),
            "domains": sorted(list(self._domains)),  # noqa: C414 - list() is atomic.
        }

    def _run(self) -> None:
        while True:
            try:
                with odsbus.connect(socket=self._bus_socket) as bus:
                    self._listen(bus)
                    self._survey(bus)
            except odsbus.Error as error:
                self._latest = {"error": str(error)}
                time.sleep(_REFUSED_S if isinstance(error, odsbus.Refused) else _WATCHED_S / 2)
            except Exception:
                _log.exception("the console's survey failed; trying on")
                self._latest = {"error": "the survey failed: see the gateway's log"}
                time.sleep(_UNWATCHED_S)

    def _listen(self, bus: odsbus.Bus) -> None:
        try:
            bus.subscribe("_ODS.>", callback=self._note)
        except odsbus.Refused as error:
            self._note(odsbus.Gap(str(error)))

    def _note(self, event: odsbus.SubscriptionEvent) -> None:
        if isinstance(event, odsbus.Gap):
            topic, text = "gap", f"advisories may be missed: {event.reason}"
        else:
            topic, text = event.subject.removeprefix("_ODS."), event.value["text"]
        self._advisories.append({"time": time.time(), "topic": topic, "text": text})

    def _survey(self, bus: odsbus.Bus) -> None:
        before = None
        while True:
            pause_s = _WATCHED_S if before else _WATCHED_S / 4
            try:
                now = reports.run_survey(bus, "load")
            except odsbus.Error as error:
                self._latest, before = {"error": str(error)}, None
                time.sleep(_REFUSED_S if isinstance(error, odsbus.Refused) else _WATCHED_S / 2)
                continue
            if before:
                self._record(load_between(before, now, bus.name), now)
            time.sleep(pause_s)
            if before:
                self._looked_at.wait(_UNWATCHED_S - _WATCHED_S)
                self._looked_at.clear()
            before = now

    def _record(self, load: dict[str, Any], answers: reports.Survey) -> None:
        at, status = time.monotonic(), answers.status
        del load["time"]
        for name in [name for report in answers.reports for name in report["domains"]]:
            self._domains[name] = None
        figures = [[host["name"], *(host[name] for name in _CHARTED)] for host in load["hosts"]]
        self._history.append({"at": at, "hosts": figures})
        good_for_s = 2 * _WATCHED_S + status["lease_s"]
        self._latest = load | {"at": at, "good_for_s": good_for_s, "host": status["host"]}
