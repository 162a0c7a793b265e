"""Watches a domain's tracks, and keeps its alerts on the bus."""

import logging
import threading
import time
from contextlib import suppress

import odsbus
from odsbus._cli.text import counted, listed, print_line
from odsbus.daemons._service import systemd
from odsbus.daemons.monitor.board import Board
from odsbus.daemons.monitor.clock import PREFIX, Clock
from odsbus.daemons.monitor.cycles import Cycles
from odsbus.daemons.monitor.engine import Result
from odsbus.daemons.monitor.settings import Monitor
from odsbus.daemons.monitor.status import Status
from odsbus.daemons.monitor.tracker import MAX_AIRCRAFT

WATCHDOG_S = 15
WARM_UP_S = 60
_TURN_S = 0.5
_QUIET_S = 0.02
_LOOK_S = 0.5
_BEHIND_S = 8

_log = logging.getLogger("odsbus.monitor")


class Live:
    def __init__(self, monitor: Monitor, bus: odsbus.Bus, domain: odsbus.Domain) -> None:
        self._monitor, self._bus, self._domain = monitor, bus, domain
        self._cycles = Cycles(monitor.engine, monitor.settings.cycle_s, self._handle)
        self._clock = Clock(self._cycles, monitor.settings.region)
        # Whatever an earlier monitor left. Its values are not looked at, so there are few events.
        self._leftovers = [domain.watch(tags, [], max_age=None) for tags in ("ALERT.>", "RULE.>")]
        self._watch = domain.watch(f"{PREFIX}>", max_age=None)
        self._board, self._status = Board(domain), Status(domain, monitor.engine)
        # Both go by the events. The watch's own `synced` and `stale` also count the time for which
        # reports wait to be read, and no report must be left out for that.
        self._is_in_sync = False
        self._stale_tags: set[str] = set()
        self._level_at = self._looked_at = time.monotonic()
        self._warm_s = 0.0
        self._refused = 0

    def run(self, stopping: threading.Event) -> None:
        is_ready = False
        while not stopping.is_set():
            self._alive()
            self._read()
            self._doubt()
            if not self._is_behind(_TURN_S):
                self._clock.tick(time.time())
            self._cycles.flush()
            if time.monotonic() - self._looked_at >= _LOOK_S or not is_ready:
                self._look_around()
            if self._is_in_sync and not is_ready:
                line = f"{counted(len(self._monitor.engine.names), 'rule')} on {self._domain.name}"
                self._bus.flush()
                print_line(f"ready {line}")
                systemd.ready(line)
                is_ready = True

    def _alive(self) -> None:
        self._bus.alive()
        systemd.alive()

    def _read(self) -> None:
        watch, until = self._watch, time.monotonic() + _TURN_S
        wait_s = 5 * _QUIET_S
        while time.monotonic() < until:
            try:
                event = watch.get(wait_s)
            except odsbus.Timeout:
                self._level_at = time.monotonic()
                time.sleep(0 if wait_s else _QUIET_S)  # A busy sky is read in bunches.
                return
            wait_s = 0
            self._take(event)

    def _take(self, event: odsbus.WatchEvent) -> None:
        clock, stale = self._clock, self._stale_tags
        match event:
            case odsbus.Changed(tag):
                self._report(tag)
            case odsbus.Created(tag, _, True) | odsbus.Stale(tag):
                stale.add(tag)
                clock.doubt(tag[len(PREFIX) :])
            case odsbus.Created(tag) | odsbus.Live(tag):
                stale.discard(tag)
                self._report(tag)
            case odsbus.Deleted(tag):
                stale.discard(tag)
                clock.delete(tag[len(PREFIX) :])
            case odsbus.Gap():
                self._is_in_sync = False
                clock.lose_sync()
            case odsbus.Synced():
                self._is_in_sync = True
                clock.gain_sync(time.time())

    def _report(self, tag: str) -> None:
        attributes = self._watch.objects[tag].attributes
        self._clock.report(tag[len(PREFIX) :], attributes, time.time(), tag in self._stale_tags)

    @property
    def _may_lack_tracks(self) -> bool:
        """A host that has owned objects in this domain is missing."""
        return bool(self._watch.missing) and not self._watch.synced

    def _is_behind(self, seconds: float) -> bool:
        return time.monotonic() - self._level_at > seconds

    def _doubt(self) -> None:
        is_blind = not self._is_in_sync or self._is_behind(_BEHIND_S)
        self._board.doubt(is_blind, self._may_lack_tracks, self._clock.stale)

    def _handle(self, result: Result) -> None:
        self._alive()
        self._doubt()
        self._board.show(result.changes)
        self._status.note(result)
        self._warm_s += len(result.cycles) * self._cycles.cycle_s

    def _look_around(self) -> None:
        changes = self._monitor.follow_files(self._cycles.flush)
        if changes is not None:
            _log.info(
                "it has read its files again: %s", counted(len(self._monitor.engine.names), "rule")
            )
            self._board.show(changes)
        self._status.show(self._problems())
        if self._leftovers:
            self._purge_leftovers()
        self._looked_at = time.monotonic()

    def _problems(self) -> list[str]:
        refused, self._refused = (
            self._cycles.tracker.refused > self._refused,
            self._cycles.tracker.refused,
        )
        troubles = {
            "it is not in sync with the tracks": not self._is_in_sync,
            "it is behind the tracks": self._is_behind(_BEHIND_S),
            f"nothing is heard from {listed(self._watch.missing)}": bool(self._watch.missing),
            "some tracks are left out: their time is far from that of the others": bool(
                self._clock.astray
            ),
            f"some tracks are left out: there can be {MAX_AIRCRAFT:,}": refused,
        }
        found = [text for text, is_so in troubles.items() if is_so]
        return found + self._monitor.faults() + self._monitor.notes()

    def _purge_leftovers(self) -> None:
        """An alert stays, stale, until its rule has had the time to raise it again."""
        for watch in self._leftovers:
            with suppress(odsbus.Timeout):
                while True:
                    watch.get(0)
        if self._may_lack_tracks:  # The time starts again when those tracks are back.
            self._warm_s = 0.0
        if not all(watch.synced for watch in self._leftovers):
            return
        own, rules = self._board.tags() | self._status.tags(), self._monitor.engine.rules
        left = [
            tag
            for watch in self._leftovers
            for tag, state in watch.objects.items()
            if state.stale and tag not in own
        ]
        for tag in left:
            rule = rules.get(tag.split(".")[1])
            if self._warm_s >= WARM_UP_S + (rule.view.options.lasting if rule else 0):
                self._domain.purge(tag)
                self._alive()
        if not left and self._warm_s >= WARM_UP_S:
            for watch in self._leftovers:
                watch.close()
            self._leftovers = []
