"""Handles several sources for one entity: picks the preferred one, or summarises them."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from math import inf
from typing import Any

from odsbus._bounded import BoundedDict
from odsbus._protocol.values.json_form import from_json, to_json
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.rules import Rule
from odsbus.transports.datalink.store import LinkStore

MAX_ENTITIES = 10_000
MAX_SAMPLES = 100_000
TABLES = """
CREATE TABLE samples (id INTEGER PRIMARY KEY, owner TEXT, thing TEXT, time REAL, due REAL,
    source TEXT, security INTEGER, numbers TEXT, message TEXT);
CREATE INDEX samples_by_thing ON samples (owner, thing);
"""
_SAMPLES_OF_ENTITY = """SELECT time, source, security, numbers, message FROM samples
WHERE owner = ? AND thing = ? ORDER BY id"""


def _entity_of(pattern: str, content: MessageContent, settings: Rule) -> str:
    """The key of the entity: the message's subject, or the value of the field that `same` names."""
    named = content.fields.get(settings.get("same", ""))
    key = [content.subject] if named is None else [settings["same"], named]
    return to_json([pattern, *key])[:1000]


class SourcePreference:
    """Tracks when each source last reported on an entity, for the setting `prefer`."""

    def __init__(self) -> None:
        self._heard = BoundedDict[str, dict[str, float]](MAX_ENTITIES)

    def is_outranked(
        self, pattern: str, content: MessageContent, settings: Rule, now: float
    ) -> bool:
        if not (order := settings.get("prefer")):
            return False
        entity, source = _entity_of(pattern, content, settings), content.source
        heard = self._heard[entity] = self._heard.get(entity, {})
        if source in order:
            heard[source], order = now, order[: order.index(source)]
        if content.references.amends:
            return False  # The client may hold what this source sent earlier.
        return any(now - heard.get(one, -inf) < settings.get("prefer_s", 60) for one in order)


class Summariser:
    """Collects samples for the setting `summarise`, and makes a summary when a window ends.

    The samples are kept on disk, because their messages have been acknowledged to the bus.
    """

    def __init__(self, store: LinkStore, owner: str) -> None:
        self._store, self._owner = store, owner
        sql = "SELECT thing, min(due) FROM samples WHERE owner = ? GROUP BY thing"
        self._due: dict[str, float] = dict(store.run(sql, owner))
        self._count: int = store.run("SELECT count(*) FROM samples WHERE owner = ?", owner)[0][0]

    def gather(
        self, pattern: str, content: MessageContent, security: int, settings: Rule, now: float
    ) -> bool:
        """Stores the message as a sample. Returns False if it must be sent unchanged instead."""
        if "summarise" not in settings or type(value := content.value) is not dict:
            return False
        numbers = {
            name: value[name]
            for name in settings["summarise"]
            if type(value.get(name)) in (int, float) and abs(value[name]) < 1e100
        }
        message = to_json([pattern, content.subject, value, content.headers])
        is_full = self._count >= MAX_SAMPLES or len(self._due) >= MAX_ENTITIES
        if not numbers or len(message) > 10_000 or is_full:
            return False
        entity = _entity_of(pattern, content, settings)
        due = self._due.setdefault(entity, now + settings.get("window_s", 10))
        row = self._owner, entity, now, due, content.source, security, to_json(numbers), message
        self._store.insert("samples", None, *row)
        self._count += 1
        return True

    def take_due(self, now: float, publisher: str) -> Iterator[tuple[str, MessageContent]]:
        """Yields the last message of each ended window, with statistics in place of its numbers."""
        for entity in [one for one, due in self._due.items() if due <= now]:
            del self._due[entity]
            rows = self._store.run(_SAMPLES_OF_ENTITY, self._owner, entity)
            self._store.delete("samples", owner=self._owner, thing=entity)
            self._count -= len(rows)
            series = defaultdict(list)
            for time, source, _, numbers, _ in rows:
                for name, number in from_json(numbers).items():
                    series[name].append((time, source, number))
            pattern, subject, value, headers = from_json(rows[-1][4])
            value |= {name: summary_statistics(one) for name, one in series.items()}
            headers["source"] = ", ".join(sorted({row[1] for row in rows}))
            headers["security"] = max(row[2] for row in rows)
            step = f"summarised {', '.join(series)} over {len(rows)} messages"
            yield pattern, MessageContent(subject, value, publisher, headers, [step])


def summary_statistics(samples: list[tuple[float, str, float]]) -> dict[str, Any]:
    """The trend is a least-squares slope within each source, so offsets between them add none."""
    numbers, products, squares = [one[2] for one in samples], 0.0, 0.0
    by_source: dict[str, list[tuple[float, float]]] = {}
    for time, source, number in samples:
        by_source.setdefault(source, []).append((time - samples[0][0], number))
    for own in by_source.values():
        mean_time, mean = map(statistics.fmean, zip(*own, strict=True))
        products += sum((time - mean_time) * (number - mean) for time, number in own)
        squares += sum((time - mean_time) ** 2 for time, _ in own)
    return {
        "count": len(numbers),
        "mean": _short(statistics.fmean(numbers)),
        "deviation": _short(statistics.pstdev(numbers)),
        "min": min(numbers),
        "max": max(numbers),
        "trend_per_s": _short(products / squares) if squares > 1e-6 else None,
    }


def _short(number: float) -> float:
    return float(f"{number:.10g}")
