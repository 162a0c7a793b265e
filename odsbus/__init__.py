"""A notification bus for control rooms: a display is either right, or knows that it is not."""

from typing import TYPE_CHECKING

from odsbus._client.threaded.bus import Bus, Domain, connect
from odsbus._client.threaded.handles import (
    Collector,
    Member,
    ObjectBatch,
    OwnedObject,
    Server,
    Subscription,
    Transaction,
    Watch,
)
from odsbus._errors import (
    BufferFull,
    Closed,
    Conflict,
    Error,
    LedgerFull,
    NoDaemon,
    NoListener,
    NoServant,
    NotConfirmed,
    NotOwner,
    Refused,
    RemoteError,
    Timeout,
)
from odsbus._events import (
    Active,
    Changed,
    Created,
    Deleted,
    Edit,
    Gap,
    Live,
    Message,
    ObjectState,
    Stale,
    Standby,
    SubscriptionEvent,
    Synced,
    WatchEvent,
)
from odsbus._exactly_once import first_time
from odsbus._protocol.values.decode import IdlValue
from odsbus._protocol.values.object_ref import ObjectRef
from odsbus._protocol.watch_filters import Range
from odsbus._results import Call, Hole, Listener, PastState, Replies, Reply, Servant, current_call
from odsbus._version import __version__

if TYPE_CHECKING:
    from odsbus import derive, link, relay, testing
    from odsbus._client.aio.bus import AsyncBus, AsyncDomain, open_bus
    from odsbus._client.aio.handles import (
        AsyncCollector,
        AsyncMember,
        AsyncObjectBatch,
        AsyncOwnedObject,
        AsyncServer,
        AsyncSubscription,
        AsyncTransaction,
        AsyncWatch,
    )

__all__ = [
    "Active",
    "AsyncBus",
    "AsyncCollector",
    "AsyncDomain",
    "AsyncMember",
    "AsyncObjectBatch",
    "AsyncOwnedObject",
    "AsyncServer",
    "AsyncSubscription",
    "AsyncTransaction",
    "AsyncWatch",
    "BufferFull",
    "Bus",
    "Call",
    "Changed",
    "Closed",
    "Collector",
    "Conflict",
    "Created",
    "Deleted",
    "Domain",
    "Edit",
    "Error",
    "Gap",
    "Hole",
    "IdlValue",
    "LedgerFull",
    "Listener",
    "Live",
    "Member",
    "Message",
    "NoDaemon",
    "NoListener",
    "NoServant",
    "NotConfirmed",
    "NotOwner",
    "ObjectBatch",
    "ObjectRef",
    "ObjectState",
    "OwnedObject",
    "PastState",
    "Range",
    "Refused",
    "RemoteError",
    "Replies",
    "Reply",
    "Servant",
    "Server",
    "Stale",
    "Standby",
    "Subscription",
    "SubscriptionEvent",
    "Synced",
    "Timeout",
    "Transaction",
    "Watch",
    "WatchEvent",
    "__version__",
    "connect",
    "current_call",
    "derive",
    "first_time",
    "link",
    "open_bus",
    "relay",
    "testing",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import the async client and the test helpers on first use: they are slow to load."""
        from importlib import import_module

        if name in ("derive", "link", "relay", "testing"):
            return import_module(f"odsbus.{name}")
        if name in __all__:
            return getattr(import_module("odsbus._client.aio.bus"), name)
        raise AttributeError(f"module 'odsbus' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


# Tracebacks and pickles should name the public place.
for _public in list(globals().values()):
    if isinstance(_public, type) and _public.__name__ in __all__:
        _public.__module__ = __name__
