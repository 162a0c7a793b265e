"""The objects that this host's clients own, and who wins when two claim one tag."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from odsbus._codec import kinds
from odsbus._codec.kinds import LIVE, Claim
from odsbus._subjects import covers
from odsbus.daemons.host.connection import Connection
from odsbus.daemons.host.jobs import SLICE_ITEMS, Jobs, slices
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.stream import Stream
from odsbus.daemons.host.tombstones import Tombstones
from odsbus.transports.pgm.engine import Engine

_MAX_RESTORED_SESSIONS = 4096
_TAKEN_OVER = "was taken over by a later create()"


class Owner:
    """One connection's objects. They outlast it, stale."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.status: int = LIVE
        self.keys: dict[bytes, None] = {}


class Owned:
    __slots__ = ("attributes", "epoch", "key", "marked", "owner", "writer")

    def __init__(self, key: bytes, epoch: int, owner: Owner, attributes: dict[str, Any]) -> None:
        self.key = key
        self.epoch = epoch
        self.owner = owner
        self.attributes = attributes
        self.writer: Connection | None = owner.connection  # None once another claim has won.
        self.marked = False

    @property
    def status(self) -> int:
        if self.writer is None:
            return kinds.SUPERSEDED
        return self.owner.status or (kinds.MARKED if self.marked else LIVE)


def outranks(known: Claim, incoming: Claim) -> bool:
    """Whether the holder of `incoming` should be told of `known`."""
    if known[:2] <= incoming[:2] or incoming.status >= kinds.DELETED:
        return False
    return incoming.status != kinds.SUPERSEDED or known.status == kinds.DELETED


def _tell_lost(loser: Connection, key: bytes, epoch: int, reason: str) -> None:
    loser.tell("lost", key=key, epoch=epoch, reason=reason, superseded=reason == _TAKEN_OVER)


class Owners:
    """A loser keeps its entry, superseded, until the winner deletes the object. So a watcher that
    hears only the loser sees it stale, and not deleted."""

    def __init__(
        self,
        engine: Engine,
        stream: Stream,
        settings: Settings,
        clock: Callable[[], float],
        report_conflict: Callable[[bytes, str, int], None],
    ) -> None:
        self.table: dict[bytes, Owned] = {}
        self.tombstones = Tombstones(settings)
        self.restored: dict[int, None] = {}
        self.jobs = Jobs()
        self._engine = engine
        self._stream = stream
        self._settings = settings
        self._clock = clock
        self._report_conflict = report_conflict
        self._owners: dict[Connection, Owner] = {}
        self._abandoned: OrderedDict[bytes, float] = OrderedDict()  # Nobody can revive these.
        self._departed: dict[int, list[Owner]] = {}  # By session, while they have objects.

    def claim(self, entry: Owned) -> Claim:
        own = self._engine.identity
        return Claim(entry.epoch, own.host, own.run, entry.owner.connection.session, entry.status)

    def count_for(self, connection: Connection) -> int:
        owner = self._owners.get(connection)
        return len(owner.keys) if owner else 0

    # What clients do.

    def create(
        self, connection: Connection, key: bytes, attributes: dict[str, Any], marked: bool
    ) -> Claim | None:
        """The claim to publish the creation with, or None if the client was refused."""
        if key not in self.table and len(self.table) >= self._settings.max_objects:
            connection.tell("owned", error=self._full())
            return None
        entry = self._insert(connection, key, self._next_epoch(), attributes, marked)
        connection.tell("owned", epoch=entry.epoch)
        return self.claim(entry)

    def restore(
        self, connection: Connection, key: bytes, old: Claim, attributes: dict[str, Any]
    ) -> None:
        self._engine.clock = max(self._engine.clock, old.epoch)
        epoch, marked = old.epoch, old.status != LIVE
        entry, grave = self.table.get(key), self.tombstones.get(key)
        refusal = None
        if old.status == kinds.SUPERSEDED:
            if not entry and not grave and len(self.table) < self._settings.max_objects:
                entry = self._insert(connection, key, epoch, {}, False)
                entry.writer = None
                self._abandoned[key] = self._clock()
                self.announce(entry)
            return
        if entry and entry.epoch > epoch and entry.status != LIVE and not marked:
            epoch = self._next_epoch()
        elif entry and (entry.epoch > epoch or (entry.epoch == epoch and entry.writer is None)):
            refusal = _TAKEN_OVER
        elif grave and grave.epoch >= epoch:
            if grave.status == kinds.DELETED or marked:
                refusal = "was deleted while its owner was away"
            else:
                epoch = self._next_epoch()
        elif not entry and len(self.table) >= self._settings.max_objects:
            refusal = f"could not be restored: {self._full()}"
        if refusal:
            _tell_lost(connection, key, old.epoch, refusal)
            return
        if epoch != old.epoch:
            connection.tell("reclaimed", key=key, epoch=old.epoch, new=epoch)
        elif entry and entry.epoch == epoch:
            # Changes may have been lost with its last connection. Unless watching hosts see it
            # turn stale first, they take the state under the same claim for one that they have.
            self._stream.add_object(kinds.STATUS, key, self.claim(entry).having(kinds.OWNER_GONE))
        self.announce(self._insert(connection, key, epoch, attributes, marked))

    def finish_restoring(self, connection: Connection) -> None:
        """What the session owned on an earlier connection and has not restored, it has deleted."""
        for owner in list(self._departed.get(connection.session, ())):
            for entry in [self.table[key] for key in owner.keys]:
                if entry.writer:
                    self.delete(entry, kinds.DELETED)
        self.restored[connection.session] = None
        if len(self.restored) > _MAX_RESTORED_SESSIONS:
            del self.restored[next(iter(self.restored))]
        self._stream.add(kinds.RESTORED, connection.session)

    def mark(self, entry: Owned, marked: bool) -> None:
        entry.marked = marked
        self.announce(entry)

    def delete(self, entry: Owned, status: int) -> None:
        self._stream.add_object(kinds.DELETE, entry.key, self.bury(entry, status))

    def bury(self, entry: Owned, status: int) -> Claim:
        claim = self.claim(entry).having(status)
        self._remove(entry)
        self.tombstones.add(entry.key, claim, self._clock())
        return claim

    def set_status(self, connection: Connection, status: int) -> None:
        owner = self._owners.get(connection)
        if owner is None or owner.status == status:
            return
        owner.status = status
        if status == kinds.OWNER_GONE:
            del self._owners[connection]
            if owner.keys:
                self._departed.setdefault(connection.session, []).append(owner)
        self.jobs.add(self._announce_all(owner, status))

    # What other hosts say.

    def contest(self, key: bytes, theirs: Claim, is_hearsay: bool) -> None:
        entry = self.table.get(key)
        ours = self.claim(entry) if entry else self.tombstones.get(key)
        if ours is None:
            return
        if theirs[:2] <= ours[:2]:
            if not is_hearsay and outranks(ours, theirs):
                self._stream.add_object(kinds.RIVAL, key, ours)
        elif entry is None:
            self.tombstones.discard(key)
        elif theirs.status == kinds.DELETED:
            self._dispossess(entry, "was taken over, and deleted", theirs.host)
            self.delete(entry, kinds.DELETED)
        elif theirs.status != LIVE and ours.status == LIVE:
            entry.epoch = self._next_epoch()
            entry.owner.connection.tell("reclaimed", key=key, epoch=ours.epoch, new=entry.epoch)
            self.announce(entry)
        elif entry.writer and theirs.status < kinds.DELETED:
            self._dispossess(entry, _TAKEN_OVER, theirs.host)
            self._abandoned[key] = self._abandoned.get(key, self._clock())
            self.announce(entry)

    def purge(self, pattern: bytes) -> None:
        self.jobs.add(self._purge_all(pattern))

    def expire(self) -> None:
        now = self._clock()
        self.tombstones.expire(now)
        if self._next_expired(now) and not self.jobs.queue:
            self.jobs.add(self._expire_all(now))

    def announce(self, entry: Owned) -> None:
        claim = self.claim(entry)
        if claim.status == kinds.SUPERSEDED:
            self._stream.add_object(kinds.STATUS, entry.key, claim)
        else:
            self._stream.add_object(kinds.STATE, entry.key, claim, entry.attributes)

    def _announce_all(self, owner: Owner, status: int) -> Iterator[None]:
        for keys in slices(list(owner.keys)):
            if owner.status != status:
                return  # A later job has the news.
            for entry in [self.table[key] for key in keys if key in owner.keys]:
                if status == LIVE:
                    self.announce(entry)
                else:
                    self._stream.add_object(kinds.STATUS, entry.key, self.claim(entry))
                if status == kinds.OWNER_GONE:
                    self._abandoned.setdefault(entry.key, self._clock())
            yield

    def _purge_all(self, pattern: bytes) -> Iterator[None]:
        for entries in slices(list(self.table.values())):
            for entry in entries:
                stale = entry.status != LIVE and self.table.get(entry.key) is entry
                if stale and covers(pattern, entry.key):
                    self._dispossess(entry, "was purged while it was stale", 0)
                    self.delete(entry, kinds.PURGED)
            yield

    def _next_expired(self, now: float) -> bytes | None:
        key, since = next(iter(self._abandoned.items()), (None, now))
        return key if now - since > self._settings.remember_s else None

    def _expire_all(self, now: float) -> Iterator[None]:
        while key := self._next_expired(now):
            self.delete(self.table[key], kinds.EXPIRED)
            if len(self._abandoned) % SLICE_ITEMS == 0:
                yield

    def _insert(
        self,
        connection: Connection,
        key: bytes,
        epoch: int,
        attributes: dict[str, Any],
        marked: bool,
    ) -> Owned:
        if earlier := self.table.get(key):
            if earlier.owner.connection.session != connection.session:
                self._dispossess(earlier, _TAKEN_OVER, self._engine.identity.host)
            self._remove(earlier)
        self.tombstones.discard(key)
        owner = self._owners.get(connection)
        if owner is None:
            owner = self._owners[connection] = Owner(connection)
            owner.status = LIVE if connection.well else kinds.WATCHDOG
        entry = self.table[key] = Owned(key, epoch, owner, attributes)
        entry.marked = marked
        owner.keys[key] = None
        return entry

    def _remove(self, entry: Owned) -> None:
        owner = entry.owner
        del self.table[entry.key], owner.keys[entry.key]
        self._abandoned.pop(entry.key, None)
        if owner.status == kinds.OWNER_GONE and not owner.keys:
            departed = self._departed[owner.connection.session]
            departed.remove(owner)
            if not departed:
                del self._departed[owner.connection.session]

    def _dispossess(self, entry: Owned, reason: str, winning_host: int) -> None:
        loser, entry.writer = entry.writer, None
        if loser and not loser.closed:
            _tell_lost(loser, entry.key, entry.epoch, reason)
            if winning_host:
                self._report_conflict(entry.key, loser.name, winning_host)

    def _next_epoch(self) -> int:
        self._engine.clock += 1
        return self._engine.clock

    def _full(self) -> str:
        return f"this host has {self._settings.max_objects} objects, its limit (max_objects)"
