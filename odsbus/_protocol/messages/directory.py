"""The messages by which hosts share their servants, listeners and members of standby groups."""

from msgspec import UNSET, UnsetType, field

from odsbus._errors import DecodeError
from odsbus._protocol.messages.base import Epoch, Int, Unsigned, WireMessage
from odsbus._protocol.messages.certified import AckedRanges


class ListenerRecord(WireMessage):
    """A listener's registration or, without patterns, its retirement. The later one holds."""

    name: str
    patterns: list[str]
    takes_calls: bool
    epoch: Epoch
    host: Unsigned
    bounded: bool | UnsetType = UNSET  # A ledger that needs the room drops its messages.

    def supersedes(self, other: "ListenerRecord | None") -> bool:
        return other is None or self._rank() > other._rank()

    def _rank(self) -> tuple[int, int, bool]:
        """An older daemon passes a registration on without `bounded`, so that copy ranks lower."""
        return self.epoch, self.host, self.bounded is True


# What every host stores about listeners.
ListenerFacts = tuple[list[ListenerRecord], list[AckedRanges]]


class OfferTerms(WireMessage):
    """One live servant, listener or member."""

    id: Unsigned
    kind: str
    name: str
    patterns: list[str]
    active: bool
    weight: Int
    epoch: Epoch
    warm: bool
    methods: str | UnsetType = UNSET  # Of a servant: a line for each, with its signature.


class OfferList(WireMessage):
    """OFFERS: the changes to the sender's offers or, with `all`, every one of them."""

    all: bool
    offers: list[OfferTerms]
    withdrawn: list[Int]
    listeners: list[ListenerRecord] | UnsetType = UNSET
    acks: list[AckedRanges] | UnsetType = UNSET

    def stored(self) -> ListenerFacts:
        """What the sender has stored about listeners. Only a list of `all` has it."""
        if self.listeners is UNSET or self.acks is UNSET:
            raise DecodeError("a list of all offers lacks its listeners or acknowledgements")
        return self.listeners, self.acks


class BarrierRequest(WireMessage):
    """BARRIER_REQUEST: every host is to store these facts, if there are any, and then reply."""

    id: Int
    listeners: list[ListenerRecord]
    acks: list[AckedRanges]

    def stored(self) -> ListenerFacts:
        return self.listeners, self.acks


class BarrierReply(WireMessage):
    """BARRIER_REPLY: the sender has stored the facts of that incarnation's request."""

    incarnation: Int = field(name="run")
    id: Int
