"""The optional fields (contexts) of calls, confirmed changes and certified messages."""

import struct
from typing import Any, Final, NamedTuple

import cython
from cython.cimports.odsbus._protocol.records import Cursor

from odsbus._errors import DecodeError
from odsbus._protocol import kinds
from odsbus._protocol.records import context

# Who is to reply to a request.
FIRST: Final = 0  # Everyone, and the first reply will do.
ALL: Final = 1
NAMED: Final = 2

ONEWAY_EXPIRY_S: Final = 5.0  # For a plain one-way call that gives none.
MAX_METHOD_BYTES: Final = 255
MAX_ID_BYTES: Final = 255

_REQUEST = struct.Struct("<QQdB")
_REPLY = struct.Struct("<QQ?")
_TICKET = struct.Struct("<QQ")
_RECEIPT = struct.Struct("<QQ?")
_RECEIPT_START = bytes([kinds.RECEIPT_CONTEXT, _RECEIPT.size])
_SKIPPED = struct.Struct("<QQ")
_TERM = struct.Struct("<Qd")
_SECONDS = struct.Struct("<d")


class BusMethod(str):
    """The name of a method that the bus itself calls, such as that of an edit.

    As a plain str such a name is refused. Otherwise a gateway that passes calls on would let its
    clients edit objects, and read their history, under the gateway's rights.
    """

    __slots__ = ()


class RequestHeader(NamedTuple):
    """Marks a call or a change that expects replies. `session` and `number` route them back."""

    session: int
    number: int
    timeout_s: float
    mode: int
    names: tuple[str, ...] = ()

    def context(self) -> bytes:
        names = "\n".join(self.names).encode()  # A name is printable.
        return context(kinds.REQUEST_CONTEXT, _REQUEST.pack(*self[:4]) + names)

    def expects(self, name: str) -> bool:
        """Whether the client with that name is to reply."""
        return self.mode != NAMED or name in self.names


def read_request(record: Cursor) -> RequestHeader | None:
    data = record.context(kinds.REQUEST_CONTEXT)
    if data is None:
        return None
    session, number, timeout_s, mode = _unpack(_REQUEST, data)
    if not timeout_s >= 0 or (session | number) >> 63:
        raise DecodeError("a request's time-out or number is out of range")
    names = data[_REQUEST.size :].decode(errors="replace")
    return RequestHeader(
        session, number, timeout_s, mode, tuple(names.split("\n")) if names else ()
    )


def reply_context(request: RequestHeader, failed: bool) -> bytes:
    return context(kinds.REPLY_CONTEXT, _REPLY.pack(request.session, request.number, failed))


def read_reply(record: Cursor) -> tuple[int, int, bool]:
    """The request's session and number, and whether the value describes an exception."""
    return _unpack(_REPLY, record.context(kinds.REPLY_CONTEXT))


def text_context(number: int, what: str, text: object, max_bytes: cython.Py_ssize_t) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    if not text.isprintable() or not 0 < len(data := text.encode()) <= max_bytes:
        raise ValueError(f"bad {what} {text[:60]!r}: it must be 1 to {max_bytes} printable bytes")
    return context(number, data)


def read_text(record: Cursor, number: int) -> str | None:
    data = record.context(number)
    return None if data is None else data.decode(errors="replace")


def seconds_context(number: int, seconds: float) -> bytes:
    return context(number, _SECONDS.pack(seconds))


def read_seconds(record: Cursor, number: int) -> float | None:
    data = record.context(number)
    return None if data is None else float(_unpack(_SECONDS, data)[0])


def term_context(term: int, until: float) -> bytes:
    return context(kinds.TERM_CONTEXT, _TERM.pack(term, until))


def read_term(record: Cursor) -> tuple[int, float]:
    """An active member's term, and until when it may act without further word from its daemon."""
    data = record.context(kinds.TERM_CONTEXT)
    return (0, float("inf")) if data is None else _unpack(_TERM, data)


def ticket_context(number: int, oldest_open: int) -> bytes:
    return context(kinds.TICKET_CONTEXT, _TICKET.pack(number, oldest_open))


def read_ticket(record: Cursor) -> tuple[int, int]:
    """A commit's number, and that of its client's oldest one that could still be sent again."""
    number, oldest_open = _unpack(_TICKET, record.context(kinds.TICKET_CONTEXT))
    if (number | oldest_open) >> 63:
        raise DecodeError("a commit's number is out of range")
    return number, oldest_open


def receipt_context(ledger: int, sequence: int, redelivered: bool) -> bytes:
    return _RECEIPT_START + (_RECEIPT.pack(ledger, sequence, redelivered))


def read_receipt(record: Cursor) -> tuple[int, int, bool] | None:
    data = record.context(kinds.RECEIPT_CONTEXT)
    if data is None:
        return None
    receipt = _unpack(_RECEIPT, data)
    if (receipt[0] | receipt[1]) >> 63:
        raise DecodeError("a receipt's number is out of range")
    return receipt


def skipped_context(after: int, upto: int) -> bytes:
    return context(kinds.SKIPPED_CONTEXT, _SKIPPED.pack(after, upto))


def read_skipped(record: Cursor) -> tuple[int, int] | None:
    """The numbers that the message's ledger skipped when its daemon started."""
    data = record.context(kinds.SKIPPED_CONTEXT)
    return None if data is None else _unpack(_SKIPPED, data)


def _unpack(layout: struct.Struct, data: bytes | None) -> tuple[Any, ...]:
    if data is None or len(data) < layout.size:
        raise DecodeError("a record's context is missing or cut short")
    return layout.unpack_from(data)
