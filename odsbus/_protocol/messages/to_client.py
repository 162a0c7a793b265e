"""The control messages that a daemon sends to its clients. Times are on the daemon's clock."""

from typing import Any

from msgspec import UNSET, UnsetType, field

from odsbus._protocol.frames import read_control
from odsbus._protocol.messages.base import Int, Unsigned, WireMessage


class LateEntry(WireMessage):
    """A host, or an owner's session, whose changes have arrived only up to `as_of`."""

    id: Int
    as_of: float
    status: Int
    domains: list[str] | None = None  # Where it has owned objects. None means unknown.
    host: str = ""  # The name of a host. Empty for an owner.


class HeldChannel(WireMessage):
    """A watch whose events the daemon has held back since that time, for lack of credit."""

    channel: Int
    since: float


class ActiveChannel(WireMessage):
    """A member of a standby group that may stay active until that time."""

    channel: Int
    until: float


class ToClient(WireMessage, tag_field="op", omit_defaults=True):
    """On the wire, `op` names the type. A field that has its default is left out."""


class WithFreshness(ToClient, kw_only=True):
    """The freshness report in a welcome or a ping. Clients without watches get only `clock`."""

    clock: float
    as_of: float | UnsetType = UNSET
    late: list[LateEntry] | UnsetType = UNSET  # Required with `as_of`.
    held: list[HeldChannel] = []  # noqa: RUF012
    active: list[ActiveChannel] = []  # noqa: RUF012


class Welcome(WithFreshness, tag="welcome", kw_only=True):
    """Answers `hello`. From now on the client may send data."""

    window: Int  # How many bytes of data may be sent beyond `taken`.
    lease: float
    remember: float  # For how many seconds deletions and takeovers are remembered.
    publish: list[str] | None = None  # The permitted patterns. None permits all.
    # How far the daemon's protocol goes beyond the first release's, which would disconnect a
    # client for a kind of record that it does not know.
    additions: Int = 0
    name: str = ""  # The client's name on the bus, which rules can make differ from its hello's.


class DaemonPing(WithFreshness, tag="ping", kw_only=True):
    """Renews the lease, and reports the daemon's progress as offsets in the client's data."""

    taken: Int
    safe: Int  # Data up to here is not lost if the daemon dies.


class RequestReply(ToClient, tag="reply"):
    """Answers a request, a flush, a commit or an `open`. With `error`, it also fails a call or
    ends a channel."""

    id: Int
    sent_value: Any = field(name="value", default=UNSET)
    error: str | None = None
    code: str | None = None

    @property
    def value(self) -> Any:
        return None if self.sent_value is UNSET else self.sent_value


class ObjectOwned(ToClient, tag="owned"):
    """Answers the client's oldest unanswered creation."""

    epoch: Unsigned = 0
    error: str | None = None


class ObjectLost(ToClient, tag="lost"):
    """The client no longer owns the object that it held under this epoch."""

    key: bytes
    epoch: Int
    reason: str
    superseded: bool = False  # Another owner has taken it over.
    denied: bool = False  # A rule or a limit forbids it.
    history: bytes = b""  # For a standby group's object: the version that the daemon had.
    unmerged: bool = False  # The winner lacks some of that version's writes.


class VersionMerged(ToClient, tag="merged"):
    """The client need no longer keep its version of an object that it has lost."""

    key: bytes


class ObjectReclaimed(ToClient, tag="reclaimed"):
    """The client still owns the object, under the epoch `new`."""

    key: bytes
    epoch: Int
    new: Unsigned


class CallAccepted(ToClient, tag="accepted"):
    """The call was sent, and these servants are expected to reply."""

    id: Int
    names: list[str]


class ServantsGone(ToClient, tag="gone"):
    """These servants went away without replying to the call."""

    id: Int
    names: list[str]


class CallUndecided(ToClient, tag="undecided"):
    """The call's next reply is an error, but another servant may still return a result."""

    id: Int


class CallCancelled(ToClient, tag="cancelled"):
    """To a servant: the caller with this session no longer waits for its call of this number."""

    session: Int
    number: Int


class RulesChanged(ToClient, tag="rules"):
    """The patterns on which the client may publish from now on."""

    publish: list[str]


class RecordsDropped(ToClient, tag="dropped"):
    """The daemon dropped records that its rules do not permit."""

    error: str


class Goodbye(ToClient, tag="goodbye"):
    """The daemon is closing the connection."""

    reason: str
    denied: bool = False  # Its rules do not admit this client.


_BY_OP: dict[object, type[ToClient]] = {
    message_type.__struct_config__.tag: message_type
    for message_type in (*ToClient.__subclasses__(), *WithFreshness.__subclasses__())
    if message_type is not WithFreshness
}


def read_to_client(body: bytes) -> ToClient | None:
    """The message in a control frame, or None if only newer versions know its type."""
    fields = read_control(body)
    message_type = _BY_OP.get(fields["op"])
    return None if message_type is None else message_type.read(fields)
