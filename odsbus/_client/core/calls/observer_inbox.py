"""The inbox of a recorder's observer, which gets a copy of calls, their outcomes, and purges."""

from typing import Any, NamedTuple

from odsbus._client.core.inbox import Inbox
from odsbus._errors import DecodeError
from odsbus._events import Gap
from odsbus._protocol import kinds, record_contexts
from odsbus._protocol.records import Cursor

_KINDS = {
    kinds.ONEWAY: "oneway",
    kinds.CALL: "call",
    kinds.UNSERVED: "unserved",
    kinds.CANCEL: "cancelled",
    kinds.PURGE: "purge",
}


class Observed(NamedTuple):
    """`kind` is one of `_KINDS`, or "returned" or "raised" for a reply."""

    kind: str
    subject: str
    publisher: str
    value: Any  # None if it cannot be decoded: who has sent it is still worth knowing.
    call: tuple[int, int] | None  # The caller's session, and its number for the call.
    method: str | None
    id: str | None  # Of a certified call.


class ObserverInbox(Inbox):
    """Yields `Observed`, and a `Gap` where any may have been missed."""

    def _read(self, record: Cursor) -> object:
        if record.kind == kinds.GAP:
            return Gap(str(record.value()))
        kind, call = _KINDS.get(record.kind), None
        if record.kind == kinds.REPLY:
            session, number, has_failed = record_contexts.read_reply(record)
            kind, call = "raised" if has_failed else "returned", (session, number)
        elif kind is None:
            return None
        elif kind != "oneway" and (request := record_contexts.read_request(record)):
            call = request.session, request.number
        try:
            value = record.value()
        except DecodeError:
            value = None
        return Observed(
            kind,
            record.subject_text(),
            record.publisher.decode(errors="replace"),
            value,
            call,
            record_contexts.read_text(record, kinds.METHOD_CONTEXT),
            record_contexts.read_text(record, kinds.ID_CONTEXT),
        )
