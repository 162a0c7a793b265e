"""Which objects a client owns, and what the daemon says about that."""

from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from random import Random
from typing import Any, NamedTuple, Protocol

from odsbus._client.core.objects.owned_object import OwnedState
from odsbus._client.core.outbox import Outbox
from odsbus._client.core.pending import Pending
from odsbus._errors import NotOwner, Refused
from odsbus._protocol import kinds, version_vectors
from odsbus._protocol.messages.to_client import ObjectLost, ObjectOwned, ObjectReclaimed
from odsbus._protocol.records import claim_context
from odsbus._protocol.subjects import create_subject, modify_prefix

_MAX_SUPERSEDED = 100_000
_MAX_DELETIONS = 100_000


class Deletion(NamedTuple):
    """The deletion of a standby group's object."""

    epoch: int
    history: bytes
    at: float


class _GroupMember(Protocol):
    """What the core needs of a `StandbyMember`, which documents these methods."""

    spec: dict[str, Any]

    @property
    def active(self) -> bool: ...
    @property
    def ended(self) -> Any: ...
    def governs(self, key: bytes) -> bool: ...
    def check_active(self) -> bool: ...
    def create(
        self, key: bytes, attributes: Mapping[str, Any], status: int
    ) -> tuple[OwnedState, Pending]: ...
    def extend(self, channel: int, until: float) -> None: ...
    def handle_tick(self) -> None: ...
    def has_input(self) -> bool: ...


class Ownership:
    """Tracks the objects that this client owns or has lost, and restores them to a new daemon."""

    def __init__(self, outbox: Outbox, clock: Callable[[], float], session: int) -> None:
        self.owned: dict[bytes, OwnedState] = {}
        self.has_owned = False
        self.members: list[_GroupMember] = []
        # Standby groups' deleted objects, which a daemon that restarts would forget.
        self.deletions: OrderedDict[bytes, Deletion] = OrderedDict()
        # Standby groups' objects that another member took without their last writes, and when.
        # A daemon that restarts before it has had them merged would forget those writes.
        self._unmerged: OrderedDict[bytes, tuple[OwnedState, float]] = OrderedDict()
        self._rng = Random(session)
        self._outbox = outbox
        self._clock = clock
        # Epoch and time of each object lost to another owner. A restarted daemon is told of these
        # too, or a watcher that missed the takeover would take them for deleted.
        self._superseded: OrderedDict[bytes, tuple[int, float]] = OrderedDict()
        self._creating: deque[tuple[OwnedState, Pending]] = deque()

    def create(
        self, key: bytes, attributes: Mapping[str, Any], marked: bool = False
    ) -> tuple[OwnedState, Pending]:
        if not self._outbox.connected:  # Else the daemon's answer is awaited.
            self._outbox.check_permitted(create_subject(key))
        status = kinds.MARKED if marked else kinds.LIVE
        if member := self._member_for(key):
            return member.create(key, attributes, status)
        return self.add(key, attributes, status, b"")

    def add(
        self, key: bytes, attributes: Mapping[str, Any], status: int, version_history: bytes
    ) -> tuple[OwnedState, Pending]:
        owned = OwnedState(self._outbox, key, attributes, status, version_history)
        if earlier := self.owned.get(key):
            earlier.ended = "was created again by this client"
        self.owned[key] = owned
        self._superseded.pop(key, None)
        self.deletions.pop(key, None)
        self.has_owned = True
        return owned, self.await_epoch(owned)

    def await_epoch(self, owned: OwnedState) -> Pending:
        """Call after queueing each creation: the daemon answers them in order."""
        pending = Pending(done=not self._outbox.connected)
        if self._outbox.connected:
            owned.unanswered += 1
            self._creating.append((owned, pending))
        return pending

    def new_branch(self, parents: list[bytes], writes: int) -> bytes:
        return version_vectors.branched(parents, self._rng.getrandbits(64), writes)

    def is_active_in(self, group: str) -> bool:
        return any(one.spec["group"] == group and one.active for one in self.members)

    def delete(self, owned: OwnedState) -> None:
        was_owned = owned.ended is None
        owned.delete()
        self._disown(owned)
        if was_owned and owned.history:
            self._remember_deletion(owned.key, owned.epoch, owned.history)

    def delete_version(self, key: bytes, version_history: bytes) -> None:
        """For an active member: delete the object whoever has it, under a new epoch."""
        if owned := self.owned.pop(key, None):
            owned.ended = "was deleted by another member"
        self._remember_deletion(key, 0, version_history)
        self._send_deletion(key, 0, version_history)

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
            self._send_deletion(key, epoch, deletion.history)  # The first one came too late.
        if owned is None or owned.epoch != epoch:
            return  # It was created again since.
        owned.ended, owned.denied = message.reason, message.denied
        self._disown(owned)
        has_unsent_writes = message.history and message.history != owned.history
        if has_unsent_writes:
            owned.send_for_merge()
        if has_unsent_writes or message.unmerged:
            self._unmerged[key] = (owned, self._clock())
            if len(self._unmerged) > _MAX_SUPERSEDED:
                self._unmerged.popitem(last=False)
        if message.superseded:
            self._superseded[key] = (epoch, self._clock())
            if len(self._superseded) > _MAX_SUPERSEDED:
                self._superseded.popitem(last=False)

    def handle_merged(self, key: bytes) -> None:
        self._unmerged.pop(key, None)

    def restore(self, remember_s: float) -> None:
        for owned in self.owned.values():
            owned.restore()
            if not owned.epoch:
                self.await_epoch(owned)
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

    def _member_for(self, key: bytes) -> _GroupMember | None:
        """The active member of the object's group, if any. Raises NotOwner if it stands by."""
        self.members = [one for one in self.members if one.ended is None]
        governing = [one for one in self.members if one.governs(key)]
        active = next((one for one in governing if one.check_active()), None)
        if governing and active is None:
            tag, group = key.decode().partition(".")[2], governing[0].spec["group"]
            raise NotOwner(
                f"{tag} belongs to the group {group}, in which this client is not active"
            )
        return active

    def _remember_deletion(self, key: bytes, epoch: int, version_history: bytes) -> None:
        self.deletions.pop(key, None)
        self.deletions[key] = Deletion(epoch, version_history, self._clock())
        if len(self.deletions) > _MAX_DELETIONS:
            self.deletions.popitem(last=False)

    def _note_epoch_of_deleted(self, key: bytes, old: int, new: int) -> None:
        if (deletion := self.deletions.get(key)) and deletion.epoch == old:
            self.deletions[key] = deletion._replace(epoch=new)

    def _send_deletion(self, key: bytes, epoch: int, version_history: bytes) -> None:
        claim = claim_context(kinds.Claim(epoch, status=kinds.DELETED, history=version_history))
        self._outbox.add(kinds.DELETE, modify_prefix(key) + b"delete", None, claim)

    def _disown(self, owned: OwnedState) -> None:
        if self.owned.get(owned.key) is owned:
            del self.owned[owned.key]
