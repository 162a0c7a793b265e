"""The loop of the active member: store the inputs, apply them, commit, and publish."""

import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import odsbus
from odsbus.daemons.derive.engine import DerivationEngine
from odsbus.daemons.derive.input_reader import BATCH_INPUTS, InputReader, is_object_event
from odsbus.daemons.derive.output_publisher import OutputPublisher
from odsbus.daemons.derive.store import DerivationStore, Output, StoredInput
from odsbus.daemons.derive.working_set import WorkingSet

HEARTBEAT_S = 0.5
_BATCH_S, _INPUTS_AT_ONCE = 0.5, 500
_BEHIND_S = 5.0
_FIND_LOST_S, _PRUNE_S, _REPORT_S = 5.0, 3600.0, 60.0
_GRACE_S = 30.0  # Extra patience while input is unread, since a missing one may be in it.

_log = logging.getLogger("odsbus.derive")


@dataclass(eq=False)
class Pipeline:
    """Connects the input reader, engine, store and publisher for one period of being active."""

    rules: odsbus.derive.Rules
    folder: Path
    store: DerivationStore
    bus: odsbus.Bus
    keep_s: float
    alive: Callable[[], None]

    def __post_init__(self) -> None:
        self.store.take_over()
        self._working_set = WorkingSet(self.store.instances, self.keep_s)
        self._engine = DerivationEngine(self.rules, self._working_set, self.alive)
        self._reader = InputReader(self.folder, self.store)
        domain = self.bus.domain(self.rules.domain)
        self._publisher = OutputPublisher(
            self.bus, domain, self.store.id, self._working_set, self.alive
        )
        self._pending = deque[StoredInput]()  # Stored, and not yet given to the engine.
        self._caught_up_at = float("-inf")
        self._due_at = dict.fromkeys((HEARTBEAT_S, _FIND_LOST_S, _PRUNE_S), 0.0)
        self._due_at[_REPORT_S] = time.monotonic() + _REPORT_S

    def begin(self) -> int:
        """Resumes from the last commit. Returns the size of the working set."""
        self._reader.open(self.rules, self.bus, self.alive)
        self._working_set.load(self.store.instances_in_window())
        self._publisher.send(self.store.outputs(), may_be_repeat=True)
        after = 0
        while inputs := self.store.inputs(after, BATCH_INPUTS):
            self.alive()
            self._pending += inputs
            after = inputs[-1].id
        return len(self._working_set)

    def run_batch(self) -> bool:
        """Processes and commits one batch. Returns whether there was any input."""
        engine, pending = self._engine, self._pending
        is_drained = not pending and self._store_new_inputs()
        was_busy, commit_at = bool(pending), time.monotonic() + _BATCH_S
        # No commit falls between objects' events, or displays could see half of an owner's batch.
        while pending and (time.monotonic() < commit_at or is_object_event(pending[0])):
            inputs = [pending.popleft() for _ in range(min(len(pending), _INPUTS_AT_ONCE))]
            engine.take(inputs, time.monotonic(), time.time())
        is_drained &= not pending
        engine.check_stalls(time.monotonic(), time.time(), 0.0 if is_drained else _GRACE_S)
        is_heartbeat = self._is_due(HEARTBEAT_S)
        if is_heartbeat:
            self._update_windows()
        self._commit(even_if_idle=is_heartbeat)
        self._publish_objects(is_caught_up=is_drained and not self._reader.may_miss_input)
        self._do_periodic_work()
        return was_busy

    def _store_new_inputs(self) -> bool:
        """Returns whether nothing more is waiting."""
        batch = self._reader.gather(self._engine.waiting)
        if batch.inputs or batch.positions:
            self.store.add_inputs(batch.inputs, batch.positions)
        for message in batch.to_acknowledge:
            message.ack()
        for stored in batch.inputs:
            if batch.unreadable and stored in batch.unreadable:
                self._engine.reject(stored, batch.unreadable[stored])
            else:
                self._pending.append(stored)
        return batch.is_drained

    def _publish_objects(self, is_caught_up: bool) -> None:
        """Publishes changed objects, or marks all stale while the engine is behind its inputs."""
        if is_caught_up:
            self._caught_up_at = time.monotonic()
        if time.monotonic() - self._caught_up_at > _BEHIND_S:
            if self._publisher.mark_all_stale():
                _log.warning("all objects are stale: the engine is behind, or cannot read a log")
        elif self._working_set.unsent and not self._reader.may_be_within_batch:
            self._publisher.publish_objects()

    def _update_windows(self) -> None:
        """Loads the instances whose window opens or closes now, or that are due to be forgotten."""
        names = self.store.due(time.time(), BATCH_INPUTS)
        self._working_set.ensure_loaded(names)
        for name in names:
            self._working_set.mark_changed(self._working_set.get(name))
        if len(names) == BATCH_INPUTS:
            self._due_at[HEARTBEAT_S] = 0.0

    def _commit(self, even_if_idle: bool) -> None:
        engine, new_id = self._engine, self.store.new_id
        rows, forgotten, withdrawn = self._working_set.collect_changes(time.time())
        if not (rows or forgotten or engine.finished or even_if_idle):
            return
        outputs = [Output(new_id(), subject, value) for subject, value in engine.messages]
        outputs += [Output(new_id(), None, tag) for tag in withdrawn]
        self.store.checkpoint(
            rows, forgotten, engine.finished, engine.rejected, outputs, self._publisher.sent_upto
        )
        engine.finished, engine.rejected, engine.messages = [], [], []
        if outputs:
            self._publisher.send(outputs)

    def _do_periodic_work(self) -> None:
        engine = self._engine
        if self._is_due(_FIND_LOST_S):
            self._publisher.find_lost()
            self._due_at[HEARTBEAT_S] = 0.0
        if self._is_due(_PRUNE_S):
            self.store.drop_old_rejects(self.keep_s)
        if self._is_due(_REPORT_S) and (engine.counts or engine.stalled):
            counts = {name: engine.counts[name] for name in ("applied", "duplicates", "rejected")}
            counts |= {"instances": len(self._working_set), "stalled": engine.stalled}
            text = ", ".join(f"{count} {name}" for name, count in counts.items())
            _log.info("in the last minute: %s", text, extra={"fields": counts})
            engine.counts.clear()

    def _is_due(self, period_s: float) -> bool:
        if is_due := time.monotonic() >= self._due_at[period_s]:
            self._due_at[period_s] = time.monotonic() + period_s
        return is_due

    def end(self) -> None:
        """Records which outputs were sent, so that a successor elsewhere does not repeat them."""
        self.store.checkpoint([], [], [], [], [], self._publisher.sent_upto)

    def close(self) -> None:
        self._reader.close()
