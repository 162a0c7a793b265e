"""Serves snapshots of one host's objects, in rounds. A round serves all requests made before it."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from odsbus._bounded import BoundedDict
from odsbus._errors import DecodeError
from odsbus._protocol import kinds
from odsbus._protocol.atomic_runs import MAX_RUN_RECORDS, atomically
from odsbus._protocol.kinds import BATCH_PREFIX, MAX_PACKED_BYTES, Claim
from odsbus._protocol.messages.name_checks import checked_pattern
from odsbus._protocol.messages.snapshots import SnapshotBegin, SnapshotEnd, SnapshotRequestMessage
from odsbus._protocol.records import Batch
from odsbus._protocol.subject_trie import Trie
from odsbus._protocol.subjects import literal_prefix
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.jobs import slices
from odsbus.daemons.host.objects.tombstones import Tombstones
from odsbus.daemons.host.stream import add_object

_MIN_PACKED_BYTES = 2048
_SLICE_BYTES = 32 * 1024
MAX_QUEUED = 4096  # Beyond this a request is dropped, and its host repeats it.
_MAX_SEEN = 8192
# Hosts that start together make their requests at nearly the same time, so a large snapshot waits a
# moment for them.
_GATHER_FROM_OBJECTS = 1000
_GATHER_S = 0.3


def _snapshot_start() -> bytes:
    batch = Batch(BATCH_PREFIX)
    batch.wrap(kinds.SNAPSHOT_PART, b"", b"")
    return batch.take()


SNAPSHOT_START = _snapshot_start()  # By this prefix a relay tells a snapshot from live records.


class ObjectTable(Protocol):
    """One host's objects. Each entry is an `AttributeStore`."""

    table: dict[bytes, Any]
    tombstones: Tombstones
    restored: dict[int, None]
    has_batches: bool

    def claim(self, entry: Any) -> Claim: ...


@dataclass(frozen=True, slots=True)
class SnapshotQuery:
    """A snapshot request, as the host that serves it sees it."""

    incarnation: int
    number: int
    patterns: list[bytes]
    claims: bool  # Of all objects, deleted ones too.
    with_tombstones: bool = False  # The claims of deleted objects that match.
    is_relayed: bool = False  # A relay requests it, in the name of its route.


@dataclass(eq=False)
class SnapshotServer:
    """Writes snapshots a slice at a time. With a rate they are rate-limited and compressed for the
    network. Without one they are for this host's own watches.

    `_emit` must put its payload in the stream at once, or a later change could overtake an object's
    state.
    """

    _owners: ObjectTable
    _emit: Callable[[bytes, int], None]
    _bytes_per_s: float | None
    _add_kept: Callable[[Batch, Trie, bool], Iterable[None]] = lambda *_: ()

    def __post_init__(self) -> None:
        self.due_at = float("inf")
        self.rounds = 0
        self._began_at = -float("inf")
        self._queued: list[SnapshotQuery] = []
        self._seen = BoundedDict[tuple[int, int], None](_MAX_SEEN)
        self._round: Iterator[None] | None = None
        self._batch = Batch(BATCH_PREFIX)

    def request(self, query: SnapshotQuery, spacing_s: float, now: float) -> None:
        identity = (query.incarnation, query.number)
        if identity in self._seen or len(self._queued) >= MAX_QUEUED:
            return
        self._seen[identity] = None
        self._queued.append(query)
        if self._round is None:
            wide = query.claims or any(literal_prefix(one) != one for one in query.patterns)
            gather = self._bytes_per_s and wide and len(self._owners.table) >= _GATHER_FROM_OBJECTS
            start_at = max(now + _GATHER_S if gather else now, self._began_at + spacing_s)
            self.due_at = min(self.due_at, start_at)

    def request_again(self, query: SnapshotQuery, spacing_s: float, now: float) -> None:
        """Serve a request even if it was served before, since its host may have discarded that
        snapshot."""
        if query not in self._queued:
            self._seen.pop((query.incarnation, query.number), None)
            self.request(query, spacing_s, now)

    def run_slice(self, now: float) -> None:
        if self._round is None:
            self._round, self._queued = self._write_snapshot(self._queued), []
            self.rounds += 1
            self._began_at = now
        if next(self._round, True):
            self._round = None
        count = self._batch.count
        parts = [*self._batch.finished, (self._batch.take(), count)]
        self._batch.finished.clear()
        size = sum(len(payload) for payload, _ in parts)
        pause_s = size / self._bytes_per_s if self._bytes_per_s else 0.0
        # Counting from when it was due keeps the rate, however coarse the timer.
        next_at = max(self.due_at, now - 0.005) + pause_s
        self.due_at = next_at if self._round or self._queued else float("inf")
        for payload, count in parts:
            self._send(payload, count)

    def _send(self, payload: bytes, count: int) -> None:
        if self._bytes_per_s and _MIN_PACKED_BYTES <= len(payload) <= MAX_PACKED_BYTES:
            packed = zlib.compress(payload[len(BATCH_PREFIX) :], 1)
            if len(packed) < len(payload) * 0.9:
                self._batch.add(kinds.PACKED, b"", packed)
                payload = self._batch.take()
        if payload:
            self._emit(SNAPSHOT_START + payload[len(BATCH_PREFIX) :], count)

    def _write_snapshot(self, queries: list[SnapshotQuery]) -> Iterator[None]:
        owners, batch = self._owners, self._batch
        requests = [number for one in queries for number in (one.incarnation, one.number)]
        patterns = list(dict.fromkeys(pattern for one in queries for pattern in one.patterns))
        claims = any(one.claims for one in queries)
        with_tombstones = any(one.with_tombstones for one in queries)
        wanted = Trie()
        for pattern in patterns:
            wanted.add(pattern, True)
        is_exact = not claims and all(literal_prefix(pattern) == pattern for pattern in patterns)
        if claims:
            keys = [*owners.table, *owners.tombstones.keys()]
        elif is_exact:
            keys = patterns
        else:
            keys = [*owners.table, *(owners.tombstones.keys() if with_tombstones else ())]
        batch.add(kinds.SNAPSHOT_BEGIN, b"", SnapshotBegin(requests).as_dict())

        def add(key: bytes) -> None:
            entry, is_wanted = owners.table.get(key), bool(wanted.match(key))
            if not (is_wanted or claims):
                return
            claim = owners.claim(entry) if entry else owners.tombstones.get(key)
            if entry and claim and is_wanted and claim.status != kinds.SUPERSEDED:
                add_object(batch, kinds.STATE, key, claim, entry.attributes, entry.stamp())
            elif claim and (entry or claims or with_tombstones or _is_of_group_batch(owners, key)):
                add_object(batch, kinds.STATUS, key, claim)

        for index, some in enumerate(slices(keys)):
            if index:
                yield
            for key in some:
                if not _is_batched(owners, key):
                    add(key)
                    if batch.size >= _SLICE_BYTES:
                        yield
        yield from self._add_kept(batch, wanted, with_tombstones)
        # These are listed only now, since a batch may have created some meanwhile. They come in
        # one payload with the SNAPSHOT_END. If they are too many, the oldest deletions go first.
        keys = [key for key in patterns if _is_batched(owners, key)] if is_exact else []
        if owners.has_batches and not is_exact:
            keys = owners.tombstones.batched()
            keys += [key for key, entry in owners.table.items() if entry.is_batched]
        for index, some in enumerate(reversed(list(slices(keys[::-1], MAX_RUN_RECORDS)))):
            if index:
                yield
            with atomically(batch):
                for key in reversed(some):
                    add(key)
        batch.add(kinds.SNAPSHOT_END, b"", SnapshotEnd(requests, list(owners.restored)).as_dict())


def _is_batched(owners: ObjectTable, key: bytes) -> bool:
    entry = owners.table.get(key)
    return bool(entry.is_batched) if entry else owners.tombstones.is_batched(key)


def _is_of_group_batch(owners: ObjectTable, key: bytes) -> bool:
    """Every watching host needs such a deletion, since it may have to help a successor."""
    claim = owners.tombstones.get(key)
    return bool(claim and claim.history and owners.tombstones.is_batched(key))


def query_of(source: SourceHost, request: SnapshotRequestMessage) -> SnapshotQuery:
    """A relay requests in the name of its route, and always needs the tombstones too."""
    patterns = [checked_pattern(pattern) for pattern in request.patterns]
    requester, is_relayed = request.route or source.incarnation, bool(request.route)
    tombstones = is_relayed or request.deleted is True
    return SnapshotQuery(requester, request.id, patterns, request.claims, tombstones, is_relayed)


def unpacked(packed: object) -> bytes:
    inflater = zlib.decompressobj()
    try:
        records = inflater.decompress(packed, MAX_PACKED_BYTES)  # type: ignore[arg-type]
    except (zlib.error, TypeError) as error:
        raise DecodeError(f"packed records are damaged: {error}") from None
    if not inflater.eof:
        raise DecodeError("packed records are cut short, or too large")
    return records
