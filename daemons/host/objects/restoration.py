"""Takes back the objects of a client that has reconnected, as after a restart of its daemon."""

from dataclasses import dataclass

from odsbus._protocol import kinds
from odsbus._protocol.kinds import LIVE, Claim
from odsbus._protocol.messages.to_client import ObjectReclaimed
from odsbus._protocol.records import Cursor
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.objects.owners import TAKEN_OVER, Owners, charged_bytes, tell_lost
from odsbus.daemons.host.objects.unmerged_versions import UnmergedVersions, diverges, lacks_writes
from odsbus.daemons.host.subsystem_base import Subsystem


@dataclass(eq=False)
class Restoration(Subsystem):
    """Restores each object under its old claim, unless it was taken over or deleted meanwhile."""

    _owners: Owners
    _unmerged: UnmergedVersions

    def restore(self, connection: Connection, key: bytes, record: Cursor) -> None:
        old, attributes, stamp = record.claim(), record.attributes(), record.stamp()
        epoch, marked = self._owners.bounded_epoch(old.epoch), old.status != LIVE
        self._engine.see_epoch(epoch)
        entry, tombstone = self._owners.table.get(key), self._owners.tombstones.get(key)
        refusal, size = None, charged_bytes(attributes, record.data_size)
        if old.status == kinds.SUPERSEDED:
            size = charged_bytes({}, 0)
            if not (entry or tombstone or self._owners.lack_of_room(connection, key, size)):
                entry = self._owners.insert(connection, key, Claim(epoch), {}, None, size)
                entry.writer = None
                self._owners.abandon(entry)
            return
        if entry and entry.epoch > epoch and entry.status != LIVE and not marked:
            epoch = self._engine.next_epoch()
        elif entry and (entry.epoch > epoch or (entry.epoch == epoch and entry.writer is None)):
            refusal = TAKEN_OVER
        elif tombstone and tombstone.epoch >= epoch:
            if tombstone.status != kinds.EXPIRED or marked:
                refusal = "was deleted while its owner was away"
            else:
                epoch = self._engine.next_epoch()
        if refusal:
            self._keep_if_lacking(key, old, record)
            tell_lost(connection, key, old.epoch, refusal)
            return
        if refusal := self._owners.lack_of_room(connection, key, size):
            connection.restored_in_part = True
            self._refusals.report_limit(connection, refusal)
            connection.tell_denied(key, old.epoch, f"it could not be restored: {refusal}")
            return
        if epoch != old.epoch:
            connection.send_message(ObjectReclaimed(key, old.epoch, epoch))
        elif entry and entry.epoch == epoch:
            # Changes may have been lost with its last connection. Unless watching hosts see it
            # turn stale first, they take the state under the same claim for one that they have.
            gone = self._owners.claim(entry).having(kinds.OWNER_GONE)
            self._stream.add_object(kinds.STATUS, key, gone)
        claim = old._replace(epoch=epoch)
        entry = self._owners.insert(connection, key, claim, attributes, stamp, size)
        self._owners.announce(entry)

    def restore_deletion(self, connection: Connection, key: bytes, old: Claim) -> None:
        """A member has deleted an object that it does not own here. Epoch 0 means that it did so
        just now."""
        own, session = self._engine.identity, connection.session
        entry, known = self._owners.table.get(key), self._owners.claim_of(key)
        epoch = self._owners.bounded_epoch(old.epoch) or self._engine.next_epoch()
        self._engine.see_epoch(epoch)
        claim = Claim(epoch, own.host, own.incarnation, session, kinds.DELETED, old.history)
        is_batched = self._stream.batch.atomic_depth > 0
        # Without the objects that its batch has changed, it can only be merged with them.
        is_apart = is_batched and old.epoch and not self._owners.has_group_batches(connection)
        if old.history and (is_apart or self._owners.has_lost_batches(connection, key)):
            self._unmerged.keep_own(key, claim, None)
        elif known and known.epoch > epoch:
            if diverges(known, claim):
                self._unmerged.keep(key, claim, None, known)
        elif known != claim:
            if entry:
                self._owners.displace(entry, claim)
            self._owners.tombstones.add(key, claim, self._clock.now, is_batched)
            if is_batched and not old.epoch:  # It must outrank the same claims when it is restored.
                connection.send_message(ObjectReclaimed(key, 0, epoch))
            # A successor repeats the deletions of its predecessor's batches.
            is_event = (
                entry.writer if entry and is_batched else entry or not (old.epoch or is_batched)
            )
            self._stream.add_object(kinds.DELETE if is_event else kinds.STATUS, key, claim)

    def finish_restoring(self, connection: Connection) -> None:
        """What the session owned on an earlier connection and has not restored, it has deleted."""
        connection.restoring = False
        if connection.restored_in_part:  # What it was refused would seem deleted too.
            return
        for owner in list(self._owners.departed.get(connection.session, ())):
            for entry in [self._owners.table[key] for key in owner.keys]:
                if entry.writer:
                    self._owners.delete(entry, kinds.DELETED)
        self._owners.restored[connection.session] = None
        self._stream.add(kinds.RESTORED, connection.session)

    def _keep_if_lacking(self, key: bytes, loser: Claim, record: Cursor) -> None:
        """Keep a losing version for the active member to merge, if the winner lacks some of its
        writes or the winner's history is unknown here."""
        winner = self._owners.claim_of(key)
        if winner and loser.history and (lacks_writes(winner, loser) or not winner.history):
            self._unmerged.keep(key, loser, record.attributes(), winner, record.stamp())
