"""The messages of certified delivery, between a ledger's host and its listeners' hosts.

A holder is the id of the offer by which a client holds a listener's name.
"""

from odsbus._protocol.messages.base import Int, Unsigned, WireMessage


class ListenerFeed(WireMessage):
    """For one holder: all messages that it is owed above `after`, up to `upto`."""

    holder: Int
    after: Int
    upto: Unsigned
    redelivered_upto: Int
    picks: bytes  # A bit for each message; empty if all are for this holder.
    more: bool
    stalled: str  # Why nothing after `upto` can be sent, or empty.

    def takes(self, index: int) -> bool:
        picks, byte = self.picks, index >> 3
        return not picks or (byte < len(picks) and bool(picks[byte] >> (index & 7) & 1))


class EnvelopeHeader(WireMessage):
    """The context of a CERTIFIED record: its messages' sequence numbers, and who takes which."""

    ledger: Unsigned
    live: bool  # The messages are new, so plain subscribers get them too. Else they were fetched.
    sequences: list[Unsigned]
    feeds: list[ListenerFeed]
    # The ledger's last number before its daemon started, and the number that it then jumped to.
    skipped: tuple[Unsigned, Unsigned] = (0, 0)


class LastOwed(WireMessage):
    """LAST_OWED: for each holder, the last sequence number that the ledger owes it."""

    ledger: Unsigned
    holders: list[Int]
    last: list[Int]


class FetchRequest(WireMessage):
    """FETCH: requests the messages above `after` that a listener is owed."""

    ledger: Int
    listener: str
    holder: Int
    after: Int
    acked: list[Unsigned]  # As `AckedRanges.ranges`.


class AckedRanges(WireMessage):
    """What one listener has acknowledged of one ledger."""

    listener: str
    ledger: Unsigned
    ranges: list[Unsigned]  # Exclusive start and inclusive end in turn.


class AckList(WireMessage):
    """ACKED: listeners have acknowledged these. ACKS_STORED: the ledger has stored that."""

    acks: list[AckedRanges]
