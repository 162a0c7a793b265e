"""The messages by which a host requests the initial state of objects, and another sends it."""

from msgspec import UNSET, UnsetType, field

from odsbus._protocol.messages.base import Int, WireMessage


class SnapshotRequestMessage(WireMessage):
    """SNAPSHOT_REQUEST: requests the objects that match `patterns`."""

    id: Int
    patterns: list[str]
    claims: bool  # Also send the claims of all other objects, deleted ones too.
    of: Int  # The incarnation that is to reply, or 0 for all.
    interest_number: Int = field(name="wants")  # Of the sender's last `InterestChange`.
    route: Int = field(name="for")  # The route for which a relay requests it, or 0.
    deleted: bool | UnsetType = UNSET  # Also send the tombstones that match.


class SnapshotBegin(WireMessage):
    """SNAPSHOT_BEGIN: a snapshot starts."""

    requests: list[Int] = field(name="asks")  # Those that it serves: incarnation and id in turn.

    def served(self) -> list[tuple[int, int]]:
        return list(zip(self.requests[::2], self.requests[1::2], strict=False))


class SnapshotEnd(SnapshotBegin):
    """SNAPSHOT_END: the snapshot is complete."""

    restored: list[Int]  # The sessions that have restored all their objects to this daemon.
