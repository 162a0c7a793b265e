"""What calls and queries return."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from odsbus._errors import RemoteError
from odsbus._events import ObjectState


@dataclass(frozen=True, slots=True)
class Reply:
    """One servant's answer: its `value`, or the `error` that its method raised."""

    name: str
    value: Any = None
    error: RemoteError | None = None


@dataclass(frozen=True, slots=True)
class Replies:
    """The answers to `invoke_all` by the servants' names, and those who gave none."""

    values: dict[str, Any]
    errors: dict[str, RemoteError]
    missing: list[str]


class _Waiting(Protocol):
    """Knows whether a call's caller still waits."""

    def remaining_s(self) -> float | None: ...
    def is_cancelled(self) -> bool: ...


class _WithCaller:
    """The base of `Call`."""

    __slots__ = ("_caller",)  # Not a field: it takes no part in equality, printing or pickling.
    _caller: _Waiting


attach_caller: Callable[[object, _Waiting], None] = vars(_WithCaller)["_caller"].__set__


@dataclass(frozen=True, slots=True)
class Call(_WithCaller):
    """The call that a servant is running. `id` is None unless it is certified."""

    subject: str
    method: str
    caller: str
    id: str | None = None
    redelivered: bool = False

    @property
    def remaining(self) -> float | None:
        """The seconds until the caller's time-out, or None if it has none or does not wait."""
        return self._caller.remaining_s() if hasattr(self, "_caller") else None

    @property
    def cancelled(self) -> bool:
        """Whether the caller has given up: it was cancelled or interrupted, or its time is over."""
        return hasattr(self, "_caller") and self._caller.is_cancelled()


@dataclass(frozen=True, slots=True)
class Listener:
    """A name that certified messages are kept for, and how many this host's ledger owes it."""

    name: str
    patterns: list[str]
    connected: bool
    backlog: int


@dataclass(frozen=True, slots=True)
class Servant:
    """A live servant: its client's name, its host, what it serves, and its methods' signatures."""

    name: str
    host: str
    patterns: list[str]
    methods: dict[str, str]


@dataclass(frozen=True, slots=True)
class PastState:
    """An object as it was from `time` until the next entry of its history.

    `state` is None while it did not exist. `reason` says why it was absent or stale.
    """

    time: datetime
    state: ObjectState | None
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Hole:
    """A period of a history in which the object's state is not known."""

    time: datetime
    until: datetime
    reason: str


running_call: ContextVar[Call] = ContextVar("odsbus.call")


def current_call() -> Call:
    """Inside a servant's method: who called it, and on which subject."""
    try:
        return running_call.get()
    except LookupError:
        raise RuntimeError("current_call() works only inside a servant's method") from None
