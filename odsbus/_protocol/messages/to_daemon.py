"""The control messages that a client sends to its daemon. Each also has an `op`, which names it."""

from typing import Annotated, Any

from msgspec import Meta

from odsbus._protocol.messages.base import Int, Unsigned, WireMessage

_MAX_ACKED_RANGES = 10_000
MAX_UNREAD_CHANNELS = 100

_UnreadChannel = tuple[Int, Annotated[float, Meta(ge=0, le=1e9)]]


class ControlHeader(WireMessage):
    """What the daemon reads of a request before it knows the type."""

    op: str
    id: Int | None = None  # The reply has the same.


class HelloVersion(WireMessage):
    """The first field of `hello`. How the rest is read depends on it."""

    version: Int


class ClientHello(HelloVersion):
    """`hello`: the first message on a connection."""

    name: str
    session: Int
    pid: Int
    named: bool  # The application chose the name, so its registrations are saved.
    returning: bool
    restoring: bool  # It is about to restore the objects that it owned.
    secret: bytes | None = None  # Proves that the session is the client's own.
    says_bye: bool = False


class ClientPing(WireMessage):
    """`ping`: all that the client did before the time `at` lies before the offset `end`."""

    well: bool  # Its watchdog has not expired.
    at: float | None = None  # On the daemon's clock.
    end: Int | None = None
    clock: float | None = None  # The same time on the client's clock.
    # The channels that are furthest behind, each with the age of its oldest unread event.
    unread: Annotated[list[_UnreadChannel], Meta(max_length=MAX_UNREAD_CHANNELS)] | None = None


class ClientBye(WireMessage):
    """`bye`: the client's data ends at this offset."""

    end: Int


class ChannelCredit(WireMessage):
    """`credit`: the application has read this much more of a channel."""

    channel: Int
    records: Int
    size: Int


class OpenChannel(WireMessage):
    """`open`: registers a subscription, watch, servant, member or circuit."""

    channel: Int
    replaces: Int  # A channel with the same spec that is to be closed, or 0.
    seeded: bool  # `seed` messages follow.
    spec: Any = None  # See `specs.checked_spec`.
    late: bool = False  # The replaced channel had fallen too far behind.
    paced: bool = False  # Send initial state only as fast as it is read.


class SeedWatch(WireMessage):
    """`seed`: objects that a reopened watch already shows."""

    channel: Int
    tags: list[str]
    claims: bytes  # One for each tag, packed.
    last: bool


class KeepObject(WireMessage):
    """`keep`: a recorder hands over the last known state of an object."""

    channel: Int
    tag: str
    claim: bytes
    attributes: dict[str, Any]
    stamp: bytes = b""
    owner: str = ""
    more: bool = False  # The daemon takes them all at once, with the first that lacks this.
    has_batches: bool = False  # The recorder has seen a batch, perhaps only a part of it.


class CloseChannel(WireMessage):
    """`close`: with a `spec`, the saved registration is removed as well."""

    channel: Int
    id: Int | None = None
    spec: Any = None


class PublishRefused(WireMessage):
    """`refused`: the client's library has applied an access rule, which is to be reported."""

    subject: str


class AckRequest(WireMessage):
    """`ack`: each range has a listener, a ledger, an exclusive start and an inclusive end."""

    ranges: Annotated[
        list[tuple[str, Unsigned, Unsigned, Unsigned]], Meta(max_length=_MAX_ACKED_RANGES)
    ]


class CertifyRequest(WireMessage):
    """`certify`: the ledger is to keep messages for these listeners before they register."""

    pattern: str
    listeners: list[str]


class CountedRequest(WireMessage):
    """`counted`: the application has been told of this many unacknowledged messages."""

    count: Int


class DiscardRequest(WireMessage):
    """`discard`: gives up a damaged message in the ledger."""

    sequence: Int


class NameRequest(WireMessage):
    """`forget`, `forget_host` and `backup`: names the client, host or folder."""

    name: str


class RetireRequest(NameRequest):
    """`retire`: gives up a listener on every host."""

    elsewhere: bool = False  # Another host's ledger expects it, so this one need not know it.


class RoomRequest(WireMessage):
    """`room`: asks whether the limits allow a batch to create these objects."""

    keys: list[bytes]
    size: Unsigned  # Of their encoded attributes.
    attributes: Unsigned  # How many they have.


class ServantsRequest(WireMessage):
    """`servants`: asks for those of the subjects that match."""

    pattern: str
