"""What a watching host does with one member's batched objects when another member's run takes some.

If the run lacks a write that this host has, the host keeps that version, and offers all the first
member's batched objects and deletions for merging. A host that has only part of them cannot, since
part of a batch would be merged. It takes the run, and drops the first member's other objects.
"""

from typing import NamedTuple

from odsbus._bounded import BoundedDict
from odsbus._protocol import kinds
from odsbus._protocol.atomic_runs import MAX_BATCH_CHANGES, MAX_RUN_RECORDS
from odsbus._protocol.kinds import Claim
from odsbus._protocol.values.attribute_store import AttributeStore
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.objects.real_publisher import RealPublisher
from odsbus.daemons.host.objects.tombstones import Tombstones
from odsbus.daemons.host.objects.unmerged_versions import UnmergedVersions, lacks_writes

_Sessions = dict[int, SourceHost | None]  # With the host of each.


class Rival(NamedTuple):
    """A version that the watches were not shown, since this host has kept another."""

    claim: Claim
    source: SourceHost
    state: AttributeStore | None  # Only for a member, which needs it if it takes over.

    @property
    def is_known(self) -> bool:
        return self.state is not None or self.claim.status >= kinds.DELETED


class DisplacedBatches:
    """Notes the displaced members during a run, and deals with their other objects at its end."""

    def __init__(self, tombstones: Tombstones, unmerged: UnmergedVersions) -> None:
        self._tombstones = tombstones
        self._unmerged = unmerged
        # Of the present run: its groups' objects, and the members whose set this host lacks.
        self.group_keys: set[bytes] = set()
        self.partly_watched: set[int] = set()
        self.kept: _Sessions = {}
        self.replaced: _Sessions = {}
        self.rivals = BoundedDict[bytes, Rival](MAX_RUN_RECORDS)

    def is_offered(self, key: bytes) -> bool:
        return key in self._unmerged.by_key

    def note_applied(self, key: bytes, claim: Claim, entry: RealPublisher | None) -> None:
        """The claim is about to replace what this host has."""
        if (rival := self.rivals.get(key)) and rival.claim[:2] <= claim[:2]:
            del self.rivals[key]
            if key in self.group_keys and claim.session != rival.claim.session:
                self._note_outranked_rival(key, rival, claim)
        if not (entry and entry.is_of_group and entry.source.route and key in self.group_keys):
            return
        # Another site's objects have no history here, so this host's version may be the later one.
        if entry.claim.session != claim.session and entry.claim[:2] < claim[:2]:
            self.replaced[entry.claim.session] = entry.source

    def _note_outranked_rival(self, key: bytes, rival: Rival, claim: Claim) -> None:
        """The watches were shown the rest of the rival's batches."""
        if claim.status != kinds.CONFLICT and lacks_writes(claim, rival.claim):
            self.replaced[rival.claim.session] = rival.source
            if rival.state is not None:
                self._unmerged.keep_own(key, rival.claim, rival.state)
                self.kept[rival.claim.session] = rival.source

    def end_run(self) -> list[RealPublisher]:
        """Returns the objects to drop. Their owner's host brings them back, if it can."""
        for session, source in self.kept.items():
            for entry in _of_group(source, session):
                if entry.claim.history and entry.attributes is not None:
                    self._unmerged.keep_own(entry.key, entry.claim, entry)
            for key, claim in self._tombstones.of_group_batches()[-MAX_BATCH_CHANGES:]:
                if claim.session == session:
                    self._unmerged.keep_own(key, claim, None)
        dropped = [one for who, host in self.replaced.items() for one in _of_group(host, who)]
        self.group_keys, self.partly_watched, self.kept, self.replaced = set(), set(), {}, {}
        return dropped


def _of_group(source: SourceHost | None, session: int) -> list[RealPublisher]:
    entries = source.objects.values() if source else ()
    return [one for one in entries if one.is_of_group and one.claim.session == session]
