"""The objects that this host's clients own: their claims, their status and their memory."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from odsbus._bounded import BoundedDict
from odsbus._protocol import kinds, version_vectors
from odsbus._protocol.atomic_runs import atomically
from odsbus._protocol.kinds import LIVE, Claim
from odsbus._protocol.messages.to_client import ObjectOwned
from odsbus._protocol.messages.to_daemon import RoomRequest
from odsbus._protocol.records import Batch, Cursor
from odsbus._protocol.subjects import MAX_SUBJECT_BYTES, covers
from odsbus.daemons.host.clients.audit import report_purged
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.jobs import SLICE_ITEMS, Jobs, slices, slices_of_objects
from odsbus.daemons.host.objects.owned_entry import ATTRIBUTE_BYTES, OwnedEntry, Owner
from odsbus.daemons.host.objects.tombstones import Tombstones
from odsbus.daemons.host.objects.unmerged_versions import UnmergedVersions, diverges, lacks_writes
from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem

_OBJECT_BYTES = 512  # Python's overhead for an object.
_NAME_BYTES = ATTRIBUTE_BYTES + MAX_SUBJECT_BYTES
_TYPICAL_ATTRIBUTE_BYTES = ATTRIBUTE_BYTES + 32
_MAX_UNSEEN_EPOCH = 1 << 60
_MAX_RESTORED_SESSIONS = 4096
TAKEN_OVER = "was taken over by a later create()"

_Attributes = dict[str, Any]
_RefusalOf = Callable[[bytes], str | None]  # Why a client may not write the object with that key.


def charged_bytes(attributes: _Attributes, encoded_size: int) -> int:
    names = sum(map(len, attributes)) + ATTRIBUTE_BYTES * len(attributes)
    return _OBJECT_BYTES + names + encoded_size


def tell_lost(loser: Connection, key: bytes, epoch: int, reason: str, **more: object) -> None:
    is_superseded = reason == TAKEN_OVER
    loser.tell("lost", key=key, epoch=epoch, reason=reason, superseded=is_superseded, **more)


def mark_of(claim: Claim) -> int:
    """The status that a client gives its object. It may choose among these only."""
    is_its_own = claim.status in (LIVE, kinds.NO_ACTIVE_MEMBER, kinds.CONFLICT)
    return claim.status if is_its_own else kinds.MARKED


class Owners(Subsystem):
    """The table of owned objects. It announces each change of an object's owner or status.

    An owner that loses a conflict keeps its entry, superseded, until the winner deletes the object.
    So a watch that hears only the loser's host shows the object as stale, and not as deleted.
    """

    def __init__(self, shared: SharedServices, unmerged: UnmergedVersions) -> None:
        super().__init__(shared)
        self.table: dict[bytes, OwnedEntry] = {}
        self.domains: dict[bytes, int] = {}  # How many of the table's objects each has.
        self.tombstones = Tombstones(shared.settings)
        self.restored: dict[int, None] = BoundedDict(_MAX_RESTORED_SESSIONS)
        self.jobs = Jobs()
        self._unmerged = unmerged
        self._owners: dict[Connection, Owner] = {}
        # Owners whose objects are live, or whose staleness is not yet all in the stream.
        self.shown_live: dict[Owner, None] = {}
        # Objects with no writer, and since when. They expire.
        self._abandoned: OrderedDict[bytes, float] = OrderedDict()
        self.departed: dict[int, list[Owner]] = {}  # By session, while they have objects.
        self._nobody = Connection(0, {}, 0.0, 0.0)
        self._nobody.closed = True
        self._measuring_batch = Batch()
        self.has_batches = False
        # The owners that have lost a group's batched object to another member: which, and to whom.
        self.losses: dict[Owner, tuple[bytes, Claim]] = {}
        # By session: the patterns of the groups whose batched objects it has lost. Its runs cannot
        # be applied until it takes over again.
        self.lost_groups = BoundedDict[int, list[bytes]](_MAX_RESTORED_SESSIONS)

    def claim(self, entry: OwnedEntry) -> Claim:
        own = self._engine.identity
        client = entry.owner.connection
        details = entry.history, client.name, entry.reason, entry.interval_s
        return Claim(entry.epoch, own.host, own.incarnation, client.session, entry.status, *details)

    def count_for(self, connection: Connection) -> int:
        owner = self._owners.get(connection)
        return len(owner.keys) if owner else 0

    def bounded_epoch(self, epoch: int) -> int:
        """Limits an epoch from a client, which could otherwise use up the bus's epochs."""
        return epoch if epoch <= max(_MAX_UNSEEN_EPOCH, self._engine.epoch) else self._engine.epoch

    # What clients do.

    def create(
        self, connection: Connection, key: bytes, wanted: Claim, record: Cursor
    ) -> OwnedEntry | None:
        """None if the client was refused."""
        attributes = record.attributes()
        if wanted.history and self.has_lost_batches(connection, key):
            self._refuse_late_creation(connection, key, wanted, record)
            return None
        size = charged_bytes(attributes, record.data_size)
        if refusal := self.lack_of_room(connection, key, size):
            self._refusals.report_limit(connection, refusal)
            connection.send_message(ObjectOwned(error=refusal))
            return None
        wanted = wanted._replace(epoch=self._engine.next_epoch())
        entry = self.insert(connection, key, wanted, attributes, record.stamp(), size)
        connection.send_message(ObjectOwned(entry.epoch))
        return entry

    def _refuse_late_creation(
        self, connection: Connection, key: bytes, wanted: Claim, record: Cursor
    ) -> None:
        """It can only be merged, with the rest of its batch. A restoration has all of that. A
        batch has only changes, so the client must send the objects."""
        claim, history = wanted._replace(epoch=self._engine.next_epoch()), version_vectors.UNWRITTEN
        if connection.restoring:
            history = claim.history
            self._unmerged.keep(key, claim, record.attributes(), claim, record.stamp())
        connection.send_message(ObjectOwned(claim.epoch))
        tell_lost(connection, key, claim.epoch, TAKEN_OVER, history=history, unmerged=True)

    def has_lost_batches(self, connection: Connection, key: bytes) -> bool:
        """Whether a member's run comes after another member has taken its batched objects."""
        is_in_run = self._stream.batch.atomic_depth > 0
        patterns = self.lost_groups.get(connection.session, ())
        return is_in_run and any(covers(pattern, key) for pattern in patterns)

    def has_group_batches(self, connection: Connection) -> bool:
        owner = self._owners.get(connection)
        return bool(owner and owner.has_group_batches)

    def note_lost_deletion(self, key: bytes, ours: Claim, winner: Claim) -> None:
        for owner in [*self._owners.values(), *self.departed.get(ours.session, ())]:
            if owner.connection.session == ours.session:
                self.losses[owner] = key, winner

    def handle_room(self, connection: Connection, number: int, fields: dict[str, Any]) -> None:
        """A client asks before a batch with creations, so that a refusal changes nothing."""
        request, user = RoomRequest.read(fields), connection.user
        earlier = [self.table.get(key) for key in set(request.keys)]
        own = [one for one in earlier if one and one.owner.connection.user is user]
        size = request.size + _OBJECT_BYTES * len(earlier) - sum(one.size for one in own)
        size += _TYPICAL_ATTRIBUTE_BYTES * request.attributes
        refusal = self._lack_of_places(earlier.count(None))
        refusal = refusal or user.refusal_to_own(len(earlier) - len(own), size, self._settings)
        if refusal:
            self._refusals.report_limit(connection, refusal)
            connection.reply_error(number, refusal)
        else:
            connection.reply(number)

    def make_room(self, entry: OwnedEntry, changes: _Attributes, size: int) -> bool:
        """Charge for a change that may enlarge an object. Without room, its owner loses it.

        Measuring is costly, and most changes only replace a value. So it waits until the user
        could be past its limit, and then until this object could have doubled.
        """
        settings, user = self._settings, entry.owner.connection.user
        size += _NAME_BYTES * len(changes)
        entry.grown += size
        user.unmeasured_bytes += size
        room = settings.user_object_bytes - user.object_bytes
        if user.unmeasured_bytes <= room or entry.grown <= min(entry.size, room):
            return True
        attributes = entry.attributes | changes
        try:
            self._measuring_batch.add(kinds.STATE, b"", attributes)
            measured = Cursor(self._measuring_batch.take())
            measured.next()
            size = charged_bytes(attributes, measured.data_size)
        except ValueError:
            size = entry.size + entry.grown
        if refusal := user.refusal_to_own(0, size - entry.size, settings):
            self._refusals.report_limit(entry.owner.connection, refusal)
            self.revoke_access(entry, refusal)
            return False
        user.object_bytes += size - entry.size
        user.unmeasured_bytes -= entry.grown
        entry.size, entry.grown = size, 0
        return True

    def revoke_denied(self, connection: Connection, refusal_of: _RefusalOf) -> None:
        """Revoke the objects that a client may no longer write. Clients' records wait until it is
        done."""
        if owner := self._owners.get(connection):
            self.jobs.add(self._revoke_all_denied(owner, refusal_of))

    def mark(self, entry: OwnedEntry, status: int, reason: str = "") -> None:
        entry.marked, entry.reason = status, reason
        self.announce(entry)

    def delete(self, entry: OwnedEntry, status: int) -> None:
        self._stream.add_object(kinds.DELETE, entry.key, self.replace_with_tombstone(entry, status))

    def replace_with_tombstone(self, entry: OwnedEntry, status: int) -> Claim:
        after = version_vectors.written(entry.history, 1) if status == kinds.DELETED else b""
        claim = Claim(*self.claim(entry)[:4], status=status, history=after)
        self._remove(entry)
        self.tombstones.add(entry.key, claim, self._clock.now, self._stream.batch.atomic_depth > 0)
        return claim

    def set_status(self, connection: Connection, status: int) -> None:
        owner, connection.status = self._owners.get(connection), status
        if owner is None or owner.status == status:
            return
        owner.status = status
        if status == LIVE:
            self.shown_live[owner] = None
        if status == kinds.OWNER_GONE:
            del self._owners[connection]
            if owner.keys:
                self.departed.setdefault(connection.session, []).append(owner)
        self.jobs.add(self._announce_all(owner, status))

    # Expiry and announcements.

    def purge(self, pattern: bytes) -> None:
        """Objects that are created while the job waits are spared."""
        self.jobs.add(self._purge_all(pattern, self._engine.epoch))

    def expire(self, keeps_deletions: bool) -> None:
        now = self._clock.now
        if not keeps_deletions:
            self.tombstones.expire(now)
        if self._next_expired(now) and not self.jobs.queue:
            self.jobs.add(self._expire_all(now))

    def abandon(self, entry: OwnedEntry) -> None:
        """Announce that a claim has lost, and let its entry expire after `remember_s`."""
        self._abandoned.setdefault(entry.key, self._clock.now)
        self.announce(entry)

    def claim_of(self, key: bytes) -> Claim | None:
        """This host's claim on the object, or that of its deletion."""
        entry = self.table.get(key)
        return self.claim(entry) if entry else self.tombstones.get(key)

    def announce(self, entry: OwnedEntry) -> None:
        claim, stream = self.claim(entry), self._stream
        with atomically(stream, entry.is_batched):  # A host that has missed its batch must skip it.
            if claim.status == kinds.SUPERSEDED:
                stream.add_object(kinds.STATUS, entry.key, claim)
            else:
                stream.add_object(kinds.STATE, entry.key, claim, entry.attributes, entry.stamp())

    def _announce_all(self, owner: Owner, status: int) -> Iterator[None]:
        for keys, is_batched in slices_of_objects(list(owner.keys), self.table):
            if owner.status != status:
                return  # A later job has the news.
            with atomically(self._stream, is_batched):
                for entry in [self.table[key] for key in keys if key in owner.keys]:
                    if status == LIVE:
                        self.announce(entry)
                    else:
                        self._stream.add_object(kinds.STATUS, entry.key, self.claim(entry))
                    if status == kinds.OWNER_GONE:
                        self._abandoned.setdefault(entry.key, self._clock.now)
            yield
        if owner.status == status != LIVE:
            self.shown_live.pop(owner, None)

    def _revoke_all_denied(self, owner: Owner, refusal_of: _RefusalOf) -> Iterator[None]:
        for keys in slices(list(owner.keys)):
            for entry in [self.table[key] for key in keys if key in owner.keys]:
                is_written = entry.writer and owner.status != kinds.OWNER_GONE
                if is_written and (refusal := refusal_of(entry.key)):
                    self.revoke_access(entry, refusal)
            yield

    def revoke_access(self, entry: OwnedEntry, refusal: str) -> None:
        """To the watches, this looks as if the owner had gone."""
        connection = entry.owner.connection
        connection.tell_denied(entry.key, entry.epoch, refusal)
        del entry.owner.keys[entry.key]
        entry.owner = Owner(connection)
        entry.owner.status, entry.owner.keys[entry.key] = kinds.OWNER_GONE, None
        entry.writer = self._nobody
        self._abandoned.setdefault(entry.key, self._clock.now)
        self._stream.add_object(kinds.STATUS, entry.key, self.claim(entry))

    def _purge_all(self, pattern: bytes, last_epoch: int) -> Iterator[None]:
        count = 0
        for keys, is_batched in slices_of_objects(list(self.table), self.table):
            with atomically(self._stream, is_batched):
                for entry in [self.table[key] for key in keys if key in self.table]:
                    is_stale = entry.status != LIVE and entry.epoch <= last_epoch
                    if is_stale and covers(pattern, entry.key):
                        self.revoke_claim(entry, "was purged while it was stale", Claim())
                        self.delete(entry, kinds.PURGED)
                        count += 1
            yield
        report_purged(self._advisories, pattern, count, "of this host")

    def _next_expired(self, now: float) -> bytes | None:
        key, since = next(iter(self._abandoned.items()), (None, now))
        return key if now - since > self._settings.remember_s else None

    def _expire_all(self, now: float) -> Iterator[None]:
        while key := self._next_expired(now):
            first = self.table[key]
            keys = first.owner.keys if first.is_batched else [key]
            entries = [self.table[one] for one in keys if one in self._abandoned]
            with atomically(self._stream, first.is_batched):
                for entry in entries:  # An owner's batched objects go together.
                    if entry.is_batched == first.is_batched and entry.status == first.status:
                        self.delete(entry, kinds.EXPIRED)
            if len(self._abandoned) % SLICE_ITEMS == 0:
                yield

    def insert(
        self,
        connection: Connection,
        key: bytes,
        claim: Claim,
        attributes: _Attributes,
        stamp: bytes | None,
        size: int,
    ) -> OwnedEntry:
        claim = claim._replace(host=self._engine.identity.host, session=connection.session)
        if earlier := self.table.get(key):
            self.displace(earlier, claim)
        elif (tombstone := self.tombstones.get(key)) and diverges(claim, tombstone):
            self._unmerged.keep(key, tombstone, None, claim)
        self.tombstones.discard(key)
        owner = self._owners.get(connection)
        if owner is None:
            owner = self._owners[connection] = Owner(connection)
            owner.status = connection.status
            if owner.status == LIVE:
                self.shown_live[owner] = None
        entry = self.table[key] = OwnedEntry(key, claim.epoch, owner, attributes, stamp)
        entry.marked, entry.history, entry.size = mark_of(claim), claim.history, size
        entry.reason, entry.interval_s = claim.reason, claim.interval_s
        entry.is_batched = self._stream.batch.atomic_depth > 0
        owner.has_group_batches |= entry.is_batched and bool(claim.history)
        owner.keys[key] = None
        self._count_in_domain(key, 1)
        connection.user.objects += 1
        connection.user.object_bytes += size
        return entry

    def displace(self, entry: OwnedEntry, winner: Claim) -> None:
        """Remove an entry for a new claim by a client of this host, which may be its own owner."""
        if entry.owner.connection.session != winner.session:
            self.revoke_claim(entry, TAKEN_OVER, winner)
        self._remove(entry)

    def _remove(self, entry: OwnedEntry) -> None:
        owner = entry.owner
        del self.table[entry.key], owner.keys[entry.key]
        self._count_in_domain(entry.key, -1)
        self._abandoned.pop(entry.key, None)
        user = owner.connection.user
        user.objects -= 1
        user.object_bytes -= entry.size
        user.unmeasured_bytes -= entry.grown
        departed = self.departed.get(owner.connection.session, [])
        if not owner.keys and owner in departed:
            departed.remove(owner)
            if not departed:
                del self.departed[owner.connection.session]

    def _count_in_domain(self, key: bytes, change: int) -> None:
        domain = key.partition(b".")[0]
        if count := self.domains.get(domain, 0) + change:
            self.domains[domain] = count
        else:
            del self.domains[domain]

    def revoke_claim(self, entry: OwnedEntry, reason: str, winner: Claim) -> None:
        ours, loser = self.claim(entry), entry.writer
        # Two running members may each have created the tag, so any missing write counts. A dead
        # member's unrelated version is merely old.
        is_unmerged = (lacks_writes if loser and not loser.closed else diverges)(winner, ours)
        if is_unmerged:
            version = self._unmerged.keep_state(entry.key, ours, entry, winner)
            if loser:
                version.add_writer(loser)
        if entry.is_batched and ours.history and winner.history:
            self.losses[entry.owner] = entry.key, winner
        self.supersede(entry, reason, winner, is_unmerged)

    def supersede(self, entry: OwnedEntry, reason: str, winner: Claim, is_unmerged: bool) -> None:
        loser, history = entry.writer, entry.history
        entry.writer, entry.history = None, b""
        if loser and not loser.closed:
            tell_lost(loser, entry.key, entry.epoch, reason, history=history, unmerged=is_unmerged)
            if winner.host:
                self._report_conflict(entry.key, loser.name, winner.host)

    def _report_conflict(self, key: bytes, loser: str, winning_host: int) -> None:
        domain, _, tag = key.decode().partition(".")
        winner = self._roster.sources.get(winning_host)
        host = (winner.name if winner else "") or "another host"
        text = f"{tag} in {domain} had two owners: {loser} here lost it to a client on {host}"
        fields = {"domain": domain, "tag": tag, "loser": loser, "host": host}
        self._advisories.tell("owner.conflict", text, **fields)

    def lack_of_room(self, connection: Connection, key: bytes, size: int) -> str | None:
        earlier, user = self.table.get(key), connection.user
        if earlier is None and (refusal := self._lack_of_places(1)):
            return refusal
        if earlier and earlier.owner.connection.user is user:
            return user.refusal_to_own(0, size - earlier.size, self._settings)
        return user.refusal_to_own(1, size, self._settings)

    def _lack_of_places(self, objects: int) -> str | None:
        if objects and len(self.table) + objects > (limit := self._settings.max_objects):
            return f"this host has room for {limit} objects, its limit (max_objects)"
        return None
