"""Which objects a client owns, and what the daemon says about that."""

from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from odsbus._client.outbox import Outbox
from odsbus._client.owned import Owned
from odsbus._client.pending import Pending
from odsbus._codec import kinds
from odsbus._codec.frames import field
from odsbus._codec.records import claim_context
from odsbus._errors import DecodeError, NotOwner, Refused
from odsbus._subjects import create_subject

if TYPE_CHECKING:
    from odsbus._client.membership import Membership

_MAX_SUPERSEDED = 100_000


class Ownership:
    def __init__(self, outbox: Outbox, clock: Callable[[], float]) -> None:
        self.owned: dict[bytes, Owned] = {}
        self.has_owned = False
        self.memberships: list[Membership] = []
        self._outbox = outbox
        self._clock = clock
        # Epoch and time of each object lost to another owner. A restarted daemon is told of these
        # too, or a watcher that missed the takeover would take them for deleted.
        self._superseded: OrderedDict[bytes, tuple[int, float]] = OrderedDict()
        self._creating: deque[tuple[Owned, Pending]] = deque()

    def create(
        self, key: bytes, attributes: Mapping[str, Any], marked: bool = False
    ) -> tuple[Owned, Pending]:
        if self.memberships:
            self._check_active(key)
        if not self._outbox.connected:  # Else the daemon's answer is awaited.
            self._outbox.check_permitted(create_subject(key))
        owned = Owned(self._outbox, key, attributes, marked)
        if earlier := self.owned.get(key):
            earlier.ended = "was created again by this client"
        self.owned[key] = owned
        self._superseded.pop(key, None)
        self.has_owned = True
        pending = Pending(done=not self._outbox.connected)
        if self._outbox.connected:
            self._creating.append((owned, pending))
        return owned, pending

    def delete(self, owned: Owned) -> None:
        owned.delete()
        self._disown(owned)

    def stop_waiting(self, error: Exception | None = None) -> None:
        while self._creating:
            self._creating.popleft()[1].finish(error=error)

    def handle_owned(self, fields: dict[str, Any]) -> None:
        if self._creating:
            epoch = _read_epoch(fields, "epoch") if "epoch" in fields else 0
            owned, pending = self._creating.popleft()
            if error := fields.get("error"):
                owned.ended, owned.denied = error, True
                self._disown(owned)
            owned.epoch = epoch
            pending.finish(error=Refused(error) if error else None)

    def handle_contested(self, fields: dict[str, Any]) -> None:
        owned = self.owned.get(field(fields, "key", bytes))
        if owned is None or owned.epoch != field(fields, "epoch", int):
            return  # It was created again since.
        if fields["op"] == "reclaimed":
            owned.epoch = _read_epoch(fields, "new")
        else:
            owned.ended, owned.denied = field(fields, "reason", str), bool(fields.get("denied"))
            self._disown(owned)
            if fields.get("superseded"):
                self._superseded[owned.key] = (owned.epoch, self._clock())
                if len(self._superseded) > _MAX_SUPERSEDED:
                    self._superseded.popitem(last=False)

    def restore(self, remember_s: float) -> None:
        for owned in self.owned.values():
            owned.restore()
            if not owned.epoch:
                self._creating.append((owned, Pending()))
        now = self._clock()
        for key, (epoch, lost_at) in self._superseded.items():
            if now - lost_at < remember_s:
                claim = claim_context(kinds.Claim(epoch, status=kinds.SUPERSEDED))
                self._outbox.add(kinds.STATE, create_subject(key), {}, claim)
        if self.has_owned:
            self._outbox.add(kinds.RESTORED, b"", None)

    def _check_active(self, key: bytes) -> None:
        self.memberships = [one for one in self.memberships if one.ended is None]
        governing = [one for one in self.memberships if one.governs(key)]
        if governing and not any(one.active for one in governing):
            tag, group = key.decode().partition(".")[2], governing[0].spec["group"]
            raise NotOwner(
                f"{tag} belongs to the group {group}, in which this client is not active"
            )

    def _disown(self, owned: Owned) -> None:
        if self.owned.get(owned.key) is owned:
            del self.owned[owned.key]


def _read_epoch(fields: dict[str, Any], name: str) -> int:
    epoch: int = field(fields, name, int)
    if epoch < 0:
        raise DecodeError("an epoch is out of range")
    return epoch
