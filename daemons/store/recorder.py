"""The main loop of `odsbus record`, which commits what the reader threads have queued."""

import contextlib
import gc
import logging
import shlex
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from math import inf
from pathlib import Path
from typing import TypeVar

import odsbus
from odsbus._cli.text import listed
from odsbus._protocol import stamps
from odsbus._protocol.channel_specs import observer_spec
from odsbus.daemons._recording.database import DisplacedError, StoreError
from odsbus.daemons._recording.reader import iso
from odsbus.daemons._recording.recorded_state import RECORDER_AWAY
from odsbus.daemons._recording.scope import Scope, matches
from odsbus.daemons._service import lifecycle, systemd
from odsbus.daemons._service.durable_names import listen_when_free
from odsbus.daemons.store.call_rows import CallRows
from odsbus.daemons.store.disk_watch import DiskWatch
from odsbus.daemons.store.event_queue import EventQueue, MonotonicWallClock
from odsbus.daemons.store.event_readers import ReaderThread, subscription_handler, watch_handler
from odsbus.daemons.store.history_servant import HistoryServant
from odsbus.daemons.store.log_rows import QueuedRow, log_row
from odsbus.daemons.store.writer import RecordingWriter

_COMMIT_S = 0.2
_RETRY_S = 1.0
_DRAIN_S = 2.0
_SYNC_S = 5.0
_CATCH_UP_S = 2.0  # A history waits this long for the reader, and then for the commit.
_STALE_EXPIRY_S = 3600  # As long as displays keep a stale object, by default.
_Result = TypeVar("_Result")

_log = logging.getLogger("odsbus.record")


@dataclass(eq=False)
class Recorder:
    """Opens one watch for all objects, and a subscription for each other pattern, and stores their
    events.

    It retries while the store fails, and marks any period that it missed as a hole.
    """

    writer: RecordingWriter
    scope: Scope
    durable: bool
    socket: str | None
    stopping: threading.Event
    lossless: bool = False  # Ledgers refuse publishers rather than drop what they keep for it.

    def __post_init__(self) -> None:
        self._clock = MonotonicWallClock(self.writer.until or 0.0)
        self._disk = None if self.writer.is_postgres else DiskWatch(Path(self.writer.location))
        self._is_ready = False
        self._stored = threading.Condition()
        self._stored_until = 0.0
        self._listeners = {
            pattern: f"record-{self.writer.id}-{zlib.crc32(pattern.encode()):08x}"
            for pattern in self.scope.messages
            if self.durable and not pattern.startswith("_")
        }

    def run(self) -> None:
        writer = self.writer
        gc.set_threshold(100_000, 20, 100)  # A batch lives until its commit, and has no cycles.
        if (ahead_s := (writer.until or 0) - time.time()) > 1:
            _log.warning(
                "the store is %.0f s ahead of the clock: times catch up at half speed", ahead_s
            )
        for name in sorted(set(writer.listeners) - set(self._listeners.values())):
            retire = _retire_command(name)
            _log.warning("ledgers may still keep messages for an earlier pattern: %s", retire)
        writer.listeners = list(self._listeners.values())
        while not self.stopping.is_set():
            try:
                bus = odsbus.connect(socket=self.socket, timeout=_RETRY_S if self._is_ready else 0)
            except odsbus.NoDaemon:
                if not self._is_ready:
                    raise
                continue
            with bus:
                self._record(bus)
        for name in writer.listeners:
            retire = _retire_command(name)
            until = "until it is back" if self.lossless else "for it while they have room"
            _log.info("ledgers keep messages %s. If it is not to come back: %s", until, retire)

    def _record(self, bus: odsbus.Bus) -> None:
        """Records until told to stop, or until the queue overflows because the store is down."""
        queue = EventQueue(self._clock)
        self._begin(bus)
        readers = list(self._start_readers(bus, queue))
        offering = self._offer_history(bus, readers[0], queue) if self.scope.objects else None
        if not self._is_ready:
            if offering:
                deadline = time.monotonic() + _SYNC_S
                readers[0].settled.wait(_SYNC_S)
                offering.join(max(0.0, deadline - time.monotonic()))
            self._store(*queue.take())
            self._announce()
        while not (self.stopping.is_set() or queue.overflowed_at):
            queue.is_due.wait(_COMMIT_S)
            self._store(*queue.take())
            if any(reader.error for reader in readers):
                break
        with contextlib.suppress(odsbus.Error):
            bus.status()  # The reply follows all events that the daemon had queued for us.
        for reader in readers:
            reader.stop_at = time.monotonic() + _DRAIN_S
        while any(reader.is_alive() for reader in readers):
            queue.is_due.wait(0.05)
            self._store(*queue.take())
        self._store(*queue.take())
        for error in [reader.error for reader in readers if reader.error]:
            raise error
        if queue.overflowed_at:
            _log.warning("the store was away for too long: the recording has a hole")

    def _offer_history(
        self, bus: odsbus.Bus, reader: ReaderThread, queue: EventQueue
    ) -> threading.Thread:
        """On a thread of its own, because a silent host holds an offer up."""
        catch_up = partial(self._catch_up, bus, reader, queue)
        servant = HistoryServant(self.writer.location, queue.now, catch_up)
        offering = threading.Thread(
            target=servant.serve, args=(bus, self.scope.objects), name="offer history", daemon=True
        )
        offering.start()
        return offering

    def _catch_up(self, bus: odsbus.Bus, reader: ReaderThread, queue: EventQueue) -> bool:
        """Waits until the store has all that this host has received. Returns whether it has."""
        bus.status()  # The reply follows all events that the daemon had queued for us.
        is_read, now = reader.catch_up(_CATCH_UP_S), queue.now()
        queue.is_due.set()
        with self._stored:
            return self._stored.wait_for(lambda: self._stored_until >= now, _CATCH_UP_S) and is_read

    def _begin(self, bus: odsbus.Bus) -> None:
        """Marks the time since the last run as a hole, and the start of this run."""
        writer, scope = self.writer, self.scope
        kept = scope.objects
        if writer.until is not None and time.time() - writer.until > _STALE_EXPIRY_S:
            kept = [pattern for pattern in kept if _may_be_on_missing_host(bus, pattern)]
        now = self._clock()
        marks: list[QueuedRow] = []
        if (end := writer.until) is not None:
            reason = f"nothing was recorded from {iso(end)} to {iso(now)}"
            marks.append((end, *log_row("hole", value={"until": now}, reason=reason)))
            for domain, tag, recorded in writer.state.objects():
                if not recorded.stale:
                    marks.append((end, *log_row("stale", domain, tag, reason=RECORDER_AWAY)))
            for domain, tag, _ in writer.state.objects():
                if not any(matches(pattern, f"{domain}.{tag}") for pattern in kept):
                    marks.append((now, *log_row("deleted", domain, tag, reason="expired")))
        self._store([*marks, (now, *log_row("start", value=asdict(scope)))], now)

    def _start_readers(self, bus: odsbus.Bus, queue: EventQueue) -> Iterator[ReaderThread]:
        objects, messages = self.scope.objects, self.scope.messages
        if objects:  # A batch is whole only within one watch.
            watch = self._watch(bus, objects)
            yield ReaderThread(
                watch, watch_handler(watch, objects, queue, self.writer.state), queue
            )
        for index, pattern in enumerate(messages):
            name = self._listeners.get(pattern)
            is_bounded = name is not None and not self.lossless
            events = listen_when_free(bus, pattern, name, systemd.alive, is_bounded)
            handler = subscription_handler(pattern, messages[:index], queue)
            yield ReaderThread(events, handler, queue)
        if self.scope.calls:
            rows, spec = CallRows(self.scope, queue), observer_spec(self.scope.calls)
            try:
                calls = odsbus.Subscription(bus._driver, bus._callbacks, spec, None)
            except odsbus.Refused as error:
                rows.handle_refused(error)
            else:
                yield ReaderThread(calls, rows.read, queue, rows.handle_refused)

    def _watch(self, bus: odsbus.Bus, patterns: list[str]) -> odsbus.Watch:
        remembered = {
            f"{domain}.{tag}": (
                bytes.fromhex(one.claim),
                one.attributes,
                stamps.pack(one.stamp()),
                one.owner,
            )
            for domain, tag, one in self.writer.state.objects()
        }
        try:
            had_batches = self.writer.state.has_batches
            return odsbus.relay.watch(bus, patterns, remembered, keep=True, had_batches=had_batches)
        except odsbus.Refused as error:
            watch = odsbus.relay.watch(bus, patterns, remembered)
            _log.warning("new displays will not get the objects of a lost host: %s", error)
            return watch

    def _announce(self) -> None:
        self._is_ready = True
        patterns = asdict(self.scope)
        what = "; ".join(f"{kind} {listed(some)}" for kind, some in patterns.items() if some)
        days = self.writer.keep_days
        period = "forever" if days == inf else f"for {days:g} days"
        lifecycle.ready(f"{self.writer.name}: {what}; {period}")

    def _store(self, items: list[QueuedRow], until: float) -> None:
        writer = self.writer
        writer.prepare(self._retry(partial(writer.drop_repeated, items)), until)
        self._retry(writer.commit)
        with self._stored:
            self._stored_until = until
            self._stored.notify_all()
        for message in [item[-1] for item in items if item[-1]]:
            message.ack()
        if self._disk:
            self._disk.check(time.monotonic())

    def _retry(self, step: Callable[[], _Result]) -> _Result:
        problem = ""
        while True:
            systemd.alive()
            try:
                result = step()
            except StoreError as error:
                can_retry = self._is_ready and not self.stopping.is_set()
                if isinstance(error, DisplacedError) or not can_retry:
                    raise
                if problem != str(error):
                    _log.error("cannot write, and trying on: %s", problem := str(error))
                self.stopping.wait(_RETRY_S)
                continue
            if problem:
                _log.info("%s can be written again", self.writer.name)
            return result


def _may_be_on_missing_host(bus: odsbus.Bus, pattern: str) -> bool:
    """Objects of a missing host do not expire. A time-out also counts as true."""
    with odsbus.relay.watch(bus, pattern) as watch, contextlib.suppress(odsbus.Timeout):
        while watch.get(_SYNC_S).kind != "synced":
            systemd.alive()
        return bool(watch.missing) and not watch.synced
    return True


def _retire_command(name: str) -> str:
    return f"odsbus ledger retire {shlex.quote(name)}"
