"""The records that only a standby group's member gets: its role, and versions to merge."""

from typing import Any, NamedTuple

from odsbus._protocol import kinds, record_contexts
from odsbus._protocol.records import Cursor


class Version(NamedTuple):
    """The state of a group's object, with the writes that led to it."""

    history: bytes
    attributes: dict[str, Any] | None  # None for a deletion.
    stamp: bytes = b""


class Unmerged(NamedTuple):
    """A version that lost to a claim which lacks its last write."""

    tag: str
    version: Version


class Activate(NamedTuple):
    """The daemon's order to take over the group's objects."""

    term: int
    until: float  # On the daemon's clock.
    is_doubted: bool  # The member has missed some of its predecessor's changes.


class StandBy(NamedTuple):
    """The daemon's order to stop acting for the group."""

    reason: str
    is_handover: bool  # Another member is about to take the objects over.


def read_for_member(record: Cursor) -> Unmerged | Activate | StandBy:
    if record.kind == kinds.UNMERGED:
        claim = record.claim()
        attributes = None if claim.status >= kinds.DELETED else record.attributes()
        return Unmerged(record.tag(), Version(claim.history, attributes, record.stamp() or b""))
    if (reason := record.value()) is None:
        return Activate(*record_contexts.read_term(record), record.subject() == kinds.DOUBTED)
    return StandBy(str(reason), record.subject() == kinds.HANDOVER)
