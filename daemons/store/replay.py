"""Plays a period of a recording into a domain."""

import sys
import time

import odsbus
from odsbus._cli.text import counted, listed
from odsbus._protocol.values.json_form import from_json, plain
from odsbus.daemons._recording.reader import LogEntry, Recording, iso, warn_of_missing
from odsbus.daemons.store.replayed_objects import ReplayedObjects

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
        self._bus = bus
        self._domain = domain
        self._objects = ReplayedObjects(domain)
        self._batch: list[LogEntry] = []
        self._messages_left_out = 0

    @property
    def left_out(self) -> int:
        return self._objects.left_out + self._messages_left_out

    def play(
        self, recording: Recording, source: str | None, start: float, end: float, speed: float
    ) -> None:
        state, after = recording.state_at(start, source)
        self._objects.create_all(state.domains.get(source or "", {}))
        warn_of_missing(start, state.missing())
        origin = time.monotonic()

        def wait_for(moment: float) -> None:
            while (early_s := origin + (moment - start) / speed - time.monotonic()) > 0:
                time.sleep(min(early_s, 60))

        for since, until in [hole for hole in recording.holes(1, start) if hole[1] > start]:
            print(f"gap at {iso(since)}: nothing was recorded until {iso(until)}", file=sys.stderr)
            origin -= max(0, (until - start) / speed - _LONGEST_HOLE_S)
        for entry in recording.entries(after, end, source):
            if self._batch and entry.time != self._batch[0].time:
                self._play_batch()  # Its last event was in another domain.
            wait_for(entry.time)
            if entry.kind == "hole":
                origin -= max(0, (entry.value["until"] - entry.time) / speed - _LONGEST_HOLE_S)
            self._apply(entry)
        self._play_batch()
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
        if kind != "message":
            self._batch.append(entry)
            if not entry.more:
                self._play_batch()
            return
        try:
            headers = from_json(entry.headers) if entry.headers else None
            self._bus.publish(f"{self._domain.name}.{tag}", entry.value, headers=headers)
        except ValueError:  # Such as a subject that the domain's name makes too long.
            self._messages_left_out += 1

    def _play_batch(self) -> None:
        if self._batch:
            self._objects.play(self._batch)
            self._batch = []
