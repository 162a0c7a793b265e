"""A standby member's batched objects change hands only together.

If another member takes one of them, this one loses them all. What the other lacks, creations and
deletions included, then reaches the active member in one run of unmerged versions.
"""

from collections.abc import Callable
from dataclasses import dataclass

from odsbus._protocol import kinds
from odsbus._protocol.atomic_runs import MAX_BATCH_CHANGES, atomically
from odsbus._protocol.kinds import Claim
from odsbus._protocol.messages.to_client import ObjectReclaimed
from odsbus._protocol.subjects import covers
from odsbus.daemons.host.objects.owned_entry import OwnedEntry, Owner
from odsbus.daemons.host.objects.owners import TAKEN_OVER, Owners
from odsbus.daemons.host.objects.unmerged_versions import UnmergedVersions
from odsbus.daemons.host.subsystem_base import Subsystem

_ANY = b">"


@dataclass(eq=False)
class GroupBatches(Subsystem):
    """Gives up, or claims again, all the batched objects that an owner has in one group."""

    _owners: Owners
    _unmerged: UnmergedVersions

    def note_own_run(self) -> None:
        self._owners.has_batches = True

    def give_up_lost(self) -> None:
        """Call once the winner's whole run has been applied, which may leave nothing to do."""
        owners = self._owners
        while owners.losses:
            owner, (key, winner) = owners.losses.popitem()
            lost = owners.lost_groups.get(session := owner.connection.session, [])
            owners.lost_groups[session] = list({*lost, *_group_patterns(owner, key)})
            self._clock.wake()
            with atomically(self._stream):
                for entry in self._entries(owner, key):
                    version = self._unmerged.keep_own(entry.key, owners.claim(entry), entry)
                    version.add_writer(owner.connection)
                    owners.supersede(entry, TAKEN_OVER, winner, is_unmerged=True)
                    owners.abandon(entry)
                for deleted, claim in self._deletions(owner, key):
                    self._unmerged.keep_own(deleted, claim, None)
                    owners.tombstones.discard(deleted)

    def has_lost(self, session: int, pattern: bytes) -> bool:
        return not {pattern, _ANY}.isdisjoint(self._owners.lost_groups.get(session, ()))

    def handle_taking_over(self, session: int, pattern: bytes) -> None:
        """What the member sends from here on is made in the knowledge of its loss."""
        lost = self._owners.lost_groups.pop(session, [])
        if others := [one for one in lost if one not in (pattern, _ANY)]:
            self._owners.lost_groups[session] = others

    def claim_again(self, entry: OwnedEntry) -> None:
        """Give the object a new epoch. If it is a group's batched one, the others get one too."""
        is_of_set = entry.is_batched and bool(entry.history)
        with atomically(self._stream, entry.is_batched):
            for one in self._entries(entry.owner, entry.key) if is_of_set else [entry]:
                old, one.epoch = one.epoch, self._engine.next_epoch()
                one.owner.connection.send_message(ObjectReclaimed(one.key, old, one.epoch))
                self._owners.announce(one)
            for key, claim in self._deletions(entry.owner, entry.key) if is_of_set else ():
                self._stream.add_object(kinds.STATUS, key, claim)

    def _entries(self, owner: Owner, key: bytes) -> list[OwnedEntry]:
        is_in_group = _group_test(owner, key)
        entries = (self._owners.table[one] for one in owner.keys if is_in_group(one))
        return [one for one in entries if one.is_batched and one.history]

    def _deletions(self, owner: Owner, key: bytes) -> list[tuple[bytes, Claim]]:
        is_in_group, session = _group_test(owner, key), owner.connection.session
        deletions = self._owners.tombstones.of_group_batches()
        own = [one for one in deletions if one[1].session == session and is_in_group(one[0])]
        return own[-MAX_BATCH_CHANGES:]


def _group_patterns(owner: Owner, key: bytes) -> list[bytes]:
    """Of that key's group. Once the member has closed, they are not known."""
    return [role.pattern for role in owner.connection.roles_for(key)] or [_ANY]


def _group_test(owner: Owner, key: bytes) -> Callable[[bytes], bool]:
    patterns = _group_patterns(owner, key)
    return lambda other: any(covers(pattern, other) for pattern in patterns)
