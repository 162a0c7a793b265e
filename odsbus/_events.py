"""What subscriptions and watches hand out."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar

_Owned = TypeVar("_Owned")
if TYPE_CHECKING:  # A default needs Python 3.13 at run time.
    import typing_extensions

    Model = typing_extensions.TypeVar("Model", default=Any, covariant=True)
else:
    Model = TypeVar("Model", covariant=True)


# What only some events carry: how to answer it, its id, and whether it is redelivered.
_Extras = tuple[Callable[[], None] | None, str | None, bool]


class Done:
    """The result of a method that never waits. It can be awaited, so both clients can use it."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


DONE = Done()
_NO_EXTRAS = (None, None, False)


class _Event:
    """The base of the events that can be confirmed or acknowledged."""

    __slots__ = ("_attached",)  # Not a field: it takes no part in equality, printing or pickling.

    def _extras(self) -> _Extras:
        return getattr(self, "_attached", _NO_EXTRAS)

    def _answer(self) -> Done:
        if answer := getattr(self, "_attached", _NO_EXTRAS)[0]:
            answer()
        return DONE


class _OfWatch(_Event):
    """An event that a watch can hand out."""

    __slots__ = ()

    def confirm(self) -> Done:
        """Tell the owner that this is shown. Does nothing unless the owner named this client."""
        return self._answer()


@dataclass(frozen=True, slots=True)
class _OfObject(_OfWatch):
    """An event about one object. `more` is true while more events of the same batch follow."""

    more: bool = field(default=False, kw_only=True, compare=False, repr=False)


class _OfSubscription(_Event):
    """An event that a subscription can hand out."""

    __slots__ = ()

    def ack(self) -> Done:
        """Tell the publisher's ledger that this is dealt with. Does nothing unless certified."""
        return self._answer()


attach: Callable[[object, _Extras], None] = vars(_Event)["_attached"].__set__


@dataclass(frozen=True, slots=True)
class Created(_OfObject):
    """An object is new to this watch, whether just made or already there."""

    kind: ClassVar[Literal["created"]] = "created"
    tag: str
    attributes: dict[str, Any]
    stale: bool = False


@dataclass(frozen=True, slots=True, repr=False)
class Changed(_OfObject):
    """These attributes were set, and those in `removed` are gone. The others stay as they were."""

    kind: ClassVar[Literal["changed"]] = "changed"
    tag: str
    attributes: dict[str, Any]
    removed: list[str] = field(default_factory=list, kw_only=True)

    def __repr__(self) -> str:
        removed = f", removed={self.removed!r}" if self.removed else ""
        return f"Changed(tag={self.tag!r}, attributes={self.attributes!r}{removed})"


@dataclass(frozen=True, slots=True)
class Deleted(_OfObject):
    """The object is gone: `reason` is "deleted", "expired" after long staleness, or "filtered" if
    it no longer matches the watch's `where`."""

    kind: ClassVar[Literal["deleted"]] = "deleted"
    tag: str
    reason: str = "deleted"


@dataclass(frozen=True, slots=True)
class Stale(_OfObject):
    """The object's owner is lost or out of reach. Do not act on its values."""

    kind: ClassVar[Literal["stale"]] = "stale"
    tag: str
    reason: str


@dataclass(frozen=True, slots=True)
class Live(_OfObject):
    """The object is current again, or was created anew. These attributes replace all others."""

    kind: ClassVar[Literal["live"]] = "live"
    tag: str
    attributes: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Synced(_OfWatch):
    """The state is complete, but for the hosts named in `missing`."""

    kind: ClassVar[Literal["synced"]] = "synced"
    more: ClassVar[bool] = False
    missing: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Gap(_OfWatch, _OfSubscription):
    """Something was missed. On a watch, events that bring it up to date follow, then `Synced`."""

    kind: ClassVar[Literal["gap"]] = "gap"
    more: ClassVar[bool] = False
    reason: str


@dataclass(frozen=True, slots=True)
class Message(_OfSubscription, Generic[Model]):
    """One message on a subscription. `publisher` is the name of the client that sent it."""

    kind: ClassVar[Literal["message"]] = "message"
    subject: str
    value: Model
    publisher: str
    headers: dict[str, Any] = field(default_factory=dict)

    @property
    def id(self) -> str | None:
        """None unless the message is certified."""
        return self._extras()[1]

    @property
    def redelivered(self) -> bool:
        """Whether this listener may have been handed it before."""
        return self._extras()[2]


@dataclass(frozen=True, slots=True)
class Active(Generic[_Owned]):
    """This member now acts for its group, and owns these objects, by tag.

    `term` is larger after each takeover. `conflicts` has the objects that were written on both
    sides of a partition: by tag, each version's attributes, or None for a deletion. Such an object
    has the first version's attributes, and is stale until you write or delete it.
    """

    kind: ClassVar[Literal["active"]] = "active"
    objects: dict[str, _Owned]
    term: int = field(default=0, compare=False)
    conflicts: dict[str, list[dict[str, Any] | None]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Standby:
    """This member does not act for its group, and cannot write its objects."""

    kind: ClassVar[Literal["standby"]] = "standby"
    reason: str


@dataclass(frozen=True, slots=True)
class Edit:
    """Another client's request to change an object, as its owner's `on_edit` gets it.

    `attributes` are the object's present ones. What `changes` and `removed` hold when `on_edit`
    returns is applied, so it may amend them.
    """

    tag: str
    changes: dict[str, Any]
    removed: list[str]
    caller: str
    attributes: dict[str, Any]


class _WithModel:
    """The base of `ObjectState`. The slot holds its model, or the error that it would raise."""

    __slots__ = ("_model",)  # Not a field: it takes no part in equality, printing or pickling.


attach_model: Callable[[object, object], None] = vars(_WithModel)["_model"].__set__


@dataclass(frozen=True, slots=True)
class ObjectState(_WithModel, Generic[Model]):
    """One object in `watch.objects`: a copy, which later events do not change."""

    attributes: dict[str, Any]
    stale: bool
    reason: str | None = field(default=None, compare=False, repr=False)  # Why it is stale.
    # When each attribute was written, by its owner's clock.
    times: dict[str, datetime] = field(default_factory=dict, compare=False, repr=False)
    revision: int = field(default=0, compare=False, repr=False)  # Another with each write.
    owner: str | None = field(default=None, compare=False, repr=False)  # The client's name.

    @property
    def model(self) -> Model:
        """The attributes as the watch's `model`. Raises ValueError if they do not fit it, in which
        case the object is stale."""
        model: Model | None = getattr(self, "_model", None)
        if model is None:
            raise AttributeError("this watch has no model: pass model= to watch()")
        if isinstance(model, ValueError):
            raise ValueError(*model.args)
        return model


WatchEvent = Created | Changed | Deleted | Stale | Live | Synced | Gap
SubscriptionEvent = Message | Gap
