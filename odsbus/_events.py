"""What subscriptions and watches hand out."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal


@dataclass(frozen=True, slots=True)
class Created:
    """An object is new to this watch, whether just made or already there."""

    kind: ClassVar[Literal["created"]] = "created"
    tag: str
    attributes: dict[str, Any]
    stale: bool = False


@dataclass(frozen=True, slots=True)
class Changed:
    """These attributes were set. The others stay as they were."""

    kind: ClassVar[Literal["changed"]] = "changed"
    tag: str
    attributes: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Deleted:
    """The object is gone: `reason` is "deleted", or "expired" after long staleness."""

    kind: ClassVar[Literal["deleted"]] = "deleted"
    tag: str
    reason: str = "deleted"


@dataclass(frozen=True, slots=True)
class Stale:
    """The object's owner, or the way to it, is lost. Do not act on its values."""

    kind: ClassVar[Literal["stale"]] = "stale"
    tag: str
    reason: str


@dataclass(frozen=True, slots=True)
class Live:
    """The object is current again, or was created anew. These attributes replace all others."""

    kind: ClassVar[Literal["live"]] = "live"
    tag: str
    attributes: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Synced:
    """The state is complete, but for the hosts named in `missing`."""

    kind: ClassVar[Literal["synced"]] = "synced"
    missing: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Gap:
    """Something was missed. On a watch, events that bring it up to date follow, then `Synced`."""

    kind: ClassVar[Literal["gap"]] = "gap"
    reason: str


@dataclass(frozen=True, slots=True)
class Message:
    """One message on a subscription. `publisher` is the name of the client that sent it."""

    kind: ClassVar[Literal["message"]] = "message"
    subject: str
    value: Any
    publisher: str
    headers: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ObjectState:
    """One object in `watch.objects`: a copy, which later events do not change."""

    attributes: dict[str, Any]
    stale: bool


WatchEvent = Created | Changed | Deleted | Stale | Live | Synced | Gap
SubscriptionEvent = Message | Gap
