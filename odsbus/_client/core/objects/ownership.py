"""Which objects a client owns, and what the daemon says about that."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from random import Random
from typing import NamedTuple

from odsbus._bounded import BoundedDict
from odsbus._client.core.connection import DaemonConnection
from odsbus._client.core.objects.owned_object import DELETED, OwnedState, StampSource
from odsbus._client.core.objects.writes import Creation
from odsbus._client.core.pending_result import Pending
from odsbus._errors import Refused
from odsbus._protocol import kinds, version_vectors
from odsbus._protocol.atomic_runs import MAX_BATCH_CHANGES, atomically
from odsbus._protocol.messages.to_client import ObjectLost, ObjectOwned, ObjectReclaimed
from odsbus._protocol.records import claim_context, stamp_context
from odsbus._protocol.subjects import create_subject, modify_prefix

_MAX_REMEMBERED = 100_000  # Objects of each kind that this client no longer owns.


class Deletion(NamedTuple):
    """The deletion of a standby group's object."""

    epoch: int
    history: bytes
    at: float
    is_batched: bool


class Ownership:
    """Tracks the objects that this client owns or has lost, and restores them to a new daemon."""

    def __init__(self, connection: DaemonConnection, wall_clock: Callable[[], int]) -> None:
        self.owned: dict[bytes, OwnedState] = {}
        self.has_owned = False
        self.has_batched = False
        self._atomic_depth = 0
        # By key: the history with which `_send_batches_for_merge` has sent each.
        self._offered = BoundedDict[bytes, bytes](_MAX_REMEMBERED)
        # Standby groups' deleted objects, which a daemon that restarts would forget.
        self.deletions = BoundedDict[bytes, Deletion](_MAX_REMEMBERED)
        # Standby groups' objects that another member took without their last writes, and when.
        # A daemon that restarts before it has had them merged would forget those writes.
        self._unmerged = BoundedDict[bytes, tuple[OwnedState, float]](_MAX_REMEMBERED)
        self._rng = Random(connection.session)
        self._connection, self._outbox, self._clock = (
            connection,
            connection.outbox,
            connection.clock,
        )
        self._stamps = StampSource(connection.clock, wall_clock, self._rng)
        # Epoch and time of each object lost to another owner. A restarted daemon is told of these
        # too, or a watcher that missed the takeover would take them for deleted.
        self._superseded = BoundedDict[bytes, tuple[int, float]](_MAX_REMEMBERED)
        self._creating: deque[tuple[OwnedState, Pending]] = deque()

    def new_object(self, key: bytes) -> OwnedState:
        """One that is yet to be created."""
        return OwnedState(self._outbox, self._stamps, key)

    def create(self, owned: OwnedState, creation: Creation, history: bytes = b"") -> Pending:
        key = owned.key
        owned.create(creation, history)
        if (earlier := self.owned.get(key)) and earlier is not owned:
            earlier.ended = "was created again by this client"
        self.owned[key] = owned
        self._superseded.pop(key, None)
        self.deletions.pop(key, None)
        self.has_owned = True
        return self.await_epoch(owned)

    @contextmanager
    def atomically(self, is_batched: bool) -> Iterator[None]:
        """If objects are batched, what the block sends about them is one atomic run."""
        self.has_batched |= is_batched
        self._atomic_depth += is_batched
        try:
            with atomically(self._outbox, is_batched and self._connection.has_additions):
                yield
        finally:
            self._atomic_depth -= is_batched

    def await_epoch(self, owned: OwnedState) -> Pending:
        """Call after queueing each creation: the daemon answers them in order."""
        pending = Pending(done=not self._outbox.connected)
        if self._outbox.connected:
            owned.unanswered += 1
            self._creating.append((owned, pending))
        return pending

    def new_branch(self, parents: list[bytes], writes: int) -> bytes:
        return version_vectors.branched(parents, self._rng.getrandbits(64), writes)

    def delete(self, owned: OwnedState) -> None:
        if owned.ended != DELETED:
            owned.check_owner()
            self.delete_unchecked(owned)

    def delete_unchecked(self, owned: OwnedState) -> None:
        owned.delete()
        self._disown(owned)
        if owned.history:
            self.deletions[owned.key] = self._deletion(owned.epoch, owned.history)

    def delete_version(self, key: bytes, version_history: bytes) -> None:
        """For an active member: delete the object whoever has it, under a new epoch."""
        if owned := self.owned.pop(key, None):
            owned.ended = "was deleted by another member"
        self.deletions[key] = self._deletion(0, version_history)
        self._send_deletion(key, 0, version_history)

    def _deletion(self, epoch: int, history: bytes) -> Deletion:
        return Deletion(epoch, history, self._clock(), self._atomic_depth > 0)

    def lost_batches(self) -> list[OwnedState]:
        """The batched objects that another member took without their last writes."""
        return [owned for owned, _ in self._unmerged.values() if owned.is_batched]

    def send_version(
        self, key: bytes, epoch: int, history: bytes, attributes: object, stamp: bytes
    ) -> None:
        """For a standby member: have the active one merge a version that it lacks."""
        if attributes is None:
            self._send_deletion(key, epoch, history)
            return
        contexts = stamp_context(stamp) + claim_context(kinds.Claim(epoch, history=history))
        with suppress(ValueError):  # Another client library wrote the value.
            self._outbox.add(kinds.UNMERGED, create_subject(key), attributes, contexts)

    def stop_waiting(self, error: Exception | None = None) -> None:
        while self._creating:
            owned, pending = self._creating.popleft()
            owned.unanswered = 0
            pending.finish(error=error)

    def handle_owned(self, message: ObjectOwned) -> None:
        if self._creating:
            owned, pending = self._creating.popleft()
            if error := message.error:
                owned.ended, owned.denied = error, True
                self._disown(owned)
            owned.unanswered -= 1
            owned.epoch = 0 if owned.unanswered else message.epoch
            self._note_epoch_of_deleted(owned.key, 0, owned.epoch)
            pending.finish(error=Refused(error) if error else None)

    def handle_reclaimed(self, message: ObjectReclaimed) -> None:
        self._note_epoch_of_deleted(message.key, message.epoch, message.new)
        if (owned := self.owned.get(message.key)) and owned.epoch == message.epoch:
            owned.epoch = message.new

    def handle_object_lost(self, message: ObjectLost) -> None:
        key, epoch = message.key, message.epoch
        owned, deletion = self.owned.get(key), self.deletions.get(key)
        if deletion and deletion.epoch == epoch and message.history:
            if deletion.is_batched:
                self._send_batches_for_merge(key, deletion.history)
            else:
                self._send_deletion(key, epoch, deletion.history)  # The first one came too late.
        if owned is None or owned.epoch != epoch:
            return  # It was created again since.
        owned.ended, owned.denied = message.reason, message.denied
        has_unsent_writes = message.history and message.history != owned.history
        if has_unsent_writes and owned.is_batched:
            self._send_batches_for_merge(key, owned.history)
        elif has_unsent_writes:
            owned.send_for_merge()
        self._disown(owned)
        if has_unsent_writes or message.unmerged:
            self._unmerged[key] = (owned, self._clock())
        if message.superseded:
            self._superseded[key] = (epoch, self._clock())

    def _send_batches_for_merge(self, key: bytes, history: bytes) -> None:
        """The daemon has dropped a batch that wrote this version. It is merged only together with
        the other batched objects and deletions, of whose loss the daemon has yet to tell."""
        if self._offered.get(key) == history:
            return
        with self.atomically(True):
            for other, deletion in list(self.deletions.items())[-MAX_BATCH_CHANGES:]:
                if deletion.is_batched:
                    self._offered[other] = deletion.history
                    self._send_deletion(other, deletion.epoch or 1, deletion.history)
            for owned in self.owned.values():
                if owned.is_batched and owned.history:
                    self._offered[owned.key] = owned.history
                    owned.send_for_merge()

    def handle_merged(self, key: bytes) -> None:
        self._unmerged.pop(key, None)

    def restore(self, remember_s: float) -> None:
        self._restore_each([one for one in self.owned.values() if not one.is_batched])
        with self.atomically(self.has_batched):
            self._restore_each([one for one in self.owned.values() if one.is_batched])
            self._restore_former(remember_s)

    def _restore_each(self, objects: list[OwnedState]) -> None:
        for owned in objects:
            owned.restore()
            if not owned.epoch:
                self.await_epoch(owned)

    def _restore_former(self, remember_s: float) -> None:
        """Tell the daemon of the objects that this client has deleted or lost."""
        now = self._clock()
        for key, deletion in self.deletions.items():
            if now - deletion.at < remember_s:  # The lowest epoch never beats a later creation.
                self._send_deletion(key, deletion.epoch or 1, deletion.history)
        for key, (epoch, lost_at) in self._superseded.items():
            if now - lost_at < remember_s:
                claim = claim_context(kinds.Claim(epoch, status=kinds.SUPERSEDED))
                self._outbox.add(kinds.STATE, create_subject(key), {}, claim)
        for owned, lost_at in self._unmerged.values():
            if now - lost_at < remember_s:
                owned.send_for_merge()
        if self.has_owned:
            self._outbox.add(kinds.RESTORED, b"", None)

    def _note_epoch_of_deleted(self, key: bytes, old: int, new: int) -> None:
        if (deletion := self.deletions.get(key)) and deletion.epoch == old:
            self.deletions[key] = deletion._replace(epoch=new)

    def _send_deletion(self, key: bytes, epoch: int, version_history: bytes) -> None:
        claim = claim_context(kinds.Claim(epoch, status=kinds.DELETED, history=version_history))
        self._outbox.add(kinds.DELETE, modify_prefix(key) + b"delete", None, claim)

    def _disown(self, owned: OwnedState) -> None:
        if self.owned.get(owned.key) is owned:
            del self.owned[owned.key]
