"""Collects batches of inputs from the taps and the subscriptions."""

import logging
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import odsbus
from odsbus._client.core.pending_result import Steps
from odsbus._protocol.atomic_runs import MAX_RUN_BYTES, MAX_RUN_RECORDS
from odsbus._protocol.values.json_form import to_json
from odsbus.daemons._service.durable_names import listen_when_free
from odsbus.daemons.derive.store import DerivationStore, StoredInput
from odsbus.daemons.derive.tap import MAX_LINE_BYTES, Tap

BATCH_INPUTS = 4000
_MIN_LINES_PER_TAP = 50
_BATCH_BYTES = 8 * 1024 * 1024  # From one tap or subscription.
_DAEMON_TIMEOUT_S = 1.0

_log = logging.getLogger("odsbus.derive")


def is_object_event(stored: StoredInput) -> bool:
    """Such an input can be one of an owner's batch."""
    return stored.origin.startswith("ODS.")


@dataclass(slots=True)
class InputBatch:
    """The inputs of one read, and the tap positions and acknowledgements that go with them."""

    inputs: list[StoredInput] = field(default_factory=list)
    # Inputs to reject, with the reason.
    unreadable: dict[StoredInput, str] = field(default_factory=dict)
    positions: dict[str, str] = field(default_factory=dict)
    to_acknowledge: list[odsbus.Message] = field(default_factory=list)
    is_drained: bool = True  # Nothing more was waiting.


class InputReader:
    """Opens the taps and durable subscriptions of all sources, and reads them in turn."""

    def __init__(self, folder: Path, store: DerivationStore) -> None:
        self._folder = folder
        self._store = store
        self._positions = store.positions()
        self._taps: list[tuple[str, str, Tap]] = []  # Source name, configured path, tap.
        self._subscriptions: list[tuple[str, odsbus.Subscription]] = []
        # Those that may have been read up to the middle of an owner's batch.
        self._unfinished: set[odsbus.Subscription] = set()

    def open(self, rules: odsbus.derive.Rules, bus: odsbus.Bus, alive: Callable[[], None]) -> None:
        for name, source in rules._sources.items():
            for path in source._taps:
                tap = Tap(self._folder / path, self._positions.get(f"{name} {path}"))
                self._taps.append((name, path, tap))
            for pattern in source._subjects:
                listener = f"{rules.name}-{name}-{zlib.crc32(pattern.encode()):08x}"
                self._subscriptions.append((name, listen_when_free(bus, pattern, listener, alive)))

    @property
    def may_miss_input(self) -> bool:
        return any(tap.may_miss_input for *_, tap in self._taps)

    @property
    def may_be_within_batch(self) -> bool:
        return bool(self._unfinished)

    def gather(self, waiting: Mapping[str, int]) -> InputBatch:
        """Starts with the tap that has the fewest waiting inputs, as it is furthest behind."""
        batch, now = InputBatch(), time.time()
        for source, subscription in self._subscriptions:
            self._receive(source, subscription, batch, now)
        full = len(batch.inputs) + BATCH_INPUTS
        self._taps = self._taps[1:] + self._taps[:1]
        for source, path, tap in sorted(self._taps, key=lambda one: waiting.get(one[1], 0)):
            count = max(_MIN_LINES_PER_TAP, full - len(batch.inputs))
            lines = tap.read(count, _BATCH_BYTES)
            batch.is_drained &= len(lines) < count and sum(map(len, lines)) < _BATCH_BYTES
            for line in lines:
                text, problem = _text_of(line)
                if text:
                    batch.inputs.append(StoredInput(self._store.new_id(), now, source, path, text))
                    if problem:
                        batch.unreadable[batch.inputs[-1]] = problem
            if lines:
                batch.positions[f"{source} {path}"] = tap.position
        return batch

    def _receive(
        self, source: str, subscription: odsbus.Subscription, batch: InputBatch, now: float
    ) -> None:
        """Messages do not say where an owner's batch ends. But the daemon queues a batch in one
        step, so it has ended if nothing more comes before the daemon's next reply."""
        count, size, has_asked, unfinished = 0, 0, False, self._unfinished
        while (count < BATCH_INPUTS and size <= _BATCH_BYTES) or (
            subscription in unfinished
            and count < BATCH_INPUTS + MAX_RUN_RECORDS
            and size <= _BATCH_BYTES + MAX_RUN_BYTES
        ):
            try:
                event = subscription.get(0)
            except odsbus.Timeout:
                if has_asked or subscription not in unfinished:
                    unfinished.discard(subscription)
                    return
                if not (has_asked := _await_daemon(subscription)):
                    break
                continue
            count, has_asked = count + 1, False
            if isinstance(event, odsbus.Gap):
                _log.warning("inputs on %s may be missing: %s", subscription.pattern, event.reason)
                continue
            text = to_json(event.value)
            batch.inputs.append(StoredInput(self._store.new_id(), now, source, event.subject, text))
            if event.id is not None:
                batch.to_acknowledge.append(event)
            size += len(text)
            if is_object_event(batch.inputs[-1]):
                unfinished.add(subscription)
            else:
                unfinished.discard(subscription)
        batch.is_drained = False

    def close(self) -> None:
        for *_, tap in self._taps:
            tap.close()


def _await_daemon(subscription: odsbus.Subscription) -> bool:
    """Makes a round trip to the daemon. Returns whether it replied in time."""
    driver = subscription._driver

    def steps() -> Steps[bool]:
        requests, deadline = driver.core.requests, driver.core.clock() + _DAEMON_TIMEOUT_S
        return bool((yield from requests.await_reply(requests.flush(taken_only=True), deadline)))

    return bool(driver.run(steps()))


def _text_of(line: bytes) -> tuple[str, str | None]:
    problem = "its line is over 1 MB" if len(line) >= MAX_LINE_BYTES else None
    try:
        text = line.decode()
    except UnicodeDecodeError:
        text, problem = line.decode(errors="backslashreplace"), problem or "it is not UTF-8"
    text = text.strip("\ufeff\0 \t\r\n")  # After a truncation, a writer can leave zeros in front.
    if "\0" in text:
        text, problem = text.replace("\0", "\\x00"), "it holds zero bytes: the log must be UTF-8"
    return text, problem
