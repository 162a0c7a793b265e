"""A relay's way in: it checks each far host's records, mirrors its objects, and puts the rest in
this host's stream. A record that may not cross is an error, for the far relay knows the rules."""

from collections.abc import Callable
from functools import partial
from typing import Any

from odsbus._errors import DecodeError
from odsbus._protocol import contexts, kinds
from odsbus._protocol.frames import field, list_field, typed
from odsbus._protocol.kinds import BATCH_PREFIX
from odsbus._protocol.records import Batch, Cursor
from odsbus._protocol.subjects import covers
from odsbus.daemons.host.directory.offers import LISTENER
from odsbus.daemons.host.hosts.source import FarHost
from odsbus.daemons.host.objects.snapshot_server import read_pattern, unpacked
from odsbus.daemons.host.sites import formats
from odsbus.daemons.host.sites.formats import Origin
from odsbus.daemons.host.sites.relay import envelopes, offers
from odsbus.daemons.host.sites.relay.circuit_state import CircuitState, Memo, changed_key
from odsbus.daemons.host.sites.relay.mirror import Mirror
from odsbus.daemons.host.stream import ABOUT_AN_OBJECT
from odsbus.transports.certified.envelope import read_envelope
from odsbus.transports.certified.listener_records import read_name, read_number, write_acks

_AS_THEY_ARE = frozenset((kinds.LOSS, kinds.WHO, kinds.KEPT, kinds.OWED))


def _barred(record: Cursor) -> DecodeError:
    return DecodeError(f"it sent {record.subject()[:80]!r}, which may not cross")


class Importer:
    def __init__(self, across: CircuitState, age_s: Callable[[float], float]) -> None:
        self.mirrors: dict[int, Mirror] = {}  # Of the far hosts that are up.
        self._across = across
        self._local = across.local
        self._age_s = age_s
        self._out = Batch(BATCH_PREFIX)
        self._messages = Memo(across.imports.has_subject)
        self._changes = Memo(lambda subject: across.imports.has_key(changed_key(subject)))
        self._rename = partial(offers.far_name, across.site)
        self._handlers: dict[int, Callable[[Cursor], None]] = {
            kinds.ONEWAY: self._call,
            kinds.CALL: self._call,
            kinds.REPLY: self._reply,
            kinds.CERTIFIED: self._certified,
            kinds.PURGE: self._purge,
            kinds.OFFERS: self._offers,
            kinds.KEEP: self._keep,
            kinds.FETCH: self._fetch,
            kinds.ACKED: lambda record: self._acknowledge(record.value()),
            kinds.SETTLED: self._settled,
        }

    def handle_host(self, far: FarHost) -> None:
        across = self._across
        formats.note(across.hosts, far)
        self.mirrors.pop(far.host, None)
        if far.host in across.hosts and across.hosts[far.host].state == formats.UP:
            self.mirrors[far.host] = Mirror(across.local, partial(self._put_answer, far.host))

    def handle_answered(self, news: object) -> None:
        if mirror := self.mirrors.get(field(news, "host", int)):
            mirror.end = read_number(news, "end", 32)
            for session in list_field(news, "restored", int):
                mirror.note_restored(session)
            mirror.handle_answered(field(news, "wants", int))

    def drop_unwanted(self, among: list[bytes] | None) -> None:
        for mirror in self.mirrors.values():
            mirror.drop_unwanted(self._across.wanted_here, among)

    def take(self, origin: Origin, payload: bytes) -> None:
        if not payload.startswith(BATCH_PREFIX):
            raise DecodeError("a batch is of an unknown version")
        mirror, record = self.mirrors.get(origin.host), Cursor(payload, len(BATCH_PREFIX))
        if not origin.is_answer:
            self._sift(mirror, record)
        elif mirror:
            self._sift_answer(mirror, record)
        if mirror:
            mirror.end = origin.end
            limit = self._local.settings.max_objects
            if len(mirror.table) > limit:
                raise DecodeError(f"a host there has over {limit} watched objects (max_objects)")
        if count := self._out.count:
            self._put(origin._replace(route=self._across.id, records=count), self._out.take())

    def _put_answer(self, host: int, payload: bytes, count: int) -> None:
        self._put(Origin(self._across.id, host, self.mirrors[host].end, count, True), payload)

    def _put(self, origin: Origin, payload: bytes) -> None:
        self._local.stream.wrap(kinds.RELAYED, payload, origin.context(), origin.records)

    def _sift(self, mirror: Mirror | None, record: Cursor) -> None:
        out, messages, changes = self._out, self._messages, self._changes
        table = mirror.table if mirror else {}
        while record.next():
            kind = record.kind
            if kind == kinds.MESSAGE:
                if not messages[record.subject()]:
                    raise _barred(record)
                out.copy(record)
            elif kind == kinds.SET or kind == kinds.UPDATE:
                if not changes[record.subject()]:
                    raise _barred(record)
                if entry := table.get(record.key()):
                    entry.attributes.update(record.attributes())
                if record.contexts_size:
                    self._note_asker(record)
                out.copy(record)
            elif kind in ABOUT_AN_OBJECT:
                self._mirror(mirror, record)
                out.copy(record)
            elif kind == kinds.RESTORED and mirror:
                mirror.note_restored(typed(record.value(), int))
                out.copy(record)
            elif kind in _AS_THEY_ARE:
                out.copy(record)
            elif handler := self._handlers.get(kind):
                handler(record)

    def _sift_answer(self, mirror: Mirror, record: Cursor, nested: bool = False) -> None:
        while record.next():
            if record.kind == kinds.PACKED and not nested:
                self._sift_answer(mirror, Cursor(unpacked(record.value())), True)
            elif record.kind in ABOUT_AN_OBJECT:
                self._mirror(mirror, record)
                if record.claim().status >= kinds.DELETED:  # An owner here may not know yet.
                    self._out.copy(record)

    def _mirror(self, mirror: Mirror | None, record: Cursor) -> None:
        key, claim = record.key(), record.claim()
        self._across.plausible(claim.epoch)
        if not (record.subject().startswith(b"ODS.") and self._across.imports.has_key(key)):
            raise _barred(record)
        if mirror and record.kind != kinds.RIVAL and self._across.wanted_here.watches(key):
            mirror.apply(key, claim, record)

    def _purge(self, record: Cursor) -> None:
        pattern = read_pattern(record.value())
        if not any(covers(allowed, pattern) for allowed in self._across.imports.keys):
            raise DecodeError(f"it would purge {pattern.decode()}, which may not cross")
        self._out.copy(record)

    def _call(self, record: Cursor) -> None:
        if not self._messages[record.subject()]:
            raise _barred(record)
        self._note_asker(record)
        sent_at = contexts.read_seconds(record, kinds.SENT_CONTEXT)
        uptime_s = (
            self._local.clock.now
            - self._local.engine.started_at
            - (self._age_s(sent_at) if sent_at else 0)
        )
        self._out.extend(record, contexts.seconds_context(kinds.SENT_CONTEXT, uptime_s))

    def _note_asker(self, record: Cursor) -> None:
        if question := contexts.read_question(record):
            self._across.askers_there.note(question.session)

    def _reply(self, record: Cursor) -> None:
        if contexts.read_answer(record)[0] in self._across.askers_here:
            self._out.copy(record)

    def _offers(self, record: Cursor) -> None:
        news = record.value()
        passing = offers.passing_offers(news, self._across.exports, self._rename)
        for terms in passing:
            self._across.plausible(read_number(terms, "epoch"))
            if terms["kind"] == LISTENER:
                self._across.holders_there.note(terms["id"])
        is_all, withdrawn = field(news, "all", bool), list_field(news, "withdrawn", int)
        for number in withdrawn:
            self._across.holders_there.pop(number, None)
        facts = self._facts(news) if is_all else {}
        self._add(kinds.OFFERS, {"all": is_all, "offers": passing, "withdrawn": withdrawn} | facts)

    def _keep(self, record: Cursor) -> None:
        request = record.value()
        self._add(kinds.KEEP, {"id": field(request, "id", int)} | self._facts(request))

    def _facts(self, facts: object) -> dict[str, Any]:
        """The far site stores its listeners' acknowledgements. Here only the ledger needs them."""
        self._acknowledge(facts)
        passing = offers.passing_enrolments(facts, self._across.exports, self._rename)
        self._across.plausible(max((one.epoch for one in passing), default=0))
        stored = [offers.to_be_stored(self._across, one) for one in passing]
        return {"listeners": [one.fields() for one in stored if one], "acks": []}

    def _acknowledge(self, fields: object) -> None:
        if acks := offers.renamed_acks(fields, self._rename):
            self._add(kinds.ACKED, {"acks": write_acks(acks)})

    def _certified(self, record: Cursor) -> None:
        envelope = read_envelope(record)
        if self._across.is_ledger_here(envelope.ledger):
            raise DecodeError("a ledger there has the id of one here")
        inner = Cursor(envelope.records)
        while inner.next():
            if not envelopes.may_cross(inner, self._across.imports):
                raise _barred(inner)
        self._out.copy(record)

    def _fetch(self, record: Cursor) -> None:
        request = record.value()
        if name := self._rename(read_name(request, "listener")):
            self._add(kinds.FETCH, request | {"listener": name})

    def _settled(self, record: Cursor) -> None:
        acks = offers.renamed_acks(record.value(), offers.own_name)
        theirs = {key: one for key, one in acks.items() if not self._across.is_ledger_here(key[1])}
        self._add(kinds.SETTLED, {"acks": write_acks(theirs)})

    def _add(self, kind: int, value: object) -> None:
        self._out.add(kind, b"", value)
