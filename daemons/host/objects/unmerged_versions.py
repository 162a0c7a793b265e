"""Versions of a standby group's objects that have lost to a claim which lacks their last write.

That happens when a member takes an object over without having had all of its writes, as it does
during a partition. Whichever host has the losing version keeps it, and multicasts it until a claim
includes it. The group's active member takes it in, or gives both versions to the application.
"""

import math
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from odsbus._protocol import kinds, version_vectors
from odsbus._protocol.atomic_runs import atomically
from odsbus._protocol.kinds import Claim
from odsbus._protocol.messages.to_client import VersionMerged
from odsbus._protocol.records import Cursor
from odsbus._protocol.subjects import covers
from odsbus._protocol.values.attribute_store import AttributeStore
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.jobs import SLICE_ITEMS
from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem

_MAX_VERSIONS = 8  # Of one object.


@dataclass(slots=True)
class _Version:
    """One losing version of an object, and when to send it next."""

    claim: Claim  # The winner's epoch and host, with the loser's history.
    attributes: dict[str, Any] | None  # None for a deletion.
    stamp: bytes | None
    is_batched: bool
    kept_at: float
    send_at: float
    sends: int = 0
    # The clients that wrote it, or a version that it includes. Each keeps a copy until it is told
    # that the version is merged.
    writers: list[Connection] = field(default_factory=list)

    def add_writer(self, writer: Connection) -> None:
        self.writers = [one for one in self.writers if not (one.closed or one is writer)] + [writer]


def lacks_writes(winner: Claim, loser: Claim) -> bool:
    """Whether something would be lost if `winner` simply replaced `loser`."""
    both_deleted = winner.status >= kinds.DELETED and loser.status >= kinds.DELETED
    if both_deleted or not (winner.history and loser.history):
        return False
    if loser.status >= kinds.DELETED and not version_vectors.are_related(
        winner.history, loser.history
    ):
        return False  # It deleted an earlier object of that tag.
    return not version_vectors.includes(winner.history, loser.history)


def diverges(winner: Claim, loser: Claim) -> bool:
    """Like `lacks_writes`, but false if `winner` is a new object that only has the same tag."""
    is_lacking = lacks_writes(winner, loser)
    return is_lacking and version_vectors.are_related(winner.history, loser.history)


class UnmergedVersions(Subsystem):
    """Keeps the losing versions, and multicasts each with a back-off until a claim includes it."""

    def __init__(self, shared: SharedServices) -> None:
        super().__init__(shared)
        self.by_key: OrderedDict[bytes, list[_Version]] = OrderedDict()
        self.due_at = math.inf  # When to call `send`.
        self._drawn = (-math.inf, 0.0)  # A time, and the random number for it.

    def keep_state(
        self, key: bytes, loser: Claim, state: AttributeStore | None, winner: Claim
    ) -> _Version:
        if state is None or state.attributes is None:
            return self.keep(key, loser, None, winner)
        return self.keep(key, loser, state.attributes, winner, state.stamp(), state.is_batched)

    def keep_own(self, key: bytes, loser: Claim, state: AttributeStore | None) -> _Version:
        """Keep a version that has no rival here, but belongs with others that do. Any claim above
        its own counts as the winner."""
        return self.keep_state(key, loser, state, loser._replace(host=loser.host + 1))

    def keep(
        self,
        key: bytes,
        loser: Claim,
        attributes: dict[str, Any] | None,
        winner: Claim,
        stamp: bytes | None = None,
        is_batched: bool = False,
    ) -> _Version:
        now, versions = self._clock.now, self.by_key.setdefault(key, [])
        is_batched |= self._stream.batch.atomic_depth > 0
        for known in versions:
            if version_vectors.includes(known.claim.history, loser.history):
                known.is_batched |= is_batched
                if winner[:2] > known.claim[:2]:
                    known.claim = known.claim._replace(epoch=winner.epoch, host=winner.host)
                return known
        status = kinds.DELETED if attributes is None else kinds.CONFLICT
        claim = Claim(winner.epoch, winner.host, status=status, history=loser.history)
        # Many hosts may have it. The first to send it quiets the others.
        send_at = now + self._lease_s * self._random(0.002, 0.02, is_batched)
        version = _Version(claim, attributes and dict(attributes), stamp, is_batched, now, send_at)
        for one in list(versions):
            if version_vectors.includes(claim.history, one.claim.history):
                versions.remove(one)
                for writer in one.writers:
                    version.add_writer(writer)
        versions.append(version)
        self.due_at = min(self.due_at, send_at)
        if len(versions) > _MAX_VERSIONS:
            del versions[0]
            self.report_dropped(key, "it has too many")
        if len(self.by_key) > self._settings.max_tombstones:
            self.report_dropped(self.by_key.popitem(last=False)[0], "too many objects have one")
        return version

    def send_now(self, key: bytes, claim: Claim, state: AttributeStore | None) -> None:
        """A version that a member which is about to take over may lack. It is not repeated."""
        if state is None:
            self._stream.add_object(kinds.UNMERGED, key, claim.having(kinds.DELETED))
        else:
            claim = claim.having(kinds.CONFLICT)
            self._stream.add_object(kinds.UNMERGED, key, claim, state.attributes, state.stamp())

    def handle_claim(self, key: bytes, claim: Claim) -> None:
        """Forget the versions that a claim includes. A non-member's `create()` replaces all."""
        if claim.status == kinds.SUPERSEDED:
            return
        for version in list(self.by_key.get(key, ())):
            if claim[:2] >= version.claim[:2] and not lacks_writes(claim, version.claim):
                self._remove(key, version)
                for writer in version.writers:
                    writer.send_message(VersionMerged(key))

    def handle_record(self, key: bytes, claim: Claim, record: Cursor, is_wanted: bool) -> None:
        """A host has sent an unmerged version. Hosts with a member of its group keep it too."""
        known = self.by_key.get(key, ())
        if not is_wanted and self._stream.batch.atomic_depth:  # It would keep only part of the run.
            for version in known:
                if version_vectors.includes(claim.history, version.claim.history):
                    self._put_off(version)
        elif is_wanted or known:
            attributes = None if claim.status >= kinds.DELETED else record.attributes()
            version = self.keep(key, claim, attributes, claim, record.stamp())
            if version_vectors.includes(claim.history, version.claim.history):
                self._put_off(version)

    def matching(self, pattern: bytes) -> list[tuple[bytes, _Version]]:
        return [(key, version) for key, version in self._all() if covers(pattern, key)]

    def send(self, now: float, may_expire: bool) -> None:
        due = [(key, version) for key, version in self._all() if version.send_at <= now]
        if any(version.is_batched for _, version in due):
            with atomically(self._stream):
                self._send_each([one for one in self._all() if one[1].is_batched], may_expire)
        self._send_each(
            [one for one in due if not one[1].is_batched][: 8 * SLICE_ITEMS], may_expire
        )
        soonest = min((version.send_at for _, version in self._all()), default=math.inf)
        self.due_at = max(soonest, now + self._lease_s / 100)

    def _send_each(self, due: list[tuple[bytes, _Version]], may_expire: bool) -> None:
        for key, one in due:
            if may_expire and self._clock.now - one.kept_at > self._settings.remember_s:
                self._remove(key, one)
                self.report_dropped(key, "no active member has settled it")
            else:
                self._put_off(one)
                self._stream.add_object(kinds.UNMERGED, key, one.claim, one.attributes, one.stamp)

    def _random(self, low: float, high: float, is_batched: bool) -> float:
        """Batched versions of one moment get the same number, so that they are sent together."""
        if not is_batched:
            return self._rng.uniform(low, high)
        if self._drawn[0] != self._clock.now:
            self._drawn = (self._clock.now, self._rng.random())
        return low + (high - low) * self._drawn[1]

    def _all(self) -> Iterator[tuple[bytes, _Version]]:
        return ((key, version) for key, versions in self.by_key.items() for version in versions)

    def _remove(self, key: bytes, version: _Version) -> None:
        self.by_key[key].remove(version)
        if not self.by_key[key]:
            del self.by_key[key]

    def _put_off(self, version: _Version) -> None:
        version.sends += 1
        wait_s = self._lease_s * min(version.sends, 12) / 6
        version.send_at = self._clock.now + wait_s * self._random(0.8, 1, version.is_batched)

    def report_dropped(self, key: bytes, why: str) -> None:
        domain, _, tag = key.decode(errors="replace").partition(".")
        text = f"a conflicting version of {tag} in {domain} is dropped: {why}"
        self._advisories.tell("owner.dropped", text, domain=domain, tag=tag)
