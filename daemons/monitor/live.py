"""Watches a domain's tracks, and keeps its alerts on the bus."""

import logging
import threading
import time
from contextlib import suppress

import odsbus
from odsbus._cli.text import counted, listed
from odsbus.daemons._service import lifecycle, systemd
from odsbus.daemons.monitor.alert_publisher import AlertPublisher
from odsbus.daemons.monitor.data_clock import PREFIX, DataClock, is_in_doubt
from odsbus.daemons.monitor.evaluation.engine import BatchResult
from odsbus.daemons.monitor.scheduler import CycleScheduler
from odsbus.daemons.monitor.settings import Monitor
from odsbus.daemons.monitor.status_publisher import StatusPublisher
from odsbus.daemons.monitor.tracking.tracker import MAX_AIRCRAFT

WATCHDOG_S = 15
WARM_UP_S = 60
_READ_S = 0.5
_QUIET_S = 0.02
_CHECK_S = 0.5
_BEHIND_S = 8

_log = logging.getLogger("odsbus.monitor")


class LiveMonitor:
    """The main loop on the bus: reads track events, evaluates cycles, and publishes the results."""

    def __init__(self, monitor: Monitor, bus: odsbus.Bus, domain: odsbus.Domain) -> None:
        self._monitor, self._bus, self._domain = monitor, bus, domain
        self._scheduler = CycleScheduler(monitor.engine, monitor.settings.cycle_s, self._handle)
        self._clock = DataClock(self._scheduler, monitor.settings.region)
        # Objects left by an earlier monitor. No attributes are watched, so events are few.
        self._leftovers = [domain.watch(tags, [], max_age=None) for tags in ("ALERT.>", "RULE.>")]
        self._watch = domain.watch(f"{PREFIX}>", max_age=None)
        self._alerts, self._status = AlertPublisher(domain), StatusPublisher(domain, monitor.engine)
        # These two follow the events. The watch's own `synced` and `stale` also reflect how long
        # reports have waited to be read, which is no reason to leave a report out.
        self._is_in_sync = False
        self._stale_tags: set[str] = set()
        self._batch: dict[str, None] = {}  # The tags of a batch whose last event has not come yet.
        self._caught_up_at = self._checked_at = time.monotonic()
        self._warm_s = 0.0
        self._refused = 0

    def run(self, stopping: threading.Event) -> None:
        is_ready = False
        self._log_remarks()
        while not stopping.is_set():
            self._alive()
            self._read()
            self._update_staleness()
            if not self._is_behind(_READ_S):
                self._clock.tick(time.time())
            self._scheduler.flush()
            if time.monotonic() - self._checked_at >= _CHECK_S or not is_ready:
                self._check_files_and_status()
            if self._is_in_sync and not is_ready:
                line = f"{counted(len(self._monitor.engine.names), 'rule')} on {self._domain.name}"
                self._bus.flush()
                lifecycle.ready(line)
                is_ready = True

    def _alive(self) -> None:
        self._bus.alive()
        systemd.alive()

    def _log_remarks(self) -> None:
        for remark in self._monitor.remarks():
            _log.info("%s", remark)

    def _read(self) -> None:
        watch, until = self._watch, time.monotonic() + _READ_S
        wait_s = 5 * _QUIET_S
        while self._batch or time.monotonic() < until:
            try:
                event = watch.get(wait_s)
            except odsbus.Timeout:
                self._caught_up_at = time.monotonic()
                # Under load, this lets events gather into larger batches.
                time.sleep(0 if wait_s else _QUIET_S)
                return
            wait_s = 0
            self._take(event)

    def _take(self, event: odsbus.WatchEvent) -> None:
        match event:
            case odsbus.Gap():
                self._is_in_sync = False
                self._clock.lose_sync()
                return
            case odsbus.Synced():
                self._is_in_sync = True
                self._clock.gain_sync(time.time())
                return
            case odsbus.Created(tag, _, True) | odsbus.Stale(tag):
                self._stale_tags.add(tag)
            case odsbus.Created(tag) | odsbus.Live(tag) | odsbus.Deleted(tag):
                self._stale_tags.discard(tag)
        if event.more:
            self._batch[event.tag] = None
        elif self._batch:
            tags, self._batch = self._batch | {event.tag: None}, {}
            with self._scheduler.in_one_cycle():
                for tag in tags:
                    self._pass_to_clock(tag)
        else:
            self._pass_to_clock(event.tag)

    def _pass_to_clock(self, tag: str) -> None:
        name = tag[len(PREFIX) :]
        state = self._watch.objects.get(tag)
        if tag in self._stale_tags and is_in_doubt(state.reason if state else None):
            self._clock.mark_stale(name)
        elif state:
            self._clock.report(name, state.attributes, time.time())
        else:
            self._clock.delete(name)

    @property
    def _may_lack_tracks(self) -> bool:
        """A host that has owned objects in this domain is missing."""
        return bool(self._watch.missing) and not self._watch.synced

    def _is_behind(self, seconds: float) -> bool:
        return time.monotonic() - self._caught_up_at > seconds

    def _update_staleness(self) -> None:
        is_all_stale = not self._is_in_sync or self._is_behind(_BEHIND_S)
        self._alerts.set_staleness(is_all_stale, self._may_lack_tracks, self._clock.stale)

    def _handle(self, result: BatchResult) -> None:
        self._alive()
        self._update_staleness()
        self._alerts.publish(result.changes)
        self._status.note(result)
        self._warm_s += len(result.cycles) * self._scheduler.cycle_s

    def _check_files_and_status(self) -> None:
        changes = self._monitor.follow_files(self._scheduler.flush)
        if changes is not None:
            rules = counted(len(self._monitor.engine.names), "rule")
            _log.info("it has read its files again: %s", rules)
            self._log_remarks()
            self._alerts.publish(changes)
        self._status.publish(self._problems())
        if self._leftovers:
            self._purge_leftovers()
        self._checked_at = time.monotonic()

    def _problems(self) -> list[str]:
        refused_before, self._refused = self._refused, self._scheduler.tracker.refused
        left_out = "some tracks are left out"
        conditions = {
            "it is not in sync with the tracks": not self._is_in_sync,
            "it is behind the tracks": self._is_behind(_BEHIND_S),
            f"nothing is heard from {listed(self._watch.missing)}": self._watch.missing,
            f"{left_out}: their time is far from that of the others": self._clock.outliers,
            f"{left_out}: there can be {MAX_AIRCRAFT:,}": self._refused > refused_before,
        }
        found = [text for text, is_so in conditions.items() if is_so]
        monitor = self._monitor
        unjudged = [reason for reason, count in monitor.engine.unjudged.now.items() if count]
        found += [f"some aircraft cannot be fully judged: they are {one}" for one in unjudged]
        return found + monitor.faults() + monitor.traffic_notes() + monitor.notes()

    def _purge_leftovers(self) -> None:
        """Purges an earlier monitor's stale alerts once their rules have had time to fire."""
        for watch in self._leftovers:
            with suppress(odsbus.Timeout):
                while True:
                    watch.get(0)
        if self._may_lack_tracks:  # The warm-up starts again when those tracks are back.
            self._warm_s = 0.0
        if not all(watch.synced for watch in self._leftovers):
            return
        own, rules = self._alerts.tags() | self._status.tags(), self._monitor.engine.rules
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
