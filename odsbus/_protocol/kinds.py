"""The numbers and names in records: their kinds, and the claim that goes with an object."""

import struct
from typing import Any, Final, NamedTuple

from odsbus._errors import DecodeError

BATCH_VERSION: Final = 1
BATCH_PREFIX: Final = bytes([BATCH_VERSION])
MAX_PACKED_BYTES: Final = 256 * 1024  # Of the records in one PACKED, before compression.
ANY_OTHER_HOST: Final = "(any other host)"  # Listed as missing while a host knows of no other.

# What applications send. Plain ints, since the data path compares them for every record.
MESSAGE: Final = 1
SET: Final = 2
UPDATE: Final = 3
CREATE: Final = 4
DELETE: Final = 5
ONEWAY: Final = 6
CALL: Final = 7
REPLY: Final = 8
COMMIT: Final = 9
CERTIFIED: Final = 10
# The bus's own.
STATE: Final = 16
STATUS: Final = 17
HIGHER_CLAIM: Final = 18
SNAPSHOT_REQUEST: Final = 19
SNAPSHOT_BEGIN: Final = 20
SNAPSHOT_END: Final = 21
RESTORED: Final = 22
LOSS: Final = 23
PACKED: Final = 24
PURGE: Final = 25
FLUSH: Final = 26
GAP: Final = 27
SYNCED: Final = 28
OFFERS: Final = 29
OFFERS_REQUEST: Final = 30
BARRIER_REQUEST: Final = 31
BARRIER_REPLY: Final = 32
LAST_OWED: Final = 33
FETCH: Final = 34
ACKED: Final = 35
ACKS_STORED: Final = 36
ROLE: Final = 37
SURVEY: Final = 38
REPORT: Final = 39
SNAPSHOT_PART: Final = 40
RELAYED: Final = 41
ROUTE: Final = 42
FAR_HOST: Final = 43
INTEREST: Final = 44
INTEREST_APPLIED: Final = 45
CIRCUIT: Final = 46
LAST_KNOWN: Final = 47
FAR_AGES: Final = 48
HOSTS: Final = 49
UNMERGED: Final = 50
TAKEOVER_QUERY: Final = 51
TAKEOVER_REPLY: Final = 52
CANCEL: Final = 53
ATOMIC_BEGIN: Final = 54
ATOMIC_END: Final = 55
UNSERVED: Final = 56
WHOLE_FOR: Final = 57

# Subjects that qualify a FLUSH, a GAP, a ROLE and a SYNCED.
TAKEN_ONLY: Final = b"taken"
REOPEN: Final = b"reopen"
STALLED: Final = b"stalled"
RENEW: Final = b"renew"
TAKING_OVER: Final = b"taking over"
HANDOVER: Final = b"handover"
DOUBTED: Final = b"doubted"
COMPLETE: Final = b"complete"

HEADERS_CONTEXT: Final = 1
CLAIM_CONTEXT: Final = 2
ORIGIN_CONTEXT: Final = 3
METHOD_CONTEXT: Final = 4
REQUEST_CONTEXT: Final = 5
REPLY_CONTEXT: Final = 6
ID_CONTEXT: Final = 7
EXPIRY_CONTEXT: Final = 8
TICKET_CONTEXT: Final = 9
FEEDS_CONTEXT: Final = 10
RECEIPT_CONTEXT: Final = 11
SENT_CONTEXT: Final = 12
DROPPABLE_CONTEXT: Final = 13
HISTORY_CONTEXT: Final = 14
TERM_CONTEXT: Final = 15
CALLED_AT_CONTEXT: Final = 16
DEADLINE_CONTEXT: Final = 17
ERRORS_CONTEXT: Final = 18
SKIPPED_CONTEXT: Final = 19
STAMP_CONTEXT: Final = 20
REMOVED_CONTEXT: Final = 21
KEEPS_STATUS_CONTEXT: Final = 22
OWNER_CONTEXT: Final = 23
REASON_CONTEXT: Final = 24
INTERVAL_CONTEXT: Final = 25
PARAMETERS_CONTEXT: Final = 26
SUBJECTS_CONTEXT: Final = 27
ONCE_CONTEXT: Final = 28

# An object's status.
LIVE: Final = 0
OWNER_GONE: Final = 1
OWNER_SILENT: Final = 2
WATCHDOG: Final = 3
MARKED: Final = 4  # By the owner's `mark_stale()`, by its `expect_every`, or by a takeover.
SUPERSEDED: Final = 5
HOST_SILENT: Final = 6
HOST_LEFT: Final = 7
HOST_RESTARTED: Final = 8
DATA_LOST: Final = 9
DAEMON_LOST: Final = 10
HELD_BACK: Final = 11
TOO_SLOW: Final = 12
SITE_LOST: Final = 13
HOST_LATE: Final = 14
NO_ACTIVE_MEMBER: Final = 15
CONFLICT: Final = 16
AWAITS_BATCH: Final = 17
DELETED: Final = 128
EXPIRED: Final = 129
PURGED: Final = 130  # Removed, but not by its owner.
FILTERED: Final = 131  # It has left a watch's `where`.

OVERDUE: Final = "overdue"  # The reason with which `expect_every` marks an object.
INHERITED: Final = "taken over as stale"  # The reason of a standby member that doubts its values.

_REASONS: Final = {
    OWNER_GONE: "owner gone",
    OWNER_SILENT: "owner silent",
    WATCHDOG: "owner's watchdog expired",
    MARKED: "marked stale by its owner",
    SUPERSEDED: "new owner not reachable",
    HOST_SILENT: "host silent",
    HOST_LEFT: "host left",
    HOST_RESTARTED: "host restarted",
    DATA_LOST: "data lost",
    DAEMON_LOST: "daemon lost",
    HELD_BACK: "owner held back",
    TOO_SLOW: "watch too slow",
    SITE_LOST: "site out of reach",
    HOST_LATE: "host late",
    NO_ACTIVE_MEMBER: "no active member",
    CONFLICT: "written on both sides of a partition",
    AWAITS_BATCH: "waiting for the rest of a batch",
    EXPIRED: "expired",
    FILTERED: "filtered",
}


def reason(status: int) -> str:
    """The words for a status in a `Stale` or `Deleted` event."""
    return _REASONS.get(status, "deleted" if status >= DELETED else "stale")


_CLAIM = struct.Struct("<QQQQB")
CLAIM_BYTES: Final = _CLAIM.size


class Claim(NamedTuple):
    """Who holds an object, and how it stands. Of two claims the larger (epoch, host) wins."""

    epoch: int = 0
    host: int = 0
    incarnation: int = 0
    session: int = 0
    status: int = LIVE
    # Each of the rest travels in a context of its own.
    history: bytes = b""  # Of a standby group's object.
    owner: str = ""  # The client's name.
    reason: str = ""  # Why its owner has marked it stale. It outlasts a later status.
    interval_s: float = 0.0  # Its `expect_every`, which a standby member inherits.

    def pack(self) -> bytes:
        return _CLAIM.pack(*self[:5])

    def having(self, status: int) -> "Claim":
        return Claim(*self[:4], status, *self[5:])

    def describe_status(self) -> str:
        return (self.status == MARKED and self.reason) or reason(self.status)


def unpack_claim(data: bytes | None, *details: Any) -> Claim:
    if data is None or len(data) < _CLAIM.size:
        raise DecodeError("a record lacks its claim")
    claim = Claim(*_CLAIM.unpack_from(data), *details)
    if claim.epoch >> 62:
        raise DecodeError("an epoch is out of range")
    return claim
