"""Which objects a client owns, and what the daemon says about that."""

from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple

from odsbus._client.core.objects.owned_object import OwnedState
from odsbus._client.core.outbox import Outbox
from odsbus._client.core.pending import Pending
from odsbus._errors import DecodeError, NotOwner, Refused
from odsbus._protocol import history, kinds
from odsbus._protocol.frames import field
from odsbus._protocol.records import claim_context
from odsbus._protocol.subjects import create_subject, modify_prefix

if TYPE_CHECKING:
    from odsbus._client.core.objects.standby_member import StandbyMember

_MAX_SUPERSEDED = 100_000
_MAX_DELETIONS = 100_000


class Deletion(NamedTuple):
    epoch: int
    history: bytes
    at: float


class Ownership:
    def __init__(self, outbox: Outbox, clock: Callable[[], float], session: int) -> None:
        self.owned: dict[bytes, OwnedState] = {}
        self.has_owned = False
        self.memberships: list[StandbyMember] = []
        # Of standby groups' objects. A daemon that restarts would forget them.
        self.deletions: OrderedDict[bytes, Deletion] = OrderedDict()
        # Standby groups' objects that another member has taken. A daemon that restarts would forget
        # those of their last writes that have not been merged yet.
        self.displaced: OrderedDict[bytes, OwnedState] = OrderedDict()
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
        if membership := self._membership_for(key):
            return membership.create(key, attributes, status)
        return self.add(key, attributes, status, b"")

    def add(
        self, key: bytes, attributes: Mapping[str, Any], status: int, its_history: bytes
    ) -> tuple[OwnedState, Pending]:
        owned = OwnedState(self._outbox, key, attributes, status, its_history)
        if earlier := self.owned.get(key):
            earlier.ended = "was created again by this client"
        self.owned[key] = owned
        self._superseded.pop(key, None)
        self.deletions.pop(key, None)
        self.has_owned = True
        return owned, self.await_epoch(owned)

    def await_epoch(self, owned: OwnedState) -> Pending:
        """Call after each creation that it has queued."""
        pending = Pending(done=not self._outbox.connected)
        if self._outbox.connected:
            owned.unanswered += 1
            self._creating.append((owned, pending))
        return pending

    def new_branch(self, parents: list[bytes], writes: int) -> bytes:
        return history.branched(parents, self._rng.getrandbits(64), writes)

    def is_active_in(self, group: str) -> bool:
        return any(one.spec["group"] == group and one.active for one in self.memberships)

    def delete(self, owned: OwnedState) -> None:
        was_owned = owned.ended is None
        owned.delete()
        self._disown(owned)
        if was_owned and owned.history:
            self._remember_deletion(owned.key, owned.epoch, owned.history)

    def delete_version(self, key: bytes, its_history: bytes) -> None:
        """For an active member: delete the object whoever has it, under a new epoch."""
        if owned := self.owned.pop(key, None):
            owned.ended = "was deleted by another member"
        self._remember_deletion(key, 0, its_history)
        self._send_deletion(key, 0, its_history)

    def stop_waiting(self, error: Exception | None = None) -> None:
        while self._creating:
            owned, pending = self._creating.popleft()
            owned.unanswered = 0
            pending.finish(error=error)

    def handle_owned(self, fields: dict[str, Any]) -> None:
        if self._creating:
            epoch = _read_epoch(fields, "epoch") if "epoch" in fields else 0
            owned, pending = self._creating.popleft()
            if error := fields.get("error"):
                owned.ended, owned.denied = error, True
                self._disown(owned)
            owned.unanswered -= 1
            owned.epoch = 0 if owned.unanswered else epoch
            self._note_epoch_of_deleted(owned.key, 0, owned.epoch)
            pending.finish(error=Refused(error) if error else None)

    def handle_contested(self, fields: dict[str, Any]) -> None:
        key, epoch = field(fields, "key", bytes), field(fields, "epoch", int)
        owned, deletion = self.owned.get(key), self.deletions.get(key)
        if deletion and fields["op"] == "reclaimed":
            self._note_epoch_of_deleted(key, epoch, _read_epoch(fields, "new"))
        elif deletion and deletion.epoch == epoch and fields.get("history"):
            self._send_deletion(key, epoch, deletion.history)  # The first one came too late.
        if owned is None or owned.epoch != epoch:
            return  # It was created again since.
        if fields["op"] == "reclaimed":
            owned.epoch = _read_epoch(fields, "new")
        else:
            owned.ended, owned.denied = field(fields, "reason", str), bool(fields.get("denied"))
            self._disown(owned)
            if fields.get("history") and fields["history"] != owned.history:
                owned.hand_in()
            if fields.get("history"):
                self.displaced[key] = owned
                if len(self.displaced) > _MAX_SUPERSEDED:
                    self.displaced.popitem(last=False)
            if fields.get("superseded"):
                self._superseded[owned.key] = (owned.epoch, self._clock())
                if len(self._superseded) > _MAX_SUPERSEDED:
                    self._superseded.popitem(last=False)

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
        for key, owned in list(self.displaced.items()):
            if any(one.ended is None and one.lacks_writes_of(owned) for one in self.memberships):
                owned.hand_in()
            else:
                del self.displaced[key]
        if self.has_owned:
            self._outbox.add(kinds.RESTORED, b"", None)

    def _membership_for(self, key: bytes) -> "StandbyMember | None":
        """The active one whose group the object belongs to. Raises NotOwner if it stands by."""
        self.memberships = [one for one in self.memberships if one.ended is None]
        governing = [one for one in self.memberships if one.governs(key)]
        active = next((one for one in governing if one.check_active()), None)
        if governing and active is None:
            tag, group = key.decode().partition(".")[2], governing[0].spec["group"]
            raise NotOwner(
                f"{tag} belongs to the group {group}, in which this client is not active"
            )
        return active

    def _remember_deletion(self, key: bytes, epoch: int, its_history: bytes) -> None:
        self.deletions.pop(key, None)
        self.deletions[key] = Deletion(epoch, its_history, self._clock())
        if len(self.deletions) > _MAX_DELETIONS:
            self.deletions.popitem(last=False)

    def _note_epoch_of_deleted(self, key: bytes, old: int, new: int) -> None:
        if (deletion := self.deletions.get(key)) and deletion.epoch == old:
            self.deletions[key] = deletion._replace(epoch=new)

    def _send_deletion(self, key: bytes, epoch: int, its_history: bytes) -> None:
        claim = claim_context(kinds.Claim(epoch, status=kinds.DELETED, history=its_history))
        self._outbox.add(kinds.DELETE, modify_prefix(key) + b"delete", None, claim)

    def _disown(self, owned: OwnedState) -> None:
        if self.owned.get(owned.key) is owned:
            del self.owned[owned.key]


def _read_epoch(fields: dict[str, Any], name: str) -> int:
    epoch: int = field(fields, name, int)
    if epoch < 0:
        raise DecodeError("an epoch is out of range")
    return epoch
