"""The errors of odsbus. Bad arguments raise the built-in TypeError and ValueError instead."""

from collections.abc import Mapping
from typing import Any


class Error(Exception):
    """The base of every error that odsbus defines."""


class NoDaemon(Error):
    """No daemon answers on the socket, or it was lost while the outcome of a call was open."""


class BufferFull(Error):
    """The daemon is away and the client's buffer is full. Nothing of the call was kept."""


class NotOwner(Error):
    """The object was deleted, or a later `create()` of its tag took it over."""


class Conflict(Error):
    """The object is not as the caller expected, and nothing was changed.

    `revision` is the object's present one, or None if that is not known.
    """

    def __init__(self, message: str, revision: int | None = None) -> None:
        super().__init__(message)
        self.revision = revision


class Refused(Error):
    """The daemon turned the request down: no rule allows it, or a limit is reached."""


class LedgerFull(Refused):
    """The ledger, or its disk, has no room. Nothing of the message or transaction was kept."""


class NoListener(Refused):
    """No listener is registered for a certified message. Neither it nor its id was kept."""

    def __str__(self) -> str:
        return (
            f"{super().__str__()}, so nothing was stored: start the listener first, name it with "
            "certify(), or pass require_listener=False"
        )


class NameHeld(Refused):
    """Internal: another client holds the listener's name, perhaps only for one more lease."""


class NoServant(Error):
    """Nobody serves the subject. The call did not run."""


class RemoteError(Error):
    """The servant's method raised. `type` is the name of its exception's class."""

    _declared: tuple[str, object] | None = None  # An IDL exception's repository id and members.
    _fields: Mapping[str, Any] = {}  # The whole reply, from which a proxy makes a declared one.

    def __init__(self, type: str, message: str) -> None:
        super().__init__(type, message)
        self.type = type
        self.message = message

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"


class RefusedByOwner(RemoteError, Refused):
    """Internal: the owner's `on_edit` raised. Callers know it by either of its bases."""


class NotConfirmed(Error):
    """The change is made, but the displays in `missing` did not confirm it in time."""

    def __init__(self, missing: list[str]) -> None:
        super().__init__(missing)
        self.missing = missing

    def __str__(self) -> str:
        return f"not confirmed by {', '.join(self.missing)}"


class Closed(Error):
    """The connection or subscription is closed, or was inherited through `fork`."""


class Timeout(Error, TimeoutError):
    """The time ran out. What was asked for may still happen."""


class DecodeError(ValueError):
    """Bytes from a peer break their format. Internal: such input is counted and dropped."""


class DeclaredException(Exception):
    """Internal: wraps a servant's exception that its IDL operation declares, with its IDL type."""

    def __init__(self, error: Exception, type_id: str, members: object) -> None:
        super().__init__(error)
        self.error = error
        self.type_id = type_id
        self.members = members
