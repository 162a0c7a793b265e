"""What calls and queries return."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from odsbus._errors import RemoteError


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


@dataclass(frozen=True, slots=True)
class Call:
    """The call that a servant is running. `id` is None unless it is certified."""

    subject: str
    method: str
    caller: str
    id: str | None = None
    redelivered: bool = False


@dataclass(frozen=True, slots=True)
class Listener:
    """A name that certified messages are kept for, and how many this host's ledger owes it."""

    name: str
    patterns: list[str]
    connected: bool
    backlog: int


running_call: ContextVar[Call] = ContextVar("odsbus.call")


def current_call() -> Call:
    """Inside a servant's method: who called it, and on which subject."""
    try:
        return running_call.get()
    except LookupError:
        raise RuntimeError("current_call() works only inside a servant's method") from None
