"""Sends the far site the records of this site that it is interested in and may have."""

import zlib
from collections.abc import Callable
from functools import lru_cache

from odsbus._protocol import kinds, losses, record_contexts
from odsbus._protocol.kinds import BATCH_PREFIX, MAX_PACKED_BYTES
from odsbus._protocol.messages import circuits, directory
from odsbus._protocol.messages.base import WireMessage
from odsbus._protocol.messages.certified import AckedRanges, AckList, FetchRequest, LastOwed
from odsbus._protocol.messages.directory import ListenerFacts, ListenerRecord
from odsbus._protocol.messages.name_checks import checked_pattern
from odsbus._protocol.messages.snapshots import SnapshotBegin, SnapshotEnd
from odsbus._protocol.records import Batch, Cursor
from odsbus._protocol.subjects import narrowed
from odsbus.daemons.host.hosts.routed_patterns import CACHED_SUBJECTS, changed_key
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.objects.snapshot_server import SNAPSHOT_START, unpacked
from odsbus.daemons.host.sites.formats import BatchOrigin
from odsbus.daemons.host.sites.interest_patterns import read_interest
from odsbus.daemons.host.sites.relay import envelope_filter, offer_filter
from odsbus.daemons.host.sites.relay.circuit_state import CircuitPart, CircuitState
from odsbus.daemons.host.sites.relay.offer_filter import own_name
from odsbus.daemons.host.sites.relay.snapshot_fetcher import SnapshotFetcher
from odsbus.daemons.host.stream import ABOUT_AN_OBJECT, ATOMIC_MARKERS, add_object
from odsbus.transports.certified.envelope import Envelope, read_envelope
from odsbus.transports.certified.listener_wire_form import Acks, write_acks

_MIN_PACKED_BYTES = 1024

Handler = Callable[[SourceHost, Cursor], object]


class Exporter(CircuitPart):
    """Filters each batch of each local host's stream, and writes what remains to the circuit."""

    def __init__(self, state: CircuitState, handle_request: Handler) -> None:
        super().__init__(state)
        self.fetcher = SnapshotFetcher(state)
        self.ends: dict[int, int] = {}  # Where streams have got to, since this was last emptied.
        self._out = Batch(BATCH_PREFIX)
        self._run_began_at = 0  # The count in `_out`, with the open run's ATOMIC_BEGIN.
        self._messages = lru_cache(CACHED_SUBJECTS)(self._is_subscribed)
        self._changes = lru_cache(CACHED_SUBJECTS)(self._is_followed)
        # Fetched envelopes not yet credited, and their places.
        self._fetched: dict[object, int] = {}
        self._handle_request = handle_request
        self._handlers: dict[int, Handler] = dict.fromkeys(ABOUT_AN_OBJECT, self._object) | {
            kinds.ONEWAY: self._call,
            kinds.CALL: self._call,
            kinds.CANCEL: self._call,
            kinds.REPLY: self._reply,
            kinds.CERTIFIED: self._certified,
            kinds.RESTORED: lambda _, record: self._out.copy(record),
            kinds.ATOMIC_BEGIN: self._marker,
            kinds.ATOMIC_END: self._marker,
            kinds.LOSS: self._loss,
            kinds.PURGE: self._purge,
            kinds.OFFERS: self._offers,
            kinds.OFFERS_REQUEST: self._offers_request,
            kinds.BARRIER_REQUEST: self._barrier_request,
            kinds.BARRIER_REPLY: self._barrier_reply,
            kinds.LAST_OWED: self._last_owed,
            kinds.FETCH: self._fetch,
            kinds.ACKED: self._acked,
            kinds.ACKS_STORED: self._acks_stored,
            kinds.SNAPSHOT_REQUEST: handle_request,
            kinds.INTEREST: handle_request,
        }

    def handle_interest(self, change: circuits.CircuitInterest) -> None:
        added, removed = read_interest(change.add), read_interest(change.remove)
        self._state.far_interest.change(added, removed)
        self._messages.cache_clear()
        self._changes.cache_clear()
        self.fetcher.handle_interest(added, removed)
        self._state.tell(circuits.INTEREST_APPLIED, WireMessage())

    def take(self, source: SourceHost, payload: bytes, end: int) -> None:
        """Raises ValueError for a batch that cannot be read, and then sends nothing of it."""
        self.ends[source.host] = end
        try:
            if not payload.startswith(SNAPSHOT_START):
                self._filter(source, Cursor(payload, len(BATCH_PREFIX)))
                self._send(source, end, is_snapshot=False)
            elif self.fetcher.awaits(source):
                self._filter_snapshot(source, Cursor(payload, len(BATCH_PREFIX)), end)
                self._send(source, end, is_snapshot=True)
        finally:
            self._out.take()

    def _filter(self, source: SourceHost, record: Cursor) -> None:
        out, messages, changes = self._out, self._messages, self._changes
        while record.next():
            kind = record.kind
            if kind == kinds.MESSAGE:
                if messages(record.subject()):
                    out.copy(record)
            elif kind == kinds.SET or kind == kinds.UPDATE:
                if changes(record.subject()):
                    out.copy(record)
                    if not record.is_plain():
                        self._note_caller(record)
            elif handler := self._handlers.get(kind):
                handler(source, record)

    def _filter_snapshot(
        self, source: SourceHost, record: Cursor, end: int, nested: bool = False
    ) -> None:
        """Only snapshots that this relay requested are sent. Others hold nothing that the far relay
        lacks."""
        state = self._state
        while record.next():
            if record.kind == kinds.PACKED and not nested:
                self._filter_snapshot(source, Cursor(unpacked(record.value())), end, True)
            elif record.kind == kinds.SNAPSHOT_BEGIN:
                self.fetcher.handle_begin(source, SnapshotBegin.read(record.value()))
            elif record.kind == kinds.SNAPSHOT_END:
                marker = SnapshotEnd.read(record.value())
                if (number := self.fetcher.handle_end(source, marker)) is not None:
                    self._send(source, end, is_snapshot=True)
                    sent = circuits.CircuitSnapshotSent(source.host, end, number, marker.restored)
                    state.tell(circuits.SNAPSHOT_SENT, sent)
            elif record.kind in ATOMIC_MARKERS:
                self._marker(source, record)
            elif record.kind in ABOUT_AN_OBJECT and self.fetcher.has_begun(source):
                key = record.key()
                if state.far_interest.watches(key) and state.exports.has_key(key):
                    self._out.copy(record)

    def _send(self, source: SourceHost, end: int, is_snapshot: bool) -> None:
        if count := self._out.count:
            payload = self._out.take()
            if is_snapshot and _MIN_PACKED_BYTES <= len(payload) <= MAX_PACKED_BYTES:
                self._out.add(kinds.PACKED, b"", zlib.compress(payload[len(BATCH_PREFIX) :], 1))
                payload = self._out.take()
            origin = BatchOrigin(0, source.host, end, count, is_snapshot)
            self._state.channel.wrap(kinds.RELAYED, payload, origin.context(), count)

    # Messages and objects.

    def _is_subscribed(self, subject: bytes) -> bool:
        state = self._state
        return state.far_interest.subscribes(subject) and state.exports.has_subject(subject)

    def _is_followed(self, subject: bytes) -> bool:
        key, interest = changed_key(subject), self._state.far_interest
        is_of_interest = interest.watches(key) or interest.subscribes(subject)
        return is_of_interest and self._state.exports.has_key(key)

    def _marker(self, _: SourceHost, record: Cursor) -> None:
        if record.kind == kinds.ATOMIC_END and self._out.count == self._run_began_at == 1:
            self._out.take()  # Nothing of the run crosses, so it need cost the link nothing.
        else:
            self._out.copy(record)
        self._run_began_at = self._out.count if record.kind == kinds.ATOMIC_BEGIN else 0

    def _object(self, _: SourceHost, record: Cursor) -> None:
        state, key = self._state, record.key()
        if not state.exports.has_key(key):
            return
        interest, is_event = state.far_interest, record.kind in (kinds.CREATE, kinds.DELETE)
        if interest.watches(key) or (is_event and interest.subscribes(record.subject())):
            self._out.copy(record)
        elif state.local_interest.watches(key):  # The far site may have another owner of it.
            kind = kinds.HIGHER_CLAIM if record.kind == kinds.HIGHER_CLAIM else kinds.STATUS
            add_object(self._out, kind, key, record.claim())

    def _loss(self, _: SourceHost, record: Cursor) -> None:
        state = self._state
        if state.far_interest.subscribes_to_any() or state.local.directory.has_servant_on(state.id):
            if (lost := losses.read_subjects(record)) is None:
                self._out.copy(record)
            elif routed := narrowed(lost, state.exports.subjects):
                self._out.add(kinds.LOSS, b"", record.value(), losses.subjects_context(routed))

    def _purge(self, _: SourceHost, record: Cursor) -> None:
        for pattern in narrowed([checked_pattern(record.value())], self._state.exports.keys):
            self._out.add(kinds.PURGE, b"", pattern.decode(), b"", record.publisher)

    # Calls, and the directory.

    def _call(self, source: SourceHost, record: Cursor) -> None:
        if self._state.is_served_there(record.subject()):
            self._note_caller(record)
            sent_at = self._clock.now - self._roster.age_s(source, record)
            self._out.extend(record, record_contexts.seconds_context(kinds.SENT_CONTEXT, sent_at))

    def _note_caller(self, record: Cursor) -> None:
        if request := record_contexts.read_request(record):
            self._state.local_callers[request.session] = None

    def _reply(self, _: SourceHost, record: Cursor) -> None:
        if record_contexts.read_reply(record)[0] in self._state.far_callers:
            self._out.copy(record)

    def _offers(self, _: SourceHost, record: Cursor) -> None:
        value = record.value()
        news = directory.OfferList.read(value)
        routed = offer_filter.routed_offers(news, self._state.imports, own_name)
        if news.all or routed or news.withdrawn:
            facts = self._facts(*news.stored()) if news.all else None
            self._add(kinds.OFFERS, offer_filter.rewritten(value, news, routed, facts))

    def _offers_request(self, source: SourceHost, record: Cursor) -> None:
        self._handle_request(source, record)
        value = record.value()
        incarnations = value if type(value) is list else []
        if there := [one for one in incarnations if self._state.is_far_incarnation(one)]:
            self._add(kinds.OFFERS_REQUEST, there)

    def _barrier_request(self, _: SourceHost, record: Cursor) -> None:
        request = directory.BarrierRequest.read(record.value())
        routed = directory.BarrierRequest(request.id, *self._facts(*request.stored()))
        self._add(kinds.BARRIER_REQUEST, routed.as_dict())

    def _barrier_reply(self, _: SourceHost, record: Cursor) -> None:
        if self._state.is_far_incarnation(directory.BarrierReply.read(record.value()).incarnation):
            self._out.copy(record)

    # Certified delivery.

    def _facts(self, listeners: list[ListenerRecord], acks: list[AckedRanges]) -> ListenerFacts:
        routed = offer_filter.routed_listeners(listeners, self._state.imports, own_name)
        return routed, write_acks(self._acks_for_others(acks))

    def _acks_for_others(self, listed: list[AckedRanges]) -> Acks:
        return self._state.of_other_ledgers(offer_filter.renamed_acks(listed, own_name))

    def _certified(self, _: SourceHost, record: Cursor) -> None:
        envelope = envelope_filter.for_far_site(self._state, read_envelope(record))
        if envelope and (envelope.live or not self._is_on_its_way(envelope)):
            self._out.wrap(kinds.CERTIFIED, envelope.records, envelope.context())

    def _is_on_its_way(self, envelope: Envelope) -> bool:
        """Whether the same envelope is still in the circuit. On a slow link, a listener repeats its
        FETCH."""
        channel = self._state.channel
        credited = channel.credited_records
        self._fetched = {key: place for key, place in self._fetched.items() if place >= credited}
        key = (envelope.ledger, *((feed.holder, feed.after) for feed in envelope.feeds))
        if key in self._fetched:
            return True
        self._fetched[key] = credited + channel.backlog_records
        return False

    def _last_owed(self, _: SourceHost, record: Cursor) -> None:
        value = record.value()
        news = LastOwed.read(value)
        pairs = zip(news.holders, news.last, strict=False)
        if owed := {one: last for one, last in pairs if one in self._state.far_holders}:
            narrowed_to = LastOwed(news.ledger, list(owed), list(owed.values()))
            self._add(kinds.LAST_OWED, value | narrowed_to.as_dict())  # Unknown fields pass on.

    def _fetch(self, _: SourceHost, record: Cursor) -> None:
        if not self._state.is_ledger_here(FetchRequest.read(record.value()).ledger):
            self._out.copy(record)

    def _acked(self, _: SourceHost, record: Cursor) -> None:
        if acks := self._acks_for_others(AckList.read(record.value()).acks):
            self._add(kinds.ACKED, AckList(write_acks(acks)).as_dict())

    def _acks_stored(self, _: SourceHost, record: Cursor) -> None:
        suffix = f"@{self._state.site}"

        def theirs(name: str) -> str | None:
            return name.removesuffix(suffix) if name.endswith(suffix) else None

        if acks := offer_filter.renamed_acks(AckList.read(record.value()).acks, theirs):
            self._add(kinds.ACKS_STORED, AckList(write_acks(acks)).as_dict())

    def _add(self, kind: int, value: object) -> None:
        self._out.add(kind, b"", value)
