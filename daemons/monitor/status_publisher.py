"""Publishes the objects `MONITOR` and `RULE.<name>`: the monitor's load and its problems."""

import logging
from contextlib import suppress
from typing import Any

import odsbus
from odsbus.daemons.monitor.evaluation.engine import BatchResult, RuleEngine

_MAX_PROBLEMS = 20

_log = logging.getLogger("odsbus.monitor")


class StatusPublisher:
    """Keeps those objects up to date with the latest batch, and logs each new problem."""

    def __init__(self, domain: odsbus.Domain, engine: RuleEngine) -> None:
        self._domain, self._engine = domain, engine
        self._result = BatchResult()
        self._rules: dict[str, odsbus.OwnedObject] = {}
        self._logged: set[str] = set()
        self._monitor_object = domain.create("MONITOR", self._figures(["it is starting"]))

    def tags(self) -> set[str]:
        return {one.tag for one in self._rules.values()}

    def note(self, result: BatchResult) -> None:
        if result.cycles:
            self._result = result

    def publish(self, problems: list[str]) -> None:
        engine, result = self._engine, self._result
        count = len(result.cycles)
        rules: dict[str, dict[str, Any]] = {
            name: {"alerts": 0, "cycle_ms": None, "error": fault, "lacks": []}
            for name, fault in engine.catalog.broken.items()
        }
        for name, rule in engine.rules.items():
            needed = [view.name for view in engine.catalog.needed_by([name])]
            shared = [one for one in needed if one == name or one not in engine.names]
            spent = [result.outcomes[one].seconds for one in shared if one in result.outcomes]
            cycle_ms = round(1000 * sum(spent) / count, 1) if spent else None
            outcome = result.outcomes.get(name)
            error = outcome.unanswered.get(count - 1) if outcome else None
            alerts = len(rule.alert_set.raised)
            rules[name] = {"alerts": alerts, "cycle_ms": cycle_ms, "error": error, "lacks": []}
        for name, rule in engine.suspended.items():
            rules[name]["alerts"] = len(rule.alert_set.raised)
        self._log({*problems, *(str(one["error"]) for one in rules.values() if one["error"])})
        for name, rule in engine.rules.items():  # No fault, so it is not logged.
            if lacks := rule.view.lacks:
                rules[name] |= {"error": f"it needs {' and '.join(lacks)}", "lacks": list(lacks)}
        try:
            _write(self._monitor_object, self._figures(problems))
        except odsbus.NotOwner:
            problem = f"another monitor has taken over in {self._domain.name}"
            raise odsbus.NotOwner(problem) from None
        for name in self._rules.keys() - rules.keys():
            with suppress(odsbus.NotOwner):
                self._rules.pop(name).delete()
        for name, attributes in rules.items():
            with suppress(KeyError, odsbus.NotOwner):
                _write(self._rules[name], attributes)
                continue
            self._rules[name] = self._domain.create(f"RULE.{name}", attributes)

    def _figures(self, problems: list[str]) -> dict[str, Any]:
        result = self._result
        last = result.cycles[-1] if result.cycles else None
        return {
            "time": last and last.now,
            "cycle_ms": last and round(1000 * result.seconds / len(result.cycles), 1),
            "tracks": last and len(last.aircraft),
            "stale_tracks": last and len(last.stale),
            "unjudged_tracks": last and sum(self._engine.unjudged.now.values()),
            "problems": problems[:_MAX_PROBLEMS],
        }

    def _log(self, problems: set[str]) -> None:
        for problem in sorted(problems - self._logged):
            _log.warning("%s", problem)
        self._logged = problems


def _write(owned: odsbus.OwnedObject, attributes: dict[str, Any]) -> None:
    if not owned.owned or owned.attributes != attributes:
        owned.update(attributes)
