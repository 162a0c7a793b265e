"""A relay's copy of one far host's watched objects. It answers this site's asks in that host's
name, so the state crosses once however many ask."""

from collections.abc import Callable
from typing import Any

from odsbus._protocol import kinds
from odsbus._protocol.kinds import Claim
from odsbus._protocol.records import Cursor
from odsbus.daemons.host.objects.snapshot_server import MAX_QUEUED, SnapshotQuery, SnapshotServer
from odsbus.daemons.host.objects.tombstones import Tombstones
from odsbus.daemons.host.sites.interest import Interest
from odsbus.daemons.host.sites.relay.circuit_state import LocalBus

_MAX_RESTORED_SESSIONS = 8192


class Copy:
    __slots__ = ("attributes", "claim")

    def __init__(self, claim: Claim, attributes: dict[str, Any]) -> None:
        self.claim = claim
        self.attributes = attributes


class Mirror:
    """It lasts as long as that host's stream is unbroken."""

    def __init__(self, local: LocalBus, emit: Callable[[bytes, int], None]) -> None:
        self.table: dict[bytes, Copy] = {}
        self.tombstones = Tombstones(local.settings)
        self.restored: dict[int, None] = {}
        self.end = 0  # Its place in that host's stream.
        self._local = local
        self._answered = -1  # It has all the objects of the wants up to that number.
        self._waiting: dict[tuple[int, int], tuple[SnapshotQuery, int]] = {}
        self._answerer = SnapshotServer(self, emit, local.settings.state_bytes_per_s)

    def claim(self, entry: Copy) -> Claim:
        return entry.claim

    def apply(self, key: bytes, claim: Claim, record: Cursor) -> None:
        if claim.status >= kinds.DELETED:
            if (copy := self.table.get(key)) and copy.claim[:2] > claim[:2]:
                return  # Its host passes on another's deletion, of an earlier object of that tag.
            self.table.pop(key, None)
            self.tombstones.add(key, claim, self._local.clock.now)
        elif record.kind in (kinds.CREATE, kinds.STATE):
            self.tombstones.discard(key)
            self.table[key] = Copy(claim, record.attributes())
        elif claim.status == kinds.SUPERSEDED:
            self.table[key] = Copy(claim, {})
        elif claim.status != kinds.LIVE and key in self.table:
            self.table[key].claim = claim

    def note_restored(self, session: int) -> None:
        self.restored[session] = None
        if len(self.restored) > _MAX_RESTORED_SESSIONS:
            del self.restored[next(iter(self.restored))]

    def drop_unwanted(self, interest: Interest, among: list[bytes] | None) -> None:
        """At once: what no longer follows its changes must be in no answer."""
        for key in list(self.table) if among is None else among:
            if not interest.watches(key):
                self.table.pop(key, None)

    def ask(self, question: SnapshotQuery, needs: int) -> None:
        if len(self._waiting) < MAX_QUEUED:  # Else its host repeats it.
            self._waiting.setdefault((question.incarnation, question.number), (question, needs))
            self.handle_answered(self._answered)

    def handle_answered(self, number: int) -> None:
        self._answered = number
        for identity, (question, needs) in list(self._waiting.items()):
            if needs <= number:
                del self._waiting[identity]
                self._answerer.ask_again(
                    question, self._local.roster.spacing_s, self._local.clock.now
                )
        self._local.clock.wake(self._answerer.due_at)

    def work(self) -> None:
        if self._local.clock.now >= self._answerer.due_at:
            self._answerer.run_slice(self._local.clock.now)
        self._local.clock.wake(self._answerer.due_at)
