"""Multicast RMI: calls on their way out and in, and replies on their way back."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from odsbus._bounded import BoundedDict
from odsbus._errors import DecodeError
from odsbus._protocol import frames, kinds, record_contexts
from odsbus._protocol.edits import edited_session
from odsbus._protocol.messages.to_client import (
    CallAccepted,
    CallCancelled,
    CallUndecided,
    ServantsGone,
)
from odsbus._protocol.record_contexts import ALL, FIRST, NAMED, RequestHeader, read_seconds
from odsbus._protocol.records import Batch, Cursor, context
from odsbus._protocol.subjects import check_publishable_bytes
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.clients.subscriptions import Subscriptions
from odsbus.daemons.host.directory.offers import SERVANT, Directory, Offer
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem

CALL_KINDS = (kinds.ONEWAY, kinds.CALL, kinds.REPLY, kinds.CANCEL)
_MAX_HELD_BYTES = 64 * 1024 * 1024
_HELD_OVERHEAD_BYTES = 512
_MAX_UNSERVED_BYTES = 64 * 1024
_MAX_FOLLOWED = 10_000  # Beyond this, the oldest caller is not told when its servants are gone.


@dataclass(slots=True)
class _AwaitedCall:
    """A local client's call, and the servants that have yet to reply."""

    connection: Connection
    request: RequestHeader
    awaited: list[Offer]
    until: float


class CallDispatcher(Subsystem):
    """Sends calls, delivers calls and replies, and tells a caller when a servant is gone."""

    def __init__(
        self, shared: SharedServices, directory: Directory, servants: Subscriptions
    ) -> None:
        super().__init__(shared)
        self._servants = servants
        self.callers: dict[int, Connection] = {}  # By session.
        self._directory = directory
        self._followed = BoundedDict[tuple[int, int], _AwaitedCall](_MAX_FOLLOWED)
        # Calls that wait for the directory, and until when.
        self._held: deque[tuple[Connection, RequestHeader, bytes, float]] = deque()
        self._held_bytes = 0
        self._cancelled: dict[tuple[int, int], None] = {}  # Since the last step.
        self._batch = Batch()

    # From this host's clients.

    def admit(self, connection: Connection, record: Cursor) -> None:
        if record.kind == kinds.REPLY:
            record_contexts.read_reply(record)
            self._stream.batch.copy(record)
            return
        check_publishable_bytes(record.subject())
        if record.kind == kinds.ONEWAY:
            connection.has_sent_messages = True
            self._put(connection, record)
            return
        request = record_contexts.read_request(record)
        if request is None or request.session != connection.session:
            raise DecodeError("a call does not say where its replies go")
        if record.kind == kinds.CANCEL:
            self._cancel(request, record)
        elif not self._send(connection, request, record, may_wait=True):
            self._hold(connection, request, record)

    def step(self) -> None:
        now = self._clock.now
        for _ in range(len(self._held)):
            connection, request, records, until = held = self._held.popleft()
            record = Cursor(records)
            record.next()
            is_dropped = connection.closed or request[:2] in self._cancelled
            if is_dropped or self._send(connection, request, record, now < until):
                self._held_bytes -= len(records) + _HELD_OVERHEAD_BYTES
                self._stream.cut()
            else:
                self._held.append(held)
                self._clock.wake(until)
        self._cancelled.clear()

    def review(self) -> None:
        for key, call in list(self._followed.items()):
            if call.until < self._clock.now or call.connection.closed:
                del self._followed[key]

    # From any host's stream.

    def handle_call(self, source: SourceHost, record: Cursor) -> None:
        source.has_published |= record.kind == kinds.ONEWAY
        channels = self._show_and_find_servants(record)
        if not channels:
            return
        if (owner := edited_session(record.subject())) is not None:  # No wildcard gets an edit.
            channels = [one for one in channels if _takes_edits(one.spec["pattern"], owner)]
        left_s = _time_allowed_s(record) - self._roster.age_s(source, record)
        deadline = record_contexts.seconds_context(kinds.DEADLINE_CONTEXT, self._clock.now + left_s)
        for channel in channels:
            if left_s > 0:
                channel.extend(record, deadline)
            elif record.kind == kinds.ONEWAY:
                channel.add(kinds.GAP, b"", "a one-way call expired on its way here")

    def handle_cancel(self, source: SourceHost, record: Cursor) -> None:
        """This goes past the channel's queue, since the servant may be busy with that very call."""
        if request := record_contexts.read_request(record):
            for channel in self._show_and_find_servants(record):
                channel.connection.send_message(CallCancelled(request.session, request.number))

    def handle_reply(self, source: SourceHost, record: Cursor) -> None:
        session, number, has_failed = record_contexts.read_reply(record)
        self.handle_outcome(source, record)
        connection = self.callers.get(session)
        if connection is None:
            return
        if call := self._followed.get((session, number)):
            name, is_first = record.publisher.decode(errors="replace"), call.request.mode == FIRST
            replied = [offer for offer in call.awaited if offer.name == name]
            for offer in replied[:1] if is_first else replied:
                call.awaited.remove(offer)
            if not call.awaited or (is_first and not has_failed):
                del self._followed[session, number]
            elif is_first:
                connection.send_message(CallUndecided(number))
        self._batch.copy(record)
        frame = frames.events_frame(frames.REPLIES_CHANNEL, self._clock.now, self._batch.take())
        connection.send_events(frame)

    def handle_outcome(self, source: SourceHost, record: Cursor) -> None:
        """Show a reply, or a call that had no servant, to the observers of its subject."""
        for channel in self._channels_of(record):
            if channel.spec["kind"] == "observe":
                channel.copy(record)

    def _show_and_find_servants(self, record: Cursor) -> list[Any]:
        """Observers, and the counters of `odsbus why`, get the record as it is."""
        servants = []
        for channel in self._channels_of(record):
            if channel.spec["kind"] == "serve":
                servants.append(channel)
            else:
                channel.copy(record)
        return servants

    def _channels_of(self, record: Cursor) -> tuple[Any, ...]:
        return self._servants.find(record.subject()) if self._servants.channels else ()

    def _tell_unserved(self, request: RequestHeader, call: Cursor) -> None:
        """The call is not sent, but a recorder on any host must learn who has made it."""
        method = context(kinds.METHOD_CONTEXT, (call.context(kinds.METHOD_CONTEXT) or b"")[:255])
        add, contexts = self._stream.batch.add, method + request._replace(names=()).context()
        if call.data_size <= _MAX_UNSERVED_BYTES:
            with suppress(ValueError):
                add(kinds.UNSERVED, call.subject(), call.value(), contexts, call.publisher)
                return
        add(kinds.UNSERVED, call.subject(), None, contexts, call.publisher)

    def _cancel(self, request: RequestHeader, record: Cursor) -> None:
        self._followed.pop((request.session, request.number), None)
        if self._held:  # `step` drops such a call, which is quicker than to search for it.
            self._cancelled[request.session, request.number] = None
            self._clock.wake()
        self._stream.batch.copy(record)

    def _put(self, connection: Connection, record: Cursor) -> None:
        """Add a call to the stream, with the time it was made: it may have waited in the client."""
        now, called_at = self._clock.now, read_seconds(record, kinds.CALLED_AT_CONTEXT)
        at = now if called_at is None else min(now, called_at + connection.clock_offset)
        sent = record_contexts.seconds_context(kinds.SENT_CONTEXT, at - self._engine.started_at)
        self._stream.batch.extend(record, sent)

    def _send(
        self, connection: Connection, request: RequestHeader, record: Cursor, may_wait: bool
    ) -> bool:
        """Returns false if it is too early to know the call's servants."""
        offers = self._directory.servants(record.subject())
        if (owner := edited_session(record.subject())) is not None:
            offers = [one for one in offers if _takes_edits(one.patterns[0], owner)]
        replying = [offer for offer in offers if offer.active]
        needs_all = not replying or request.mode == ALL
        if needs_all and not self._directory.is_complete() and may_wait:
            return False
        if not offers:
            text = f"nobody serves {record.subject_text()}"
            connection.reply_error(request.number, text, "no_servant")
            self._tell_unserved(request, record)
            return True
        self._put(connection, record)
        if request.mode != FIRST:
            names = list({offer.name: None for offer in replying})
            connection.send_message(CallAccepted(request.number, names))
        elif not replying:
            text = f'the call was sent, but all servants of {record.subject_text()} reply "never"'
            connection.reply_error(request.number, text, "timeout")
        if replying and request.mode != NAMED:
            call = _AwaitedCall(connection, request, replying, self._clock.now + request.timeout_s)
            self._followed[request.session, request.number] = call
        return True

    def _hold(self, connection: Connection, request: RequestHeader, record: Cursor) -> None:
        self._batch.copy(record)
        records = self._batch.take()
        if self._held_bytes + len(records) > _MAX_HELD_BYTES:
            text = "too many calls wait for other hosts to say what they serve; it did not run"
            connection.reply_error(request.number, text)
            return
        self._held_bytes += len(records) + _HELD_OVERHEAD_BYTES
        # Wait for at most half the time-out, so that the servants known by then can still reply.
        self._held.append((connection, request, records, self._clock.now + request.timeout_s / 2))
        self._clock.wake()

    def handle_withdrawn(self, offer: Offer) -> None:
        for key, call in list(self._followed.items()) if offer.kind == SERVANT else ():
            if offer not in call.awaited:
                continue
            call.awaited = [other for other in call.awaited if other is not offer]
            if not call.awaited:
                del self._followed[key]
            if call.request.mode != FIRST:
                if all(other.name != offer.name for other in call.awaited):
                    call.connection.send_message(ServantsGone(key[1], [offer.name]))
            elif not call.awaited:
                text = f"the servant {offer.name} went away without a reply: the call may have run"
                call.connection.reply_error(key[1], text, "timeout")


def _takes_edits(pattern: str, owner: int) -> bool:
    return edited_session(pattern.encode()) == owner


def _time_allowed_s(call: Cursor) -> float:
    if request := record_contexts.read_request(call):
        return request.timeout_s
    return read_seconds(call, kinds.EXPIRY_CONTEXT) or record_contexts.ONEWAY_EXPIRY_S
