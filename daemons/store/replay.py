"""Plays a period of a recording into a domain."""

import sys
import time
from typing import Any

import odsbus
from odsbus._cli.text import counted, listed
from odsbus._protocol.values.json_form import from_json, plain
from odsbus.daemons._recording.reader import LogEntry, Recording, iso, warn_of_missing

_SYNC_S = 30
_LONGEST_HOLE_S = 2.0  # A period in which the recorder did not run is cut to this.


def choose_source(recording: Recording, wanted: str | None) -> str | None:
    domains = recording.domains()
    if wanted is None and len(domains) > 1:
        raise ValueError(f"the store has the domains {listed(domains)}: choose one with --source")
    if wanted is not None and wanted not in domains:
        raise ValueError(f"the store has no domain {wanted!r}; it has {listed(domains) or 'none'}")
    return wanted or next(iter(domains), None)


def clear_domain(domain: odsbus.Domain, is_source: bool) -> None:
    """Purges the stale objects that an earlier replay left.

    Raises Refused if objects in the domain may have a real owner.
    """
    with domain.watch(">", [], max_age=None) as watch:
        while not isinstance(event := watch.get(_SYNC_S), odsbus.Synced):
            pass
        objects = dict(watch.objects.items())
        if live := [tag for tag, state in objects.items() if not state.stale]:
            raise odsbus.Refused(
                f"the domain {domain.name} has {counted(len(live), 'live object')}, such as "
                f"{plain(live[0])}: replay into one of its own"
            )
        if is_source and (objects or event.missing):
            raise odsbus.Refused(
                f"{domain.name} is the domain that was recorded, and its owners may come back: "
                "replay into one of its own"
            )
        if event.missing and not watch.synced:
            raise odsbus.Refused(
                f"{domain.name} may have owners on a missing host ({listed(event.missing)}): "
                "see `odsbus status`, or replay into another domain"
            )
        domain.purge(">")
        while watch.objects:
            if isinstance(watch.get(_SYNC_S), odsbus.Live):
                raise odsbus.Refused(f"an owner in {domain.name} has come back: nothing was played")


class Replayer:
    """Publishes log entries at their recorded pace. `left_out` counts those that failed."""

    def __init__(self, bus: odsbus.Bus, domain: odsbus.Domain) -> None:
        self.left_out = 0
        self._bus = bus
        self._domain = domain
        self._objects: dict[str, odsbus.OwnedObject] = {}
        self._stale: set[str] = set()

    def play(
        self, recording: Recording, source: str | None, start: float, end: float, speed: float
    ) -> None:
        state, after = recording.state_at(start, source)
        for tag, recorded in state.domains.get(source or "", {}).items():
            self._create(tag, recorded.attributes, recorded.stale)
        warn_of_missing(start, state.missing())
        origin = time.monotonic()

        def wait_for(moment: float) -> None:
            while (early_s := origin + (moment - start) / speed - time.monotonic()) > 0:
                time.sleep(min(early_s, 60))

        for since, until in [hole for hole in recording.holes(1, start) if hole[1] > start]:
            print(f"gap at {iso(since)}: nothing was recorded until {iso(until)}", file=sys.stderr)
            origin -= max(0, (until - start) / speed - _LONGEST_HOLE_S)
        for entry in recording.entries(after, end, source):
            wait_for(entry.time)
            if entry.kind == "hole":
                origin -= max(0, (entry.value["until"] - entry.time) / speed - _LONGEST_HOLE_S)
            self._apply(entry)
        wait_for(end)
        self._bus.flush()

    def _apply(self, entry: LogEntry) -> None:
        kind, tag = entry.kind, entry.name or ""
        if kind in ("gap", "hole"):
            print(f"gap at {iso(entry.time)}: {plain(entry.reason)}", file=sys.stderr)
            return
        if kind == "synced":
            warn_of_missing(entry.time, entry.value)
        if kind in ("synced", "start"):
            return
        try:
            if kind == "message":
                headers = from_json(entry.headers) if entry.headers else None
                self._bus.publish(f"{self._domain.name}.{tag}", entry.value, headers=headers)
            elif kind in ("created", "live"):
                self._create(tag, entry.value, bool(entry.stale))
            else:
                self._change(self._objects[tag], entry)
        except (ValueError, KeyError):  # Such as a subject that the domain's name makes too long.
            self.left_out += 1

    def _create(self, tag: str, attributes: dict[str, Any], stale: bool) -> None:
        self._objects[tag] = self._domain.create(tag, attributes, stale=stale)
        (self._stale.add if stale else self._stale.discard)(tag)

    def _change(self, owned: odsbus.OwnedObject, entry: LogEntry) -> None:
        if entry.kind == "stale":
            owned.mark_stale()
            self._stale.add(owned.tag)
        elif entry.kind == "deleted":
            self._objects.pop(owned.tag).delete()
            self._stale.discard(owned.tag)
        elif owned.tag in self._stale:  # A write would make it live.
            self._create(owned.tag, owned.attributes | entry.value, stale=True)
        elif len(entry.value) == 1:
            owned.set(*next(iter(entry.value.items())))
        else:
            owned.update(entry.value)
