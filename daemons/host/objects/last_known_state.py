"""State that outlives its host: a recorder's daemon serves the objects whose host is out of reach.
Any watching host does so for a standby group's objects, so that a new member can take them over.

Such objects are always stale, and keep their owner's claim. The receiving host treats them like the
objects that a reopened watch remembers, so the owner's next record about one replaces it.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from odsbus._errors import DecodeError
from odsbus._protocol import kinds, record_contexts
from odsbus._protocol.atomic_runs import atomically
from odsbus._protocol.kinds import Claim
from odsbus._protocol.records import Batch, Cursor, claim_context, stamp_context
from odsbus._protocol.subject_trie import Trie
from odsbus._protocol.subjects import MAX_KEY_BYTES, create_subject
from odsbus.daemons.host.hosts.snapshot_requests import SnapshotRequests
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.jobs import slices, slices_of_objects
from odsbus.daemons.host.objects.real_publisher import RealPublisher
from odsbus.daemons.host.objects.real_publishers import RealPublishers
from odsbus.daemons.host.stream import add_object
from odsbus.daemons.host.subsystem_base import Subsystem

_SLICE_BYTES = 32 * 1024


@dataclass(eq=False)
class LastKnownState(Subsystem):
    """Sends LAST_KNOWN records for a local recorder, and takes in those of other hosts."""

    _publishers: RealPublishers
    _requests: SnapshotRequests

    def add_to_snapshot(self, batch: Batch, wanted: Trie, with_deletions: bool) -> Iterator[None]:
        publishers = self._publishers
        if with_deletions:
            yield from self._add_deletions(batch, wanted)
        for keys, is_batched in slices_of_objects(list(publishers.unreachable), publishers.table):
            with atomically(batch, is_batched):
                for key in keys:
                    if key in publishers.unreachable and wanted.match(key):
                        entry = publishers.table[key]
                        if entry.claim.history or _is_recorded(entry):
                            self._add(batch.add, entry)
                    if batch.size >= _SLICE_BYTES and not is_batched:
                        yield
            yield

    def _add_deletions(self, batch: Batch, wanted: Trie) -> Iterator[None]:
        """Add the tombstones made by daemons that are no longer up. Every host does this."""
        tombstones = self._publishers.tombstones
        for keys in slices(tombstones.keys()):
            for key in keys:
                if (claim := tombstones.get(key)) and wanted.match(key):
                    source = self._roster.sources.get(claim.host)
                    if not (source and source.is_up and source.incarnation == claim.incarnation):
                        add_object(batch, kinds.STATUS, key, claim)
            yield

    def handle_handed_over(
        self, key: bytes, claim: Claim, attributes: dict[str, Any], stamp: bytes
    ) -> None:
        """Take values from a local recorder, which knows more than this daemon if either has
        restarted."""
        entry = self._publishers.table.get(key)
        if entry and _awaits_values(entry, claim):
            self._publishers.fill(entry, attributes, stamp)
            entry.claim = entry.claim._replace(owner=claim.owner)
            self.announce(entry)

    def handle_record(self, record: Cursor) -> None:
        publishers, key, claim = self._publishers, record.key(), record.claim()
        left_s = record_contexts.read_seconds(record, kinds.EXPIRY_CONTEXT) or 0.0
        if len(key) > MAX_KEY_BYTES or not left_s > 0:
            raise DecodeError("a kept object's tag is too long, or its time is over")
        record.tag()  # Raises if a watch could not read it.
        entry, watches = publishers.table.get(key), publishers.watches.match(key)
        if not watches or (entry and not _awaits_values(entry, claim)):
            return
        attributes = record.attributes()
        if entry is None:
            source = self._roster.source_for(claim.host, self._clock.now)
            if _snapshot_lacks(source, claim, min(watch.request_number for watch in watches)):
                return
            first_request = next(iter(source.pending), self._requests.next_number)
            if not publishers.seed(key, claim, source, first_request):
                return
            entry = publishers.table[key]
            publishers.unreachable[key] -= max(0.0, self._settings.remember_s - left_s)
            if source.is_up and not source.pending:
                entry.absent = source.token
        entry.claim = claim.having(entry.claim.status)
        entry.is_batched |= self._stream.batch.atomic_depth > 0
        publishers.fill(entry, attributes, record.stamp())

    def announce(self, entry: RealPublisher) -> None:
        """Send a lost object to the watches that got their snapshot before its host was lost."""
        # When a member's host only falls silent, a standby is likely to take over anyway.
        if _is_recorded(entry) or (entry.claim.history and entry.source.is_up):
            self._add(self._stream.add_record, entry)

    def _add(
        self, add: Callable[[int, bytes, object, bytes], object], entry: RealPublisher
    ) -> None:
        if not entry.is_lost:
            return
        since = self._publishers.unreachable.get(entry.key, self._clock.now)
        if entry.source.name and not entry.source.is_up:
            since = self._clock.now  # Nothing expires while its host is missing.
        left_s = since + self._settings.remember_s - self._clock.now
        if entry.attributes is not None and left_s > self._lease_s:
            extras = stamp_context(entry.stamp()) + claim_context(entry.claim)
            extras += record_contexts.seconds_context(kinds.EXPIRY_CONTEXT, left_s)
            with contextlib.suppress(ValueError):  # See add_object.
                add(kinds.LAST_KNOWN, create_subject(entry.key), entry.attributes, extras)


def _is_recorded(entry: RealPublisher) -> bool:
    return any(watch.keeps and not watch.closed for watch in entry.watches)


def _awaits_values(entry: RealPublisher, claim: Claim) -> bool:
    """Whether the object is only remembered here, and under that claim."""
    return entry.attributes is None and entry.claim[:2] == claim[:2]


def _snapshot_lacks(source: SourceHost, claim: Claim, request_number: int) -> bool:
    """Whether the owner's host would know of the object, and has sent a snapshot without it."""
    is_pending = next(iter(source.pending), request_number + 1) <= request_number
    if not source.is_up or is_pending:
        return False
    return claim.incarnation == source.incarnation or claim.session in source.restored
