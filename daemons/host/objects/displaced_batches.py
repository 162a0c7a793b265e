"""What a watching host does with one member's batched objects when another member's run takes some.

If the run lacks a write that this host has, the host keeps that version, and offers all the first
member's batched objects and deletions for merging. A host that has only part of them cannot, since
part of a batch would be merged. It takes the run, and drops the first member's other objects.
"""

from odsbus._bounded import BoundedDict
from odsbus._protocol.atomic_runs import MAX_BATCH_CHANGES, MAX_RUN_RECORDS
from odsbus._protocol.kinds import Claim
from odsbus._protocol.values.attribute_store import AttributeStore
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.objects.real_publisher import RealPublisher
from odsbus.daemons.host.objects.tombstones import Tombstones
from odsbus.daemons.host.objects.unmerged_versions import UnmergedVersions

_Sessions = dict[int, SourceHost | None]  # With the host of each.


class DisplacedBatches:
    """Notes the displaced members during a run, and deals with their other objects at its end."""

    def __init__(self, tombstones: Tombstones, unmerged: UnmergedVersions) -> None:
        self._tombstones = tombstones
        self._unmerged = unmerged
        # Of the present run: its groups' objects, and the members of which some are not watched.
        self.group_keys: set[bytes] = set()
        self.partly_watched: set[int] = set()
        self.kept: _Sessions = {}
        self.replaced: _Sessions = {}
        self._remembered: _Sessions = {}  # Replaced by a watch's word, which drops no values.
        # For a member that takes over: the versions that its watch was not shown, since this host
        # has kept others. It was shown the rest of their batches.
        self.rivals = BoundedDict[bytes, tuple[Claim, AttributeStore | None]](MAX_RUN_RECORDS)

    def note_applied(self, key: bytes, claim: Claim, entry: RealPublisher | None) -> None:
        """The claim is about to replace what this host has."""
        if (rival := self.rivals.get(key)) and rival[0][:2] <= claim[:2]:
            del self.rivals[key]
        if not (entry and entry.is_of_group and key in self.group_keys):
            return
        # Without a history, as of a remembered or a far object, this host's may be the later one.
        old = entry.claim
        if not old.history and old.session != claim.session and old[:2] < claim[:2]:
            noted = self._remembered if entry.attributes is None else self.replaced
            noted[old.session] = entry.source

    def end_run(self) -> list[RealPublisher]:
        """Returns the objects to drop. Their owner's host brings them back, if it can."""
        for session, source in self.kept.items():
            for entry in _of_group(source, session):
                if entry.claim.history and entry.attributes is not None:
                    self._unmerged.keep_own(entry.key, entry.claim, entry)
            for key, claim in self._tombstones.of_group_batches()[-MAX_BATCH_CHANGES:]:
                if claim.session == session:
                    self._unmerged.keep_own(key, claim, None)
        dropped = {
            entry: None
            for session, source in (self._remembered | self.replaced).items()
            for entry in _of_group(source, session)
            if entry.attributes is None or session in self.replaced
        }
        self._remembered = {}
        self.group_keys, self.partly_watched, self.kept, self.replaced = set(), set(), {}, {}
        return list(dropped)


def _of_group(source: SourceHost | None, session: int) -> list[RealPublisher]:
    entries = source.objects.values() if source else ()
    return [one for one in entries if one.is_of_group and one.claim.session == session]
