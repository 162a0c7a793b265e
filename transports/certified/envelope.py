"""Certified messages on the wire: each is sent once, with a note of who is to take which."""

from dataclasses import dataclass
from typing import NamedTuple

from odsbus._errors import DecodeError
from odsbus._protocol import kinds
from odsbus._protocol.frames import field, list_field
from odsbus._protocol.records import Batch, Cursor, context
from odsbus._protocol.values.decode import decode
from odsbus._protocol.values.encode import encode
from odsbus.transports.certified.listener_records import read_number

MAX_MESSAGES = 1000
MAX_BYTES = 256 * 1024  # An envelope ends with the message that takes it past this.


class Feed(NamedTuple):
    """For the holder of one listener's name: all that it is owed above `after`, up to `upto`."""

    holder: int
    after: int
    upto: int
    redelivered_upto: int
    picks: bytes = b""  # A bit for each message; empty if all are for it.
    more: bool = False
    stalled: str = ""  # Why nothing after `upto` can be sent.

    def takes(self, index: int) -> bool:
        picks, byte = self.picks, index >> 3
        return not picks or (byte < len(picks) and bool(picks[byte] >> (index & 7) & 1))


@dataclass(frozen=True, slots=True)
class Envelope:
    ledger: int
    live: bool  # It is new, so plain subscribers get it too. Else it answers a FETCH.
    sequences: list[int]
    feeds: list[Feed]
    records: bytes

    def context(self) -> bytes:
        fields = {"ledger": self.ledger, "live": self.live, "sequences": self.sequences}
        feeds = [feed._asdict() for feed in self.feeds]
        return context(kinds.FEEDS_CONTEXT, encode(fields | {"feeds": feeds}))


def picks_of(indexes: list[int], count: int) -> bytes:
    if len(indexes) == count:
        return b""
    return sum(1 << index for index in indexes).to_bytes((count + 7) // 8, "little")


def read_envelope(record: Cursor) -> Envelope:
    fields = decode(record.context(kinds.FEEDS_CONTEXT) or b"")
    sequences = list_field(fields, "sequences", int)
    if sequences and (min(sequences) < 0 or max(sequences) >> 63):
        raise DecodeError("a sequence number is out of range")
    feeds = [
        Feed(
            field(one, "holder", int),
            field(one, "after", int),
            read_number(one, "upto"),
            field(one, "redelivered_upto", int),
            field(one, "picks", bytes),
            field(one, "more", bool),
            field(one, "stalled", str),
        )
        for one in list_field(fields, "feeds", dict)
    ]
    ledger, live = read_number(fields, "ledger"), field(fields, "live", bool)
    return Envelope(ledger, live, sequences, feeds, record.wrapped())


def compacted(records: list[bytes]) -> bytes:
    """Records that each stand alone, as one batch without what repeats."""
    record, batch = Cursor(b"".join(records)), Batch()
    while record.next():
        batch.copy(record)
    return batch.take()
