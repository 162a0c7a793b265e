"""Decides who keeps an object that this host and another both claim."""

from dataclasses import dataclass

from odsbus._protocol import kinds, version_vectors
from odsbus._protocol.kinds import LIVE, Claim
from odsbus.daemons.host.objects.group_batches import GroupBatches
from odsbus.daemons.host.objects.owned_entry import OwnedEntry
from odsbus.daemons.host.objects.owners import TAKEN_OVER, Owners
from odsbus.daemons.host.objects.unmerged_versions import UnmergedVersions, diverges, lacks_writes
from odsbus.daemons.host.subsystem_base import Subsystem


def outranks(known: Claim, incoming: Claim) -> bool:
    """Whether the holder of `incoming` should be told of `known`."""
    if known[:2] <= incoming[:2]:
        return False
    if incoming.status >= kinds.DELETED:
        return diverges(known, incoming)
    return incoming.status != kinds.SUPERSEDED or known.status == kinds.DELETED


@dataclass(eq=False)
class Conflicts(Subsystem):
    """The higher (epoch, host) wins. A live owner that loses to a stale one claims again."""

    _owners: Owners
    _unmerged: UnmergedVersions
    _group_batches: GroupBatches

    def contest(
        self, key: bytes, theirs: Claim, is_second_hand: bool, is_new: bool = False
    ) -> None:
        """`is_new` says that their `create()` has just made the claim."""
        entry, ours = self._owners.table.get(key), self._owners.claim_of(key)
        if ours is None:
            return
        if theirs[:2] <= ours[:2]:
            if not is_second_hand and outranks(ours, theirs):
                self._stream.add_object(kinds.HIGHER_CLAIM, key, ours)
        elif theirs.status == kinds.SUPERSEDED and ours.history and ours.status != LIVE:
            pass  # Wait for the claim that superseded theirs, which brings its history.
        elif entry is None:
            if diverges(theirs, ours):
                is_batched = self._owners.tombstones.is_batched(key)
                self._unmerged.keep(key, ours, None, theirs, is_batched=is_batched)
                if is_batched:
                    self._owners.note_lost_deletion(key, ours, theirs)
            self._owners.tombstones.discard(key)
        elif theirs.status == kinds.DELETED and (entry.is_batched or self._is_in_run):
            if entry.writer:  # Passing the deletion on would part it from its batch.
                self._owners.revoke_claim(entry, "was taken over, and deleted", theirs)
                self._owners.abandon(entry)
        elif theirs.status == kinds.DELETED:
            self._owners.revoke_claim(entry, "was taken over, and deleted", theirs)
            self._owners.delete(entry, kinds.DELETED)
        elif ours.status == LIVE and self._may_claim_again(entry, theirs, is_new):
            self._group_batches.claim_again(entry)
        elif entry.writer and theirs.status < kinds.DELETED:
            self._owners.revoke_claim(entry, TAKEN_OVER, theirs)
            self._owners.abandon(entry)
        if not self._is_in_run:
            self._group_batches.give_up_lost()

    @property
    def _is_in_run(self) -> bool:
        return bool(self._stream.batch.atomic_depth)

    def handle_unmerged(self, key: bytes, theirs: Claim) -> bool:
        """Another host has a version whose writes may be lost. Returns whether this host has
        settled it."""
        entry, ours = self._owners.table.get(key), self._owners.claim_of(key)
        if ours is None or ours.status == kinds.SUPERSEDED or ours[:2] < theirs[:2]:
            return False
        if entry and ours.status == LIVE and lacks_writes(ours, theirs):
            if entry.owner.connection.roles_for(key):
                return False
            # Its owner has left the group, so nobody can merge. It is now an ordinary object.
            self._unmerged.report_dropped(key, "its owner is no longer a member of its group")
            entry.history = b""
            self._group_batches.claim_again(entry)
        elif not lacks_writes(ours, theirs) and ours.status <= kinds.DELETED:
            self._stream.add_object(kinds.HIGHER_CLAIM, key, ours)
        else:
            return False
        return True

    def _may_claim_again(self, entry: OwnedEntry, theirs: Claim, is_new: bool) -> bool:
        """A live owner beats one that has turned stale, and an active member one that wrote
        nothing. `create(stale=True)` takes over like any other, but a member's stale takeover
        does not. A member that has stood down yields to any other member."""
        if is_new and theirs.status == kinds.MARKED and not theirs.history:
            return False
        roles = list(entry.owner.connection.roles_for(entry.key))
        is_active = any(role.active_until for role in roles)
        if theirs.status != LIVE:
            return is_active or not (roles and theirs.history)
        return is_active and version_vectors.is_idle_takeover(theirs.history, entry.history)
