"""Puts the far site's records on this bus."""

from collections.abc import Callable
from functools import lru_cache, partial

from msgspec.structs import replace

from odsbus._errors import DecodeError
from odsbus._protocol import kinds, record_contexts
from odsbus._protocol.edits import edited_key, edited_session
from odsbus._protocol.history import key_of_history
from odsbus._protocol.kinds import BATCH_PREFIX
from odsbus._protocol.messages import directory
from odsbus._protocol.messages.base import Int, checked
from odsbus._protocol.messages.certified import AckedRanges, AckList, FetchRequest
from odsbus._protocol.messages.circuits import CircuitSnapshotSent
from odsbus._protocol.messages.directory import ListenerFacts, ListenerRecord
from odsbus._protocol.messages.name_checks import checked_name, checked_pattern
from odsbus._protocol.messages.sites import FarHost
from odsbus._protocol.records import Batch, Cursor
from odsbus._protocol.subjects import covers
from odsbus.daemons.host.directory.offers import LISTENER
from odsbus.daemons.host.hosts.routed_patterns import CACHED_SUBJECTS, changed_key
from odsbus.daemons.host.objects.snapshot_server import unpacked
from odsbus.daemons.host.sites import formats
from odsbus.daemons.host.sites.formats import BatchOrigin
from odsbus.daemons.host.sites.relay import envelope_filter, offer_filter
from odsbus.daemons.host.sites.relay.circuit_state import CircuitPart, CircuitState
from odsbus.daemons.host.sites.relay.mirror import FarHostMirror
from odsbus.daemons.host.stream import ABOUT_AN_OBJECT, ATOMIC_MARKERS
from odsbus.transports.certified.envelope import read_envelope
from odsbus.transports.certified.listener_wire_form import write_acks

_AS_THEY_ARE = frozenset((kinds.LOSS, kinds.OFFERS_REQUEST, kinds.BARRIER_REPLY, kinds.LAST_OWED))


def _not_routed(record: Cursor) -> DecodeError:
    return DecodeError(f"it sent {record.subject()[:80]!r}, which may not cross")


class Importer(CircuitPart):
    """Checks each far host's records, mirrors its objects, and adds the records to this host's
    stream.

    A record that may not be routed is an error, since the far relay knows the patterns.
    """

    def __init__(self, state: CircuitState, age_s: Callable[[float], float]) -> None:
        super().__init__(state)
        self.mirrors: dict[int, FarHostMirror] = {}  # Of the far hosts that are up.
        self._age_s = age_s
        self._is_in_run = False
        self._out = Batch(BATCH_PREFIX)
        imports = state.imports
        self._messages = lru_cache(CACHED_SUBJECTS)(imports.has_subject)
        self._changes = lru_cache(CACHED_SUBJECTS)(lambda one: imports.has_key(changed_key(one)))
        self._rename = partial(offer_filter.far_name, state.site)
        self._handlers: dict[int, Callable[[Cursor], None]] = {
            kinds.ONEWAY: self._call,
            kinds.CALL: self._call,
            kinds.CANCEL: self._call,
            kinds.REPLY: self._reply,
            kinds.CERTIFIED: self._certified,
            kinds.PURGE: self._purge,
            kinds.OFFERS: self._offers,
            kinds.BARRIER_REQUEST: self._barrier_request,
            kinds.FETCH: self._fetch,
            kinds.ACKED: lambda record: self._acknowledge(AckList.read(record.value()).acks),
            kinds.ACKS_STORED: self._acks_stored,
        }

    def handle_host(self, far: FarHost) -> None:
        state = self._state
        formats.note(state.hosts, far)
        self.mirrors.pop(far.host, None)
        if far.host in state.hosts and state.hosts[far.host].state == formats.UP:
            emit = partial(self._put_snapshot, far.host)
            self.mirrors[far.host] = FarHostMirror(state.local.shared, emit)

    def handle_snapshot_end(self, sent: CircuitSnapshotSent) -> None:
        if mirror := self.mirrors.get(sent.host):
            mirror.end = sent.end
            mirror.restored.update(dict.fromkeys(sent.restored))
            mirror.handle_snapshot_end(sent.interest_number)

    def drop_unwatched(self, among: list[bytes] | None) -> None:
        for mirror in self.mirrors.values():
            mirror.drop_unwatched(self._state.local_interest, among)

    def take(self, origin: BatchOrigin, payload: bytes) -> None:
        if not payload.startswith(BATCH_PREFIX):
            raise DecodeError("a batch is of an unknown version")
        mirror, record = self.mirrors.get(origin.host), Cursor(payload, len(BATCH_PREFIX))
        if not origin.is_snapshot:
            self._filter(mirror, record)
        elif mirror:
            self._filter_snapshot(mirror, record)
        if mirror:
            mirror.end = origin.end
            limit = self._settings.max_objects
            if len(mirror.table) > limit:
                raise DecodeError(f"a host there has over {limit} watched objects (max_objects)")
        if count := self._out.count:
            self._put(origin._replace(route=self._state.id, records=count), self._out.take())

    def _put_snapshot(self, host: int, payload: bytes, count: int) -> None:
        self._put(BatchOrigin(self._state.id, host, self.mirrors[host].end, count, True), payload)

    def _put(self, origin: BatchOrigin, payload: bytes) -> None:
        self._stream.wrap(kinds.RELAYED, payload, origin.context(), origin.records)

    def _filter(self, mirror: FarHostMirror | None, record: Cursor) -> None:
        out, messages, changes = self._out, self._messages, self._changes
        table = mirror.table if mirror else {}
        while record.next():
            kind = record.kind
            if kind == kinds.MESSAGE:
                if not messages(record.subject()):
                    raise _not_routed(record)
                out.copy(record)
            elif kind == kinds.SET or kind == kinds.UPDATE:
                if not changes(record.subject()):
                    raise _not_routed(record)
                if entry := table.get(record.key()):
                    entry.merge(record, record.attributes())
                    entry.is_batched |= self._is_in_run
                if not record.is_plain():
                    self._note_caller(record)
                out.copy(record)
            elif kind in ABOUT_AN_OBJECT:
                self._mirror(mirror, record)
                out.copy(record)
            elif kind == kinds.RESTORED and mirror:
                mirror.restored[checked(record.value(), Int)] = None
                out.copy(record)
            elif kind in ATOMIC_MARKERS:
                self._pass_marker(record)
            elif kind in _AS_THEY_ARE:
                out.copy(record)
            elif handler := self._handlers.get(kind):
                handler(record)

    def _filter_snapshot(self, mirror: FarHostMirror, record: Cursor, nested: bool = False) -> None:
        while record.next():
            if record.kind == kinds.PACKED and not nested:
                self._filter_snapshot(mirror, Cursor(unpacked(record.value())), True)
            elif record.kind in ABOUT_AN_OBJECT:
                self._mirror(mirror, record)
                if record.claim().status >= kinds.DELETED:  # An owner here may not know yet.
                    self._out.copy(record)
            elif record.kind in ATOMIC_MARKERS:
                self._pass_marker(record)

    def _pass_marker(self, record: Cursor) -> None:
        self._is_in_run = record.kind == kinds.ATOMIC_BEGIN
        self._out.copy(record)

    def _mirror(self, mirror: FarHostMirror | None, record: Cursor) -> None:
        key, claim = record.key(), record.claim()
        self._state.checked_epoch(claim.epoch)
        if not (record.subject().startswith(b"ODS.") and self._state.imports.has_key(key)):
            raise _not_routed(record)
        if mirror and record.kind != kinds.HIGHER_CLAIM and self._state.local_interest.watches(key):
            mirror.apply(key, claim, record, self._is_in_run)

    def _purge(self, record: Cursor) -> None:
        pattern = checked_pattern(record.value())
        if not any(covers(allowed, pattern) for allowed in self._state.imports.keys):
            raise DecodeError(f"it would purge {pattern.decode()}, which may not cross")
        self._out.copy(record)

    def _call(self, record: Cursor) -> None:
        if not self._messages(record.subject()):
            raise _not_routed(record)
        if self._reaches_private_object(record):
            return
        self._note_caller(record)
        sent_at = record_contexts.read_seconds(record, kinds.SENT_CONTEXT)
        age_s = self._age_s(sent_at) if sent_at else 0
        uptime_s = self._clock.now - self._engine.started_at - age_s
        self._out.extend(record, record_contexts.seconds_context(kinds.SENT_CONTEXT, uptime_s))

    def _reaches_private_object(self, call: Cursor) -> bool:
        """Whether it would edit, or give the history of, an object that does not cross to there."""
        if call.kind != kinds.CANCEL and edited_session(call.subject()) is not None:
            return not self._state.exports.has_key(edited_key(call))
        key = key_of_history(call.subject_text())
        return key is not None and not self._state.exports.has_key(key.encode())

    def _note_caller(self, record: Cursor) -> None:
        if request := record_contexts.read_request(record):
            self._state.far_callers[request.session] = None

    def _reply(self, record: Cursor) -> None:
        if record_contexts.read_reply(record)[0] in self._state.local_callers:
            self._out.copy(record)

    def _offers(self, record: Cursor) -> None:
        value = record.value()
        news = directory.OfferList.read(value)
        routed = offer_filter.routed_offers(news, self._state.exports, self._rename)
        for terms in routed.values():
            self._state.checked_epoch(terms.epoch)
            if terms.kind == LISTENER:
                self._state.far_holders[terms.id] = None
        for number in news.withdrawn:
            self._state.far_holders.pop(number, None)
        facts = self._facts(*news.stored()) if news.all else None
        self._add(kinds.OFFERS, offer_filter.rewritten(value, news, routed, facts))

    def _barrier_request(self, record: Cursor) -> None:
        request = directory.BarrierRequest.read(record.value())
        routed = directory.BarrierRequest(request.id, *self._facts(*request.stored()))
        self._add(kinds.BARRIER_REQUEST, routed.as_dict())

    def _facts(self, listeners: list[ListenerRecord], acks: list[AckedRanges]) -> ListenerFacts:
        """The far site stores its listeners' acknowledgements. Here only the ledger needs them."""
        self._acknowledge(acks)
        routed = offer_filter.routed_listeners(listeners, self._state.exports, self._rename)
        self._state.checked_epoch(max((one.epoch for one in routed), default=0))
        stored = [offer_filter.to_be_stored(self._state, one) for one in routed]
        return [one for one in stored if one], []

    def _acknowledge(self, listed: list[AckedRanges]) -> None:
        if acks := offer_filter.renamed_acks(listed, self._rename):
            self._add(kinds.ACKED, AckList(write_acks(acks)).as_dict())

    def _certified(self, record: Cursor) -> None:
        envelope = read_envelope(record)
        if self._state.is_ledger_here(envelope.ledger):
            raise DecodeError("a ledger there has the id of one here")
        inner = Cursor(envelope.records)
        while inner.next():
            if not envelope_filter.may_route(inner, self._state.imports):
                raise _not_routed(inner)
        self._out.copy(record)

    def _fetch(self, record: Cursor) -> None:
        value = record.value()
        request = FetchRequest.read(value)
        if name := self._rename(checked_name(request.listener)):
            renamed = replace(request, listener=name)
            self._add(kinds.FETCH, value | renamed.as_dict())  # Unknown fields pass on.

    def _acks_stored(self, record: Cursor) -> None:
        acks = offer_filter.renamed_acks(AckList.read(record.value()).acks, offer_filter.own_name)
        theirs = self._state.of_other_ledgers(acks)
        self._add(kinds.ACKS_STORED, AckList(write_acks(theirs)).as_dict())

    def _add(self, kind: int, value: object) -> None:
        self._out.add(kind, b"", value)
