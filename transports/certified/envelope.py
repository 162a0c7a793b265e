"""Certified messages on the wire: each is sent once, with a note of who is to take which."""

from msgspec.structs import asdict

from odsbus._protocol import kinds
from odsbus._protocol.messages.certified import EnvelopeHeader
from odsbus._protocol.records import Batch, Cursor, context
from odsbus._protocol.values.decode import decode
from odsbus._protocol.values.encode import encode

MAX_MESSAGES = 1000
MAX_BYTES = 256 * 1024  # An envelope ends with the message that takes it past this.


class Envelope(EnvelopeHeader, kw_only=True):
    """One CERTIFIED record: its header, and its messages."""

    records: bytes

    def context(self) -> bytes:
        header = EnvelopeHeader(self.ledger, self.live, self.sequences, self.feeds, self.skipped)
        return context(kinds.FEEDS_CONTEXT, encode(header.as_dict()))


def picks_of(indexes: list[int], count: int) -> bytes:
    if len(indexes) == count:
        return b""
    return sum(1 << index for index in indexes).to_bytes((count + 7) // 8, "little")


def read_envelope(record: Cursor) -> Envelope:
    header = EnvelopeHeader.read(decode(record.context(kinds.FEEDS_CONTEXT) or b""))
    return Envelope(**asdict(header), records=record.wrapped())


def compacted(records: list[bytes]) -> bytes:
    """Joins self-contained records into one batch, which leaves out their repeated fields."""
    record, batch = Cursor(b"".join(records)), Batch()
    while record.next():
        batch.copy(record)
    return batch.take()


def first_record(records: bytes) -> Cursor:
    cursor = Cursor(records)
    cursor.next()
    return cursor
