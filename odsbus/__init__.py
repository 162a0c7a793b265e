"""A notification bus for control rooms: a display is either right, or knows that it is not."""

from typing import TYPE_CHECKING

from odsbus._client.threaded import Bus, Domain, OwnedObject, Subscription, Watch, connect
from odsbus._errors import BufferFull, Closed, Error, NoDaemon, NotOwner, Refused, Timeout
from odsbus._events import (
    Changed,
    Created,
    Deleted,
    Gap,
    Live,
    Message,
    ObjectState,
    Stale,
    SubscriptionEvent,
    Synced,
    WatchEvent,
)
from odsbus._reference import ObjectRef
from odsbus._version import __version__

if TYPE_CHECKING:
    from odsbus import testing
    from odsbus._client.asynchronous import (
        AsyncBus,
        AsyncDomain,
        AsyncOwnedObject,
        AsyncSubscription,
        AsyncWatch,
        open_bus,
    )

__all__ = [
    "AsyncBus",
    "AsyncDomain",
    "AsyncOwnedObject",
    "AsyncSubscription",
    "AsyncWatch",
    "BufferFull",
    "Bus",
    "Changed",
    "Closed",
    "Created",
    "Deleted",
    "Domain",
    "Error",
    "Gap",
    "Live",
    "Message",
    "NoDaemon",
    "NotOwner",
    "ObjectRef",
    "ObjectState",
    "OwnedObject",
    "Refused",
    "Stale",
    "Subscription",
    "SubscriptionEvent",
    "Synced",
    "Timeout",
    "Watch",
    "WatchEvent",
    "__version__",
    "connect",
    "open_bus",
    "testing",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import the async client and the test helpers on first use: they are slow to load."""
        from importlib import import_module

        if name == "testing":
            return import_module("odsbus.testing")
        if name in __all__:
            return getattr(import_module("odsbus._client.asynchronous"), name)
        raise AttributeError(f"module 'odsbus' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


# Tracebacks and pickles should name the public place.
for _public in list(globals().values()):
    if isinstance(_public, type) and _public.__name__ in __all__:
        _public.__module__ = __name__
