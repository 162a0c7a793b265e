"""Turns observed calls, edits, their outcomes and purges into rows of the table `call_log`."""

import logging
from contextlib import suppress
from typing import Any, NamedTuple

import odsbus
from odsbus._bounded import BoundedDict
from odsbus._client.core.calls.observer_inbox import Observed
from odsbus._protocol import edits, history
from odsbus._protocol.messages.base import checked
from odsbus._protocol.subjects import object_key
from odsbus._protocol.values.json_form import to_json
from odsbus.daemons._recording.scope import Scope, matches, overlaps
from odsbus.daemons.store.call_log import QUEUED_KIND
from odsbus.daemons.store.event_queue import EventQueue

_MAX_CALLS = 100_000  # An outcome is recorded only if its call is among so many latest ones.

_log = logging.getLogger("odsbus.record")


class _Target(NamedTuple):
    """What a row is about: an object's domain and tag, or no domain and a subject."""

    domain: str | None
    name: str


class CallRows:
    """Queues the rows of what is in the recorder's scope."""

    def __init__(self, scope: Scope, queue: EventQueue) -> None:
        self._scope = scope
        self._queue = queue
        # By the caller's session and number, and the subject: a caller ignores a reply on another.
        self._targets = BoundedDict[tuple[object, str], _Target](_MAX_CALLS)

    def read(self, event: Observed | odsbus.Gap) -> None:
        if isinstance(event, odsbus.Gap):
            self._add("gap", _Target(None, " ".join(self._scope.calls)), reason=event.reason)
        elif event.kind == "purge":
            if any(overlaps(one, event.value) for one in self._scope.objects):
                domain, _, tags = event.value.partition(".")
                self._add("purge", _Target(domain, tags), event)
        elif event.kind in ("oneway", "call", "unserved"):
            self._read_call(event)
        elif target := self._targets.get((event.call, event.subject)):
            self._read_outcome(event, target)

    def handle_refused(self, error: odsbus.Refused) -> None:
        _log.warning("calls, edits and purges are not recorded: %s", error)
        self.read(odsbus.Gap(f"they are not recorded until the recorder starts again: {error}"))

    def _read_call(self, call: Observed) -> None:
        if call.method == history.METHOD and history.key_of_history(call.subject):
            return  # Its replies would copy the recording into itself.
        details: dict[str, object] = {"oneway": True} if call.kind == "oneway" else {}
        details |= {"id": call.id} if call.id else {}
        if edit := _as_edit(call):
            target, changes, removed, if_revision = edit
            if not any(matches(one, ".".join(map(str, target))) for one in self._scope.objects):
                return
            details |= {} if if_revision is None else {"if_revision": if_revision}
            details |= {"removed": removed} if removed else {}
            self._add("edit", target, call._replace(method=None), changes, details=details)
        else:
            target = _Target(None, call.subject)
            self._add("call", target, call, call.value, details=details)
        if call.kind == "unserved":
            self._add(
                "outcome", target, call._replace(publisher="", method=None), reason="no_servant"
            )
        elif call.call:
            self._targets[call.call, call.subject] = target

    def _read_outcome(self, event: Observed, target: _Target) -> None:
        if target.domain and event.kind == "returned":
            with suppress(ValueError):
                reply = edits.EditReply.read(event.value)
                details = {"revision": reply.revision} if reply.revision else None
                self._add("outcome", target, event, reply.problem or None, reply.outcome, details)
                return
        self._add("outcome", target, event, event.value, event.kind)

    def _add(
        self,
        kind: str,
        target: _Target,
        event: Observed | None = None,
        value: object = None,
        reason: str = "",
        details: Any = None,
    ) -> None:
        text = None if value is None else to_json(value)
        client, method = (event.publisher, event.method or "") if event else ("", "")
        call_id = "{:016x}-{}".format(*event.call) if event and event.call else None
        more = to_json(details) if details else None
        row = kind, *target, _column(client), call_id, _column(method), text, _column(reason), more
        size = sum(len(one) for one in row if one)
        self._queue.add((QUEUED_KIND, row, None), size)


def _column(text: str) -> str | None:
    return text.replace("\0", " ") or None  # PostgreSQL takes no NUL.


def _as_edit(call: Observed) -> tuple[_Target, dict[str, Any], list[str], int | None] | None:
    """None for any other call, and for an edit that its owner could not read either."""
    if call.method == edits.METHOD and edits.edited_session(call.subject.encode()) is not None:
        with suppress(ValueError):
            tag, changes, removed, if_revision = checked(
                call.value, tuple[str, dict[str, Any], list[str], int | None]
            )
            object_key(domain := call.subject.split(".")[1], tag)
            return _Target(domain, tag), changes, removed, if_revision
    return None
