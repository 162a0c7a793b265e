"""A relay's copy of one far host's watched objects."""

from collections.abc import Callable
from typing import Any

from odsbus._bounded import BoundedDict
from odsbus._protocol import kinds
from odsbus._protocol.kinds import Claim
from odsbus._protocol.records import Cursor
from odsbus._protocol.values.attribute_store import AttributeStore
from odsbus.daemons.host.objects.snapshot_server import MAX_QUEUED, SnapshotQuery, SnapshotServer
from odsbus.daemons.host.objects.tombstones import Tombstones
from odsbus.daemons.host.sites.interest_patterns import Interest
from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem

_MAX_RESTORED_SESSIONS = 8192


class MirroredObject(AttributeStore):
    """One far object's claim and attributes."""

    __slots__ = ("claim",)

    def __init__(self, claim: Claim, attributes: dict[str, Any], stamp: bytes | None) -> None:
        super().__init__(attributes, stamp)
        self.claim = claim


class FarHostMirror(Subsystem):
    """Serves this site's snapshot requests in a far host's name, so that the state crosses the link
    once however many hosts request it. It lasts as long as that host's stream is unbroken."""

    def __init__(self, shared: SharedServices, emit: Callable[[bytes, int], None]) -> None:
        super().__init__(shared)
        self.table: dict[bytes, MirroredObject] = {}
        self.tombstones = Tombstones(shared.settings)
        self.restored: dict[int, None] = BoundedDict(_MAX_RESTORED_SESSIONS)
        self.has_batches = True  # It does not keep track.
        self.end = 0  # Its place in that host's stream.
        self._served_upto = -1  # It is complete for the interest up to this number.
        self._waiting: dict[tuple[int, int], tuple[SnapshotQuery, int]] = {}
        self._server = SnapshotServer(self, emit, shared.settings.state_bytes_per_s)

    def claim(self, entry: MirroredObject) -> Claim:
        return entry.claim

    def apply(self, key: bytes, claim: Claim, record: Cursor, is_in_run: bool) -> None:
        if claim.status >= kinds.DELETED:
            if (copy := self.table.get(key)) and copy.claim[:2] > claim[:2]:
                return  # Its host passes on another's deletion, of an earlier object of that tag.
            self.table.pop(key, None)
            self.tombstones.add(key, claim, self._clock.now, is_in_run)
        elif record.kind in (kinds.CREATE, kinds.STATE):
            self.tombstones.discard(key)
            is_in_run |= key in self.table and self.table[key].is_batched
            self.table[key] = MirroredObject(claim, record.attributes(), record.stamp())
            self.table[key].is_batched = is_in_run
        elif claim.status == kinds.SUPERSEDED:
            self.table[key] = MirroredObject(claim, {}, None)
            self.table[key].is_batched = is_in_run
        elif claim.status != kinds.LIVE and key in self.table:
            self.table[key].claim = claim

    def drop_unwatched(self, interest: Interest, among: list[bytes] | None) -> None:
        """Drop at once the objects whose changes no longer come, so that no snapshot has old
        values."""
        for key in list(self.table) if among is None else among:
            if not interest.watches(key):
                self.table.pop(key, None)

    def request(self, query: SnapshotQuery, needs: int) -> None:
        if len(self._waiting) < MAX_QUEUED:  # Else its host repeats it.
            self._waiting.setdefault((query.incarnation, query.number), (query, needs))
            self.handle_snapshot_end(self._served_upto)

    def handle_snapshot_end(self, number: int) -> None:
        self._served_upto = number
        for identity, (query, needs) in list(self._waiting.items()):
            if needs <= number:
                del self._waiting[identity]
                self._server.request_again(query, self._roster.spacing_s, self._clock.now)
        self._clock.wake(self._server.due_at)

    def work(self) -> None:
        if self._clock.now >= self._server.due_at:
            self._server.run_slice(self._clock.now)
        self._clock.wake(self._server.due_at)
