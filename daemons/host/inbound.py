"""The bus's own records, from any host's stream: state, claims, asks and their answers."""

import zlib
from collections.abc import Callable

import cython
from cython.cimports.odsbus.daemons.host.routing import deliver as route_records

from odsbus._codec import kinds
from odsbus._codec.frames import field, list_field, typed
from odsbus._codec.kinds import Claim
from odsbus._codec.records import Cursor
from odsbus._errors import DecodeError
from odsbus._subjects import MAX_KEY_BYTES, check_pattern
from odsbus.daemons.host.answers import MAX_PACKED_BYTES, Answerer, Question
from odsbus.daemons.host.keeping import Keeping
from odsbus.daemons.host.owners import Owners
from odsbus.daemons.host.publishers import RealPublishers
from odsbus.daemons.host.registration import Registration
from odsbus.daemons.host.roster import Roster
from odsbus.daemons.host.sources import Source, Standing, spacing_s
from odsbus.daemons.host.stream import BATCH_PREFIX
from odsbus.daemons.host.unmerged import UnmergedVersions
from odsbus.transports.pgm.engine import Engine

ABOUT_AN_OBJECT = frozenset((kinds.CREATE, kinds.DELETE, kinds.STATE, kinds.STATUS, kinds.RIVAL))
_MAX_RESTORED_SESSIONS = 8192
_UP = cython.declare(object, Standing.UP)
_PREFIX = cython.declare(bytes, BATCH_PREFIX)


def read_pattern(value: object) -> bytes:
    try:
        return check_pattern(value)
    except (TypeError, ValueError) as error:
        raise DecodeError(str(error)) from None


def read_question(source: Source, fields: object) -> Question:
    """A relay asks in the name of its route, and for deleted objects too."""
    patterns = [read_pattern(pattern) for pattern in field(fields, "patterns", list)]
    number, claims = field(fields, "id", int), field(fields, "claims", bool)
    route = field(fields, "for", int)
    graves = bool(route or typed(fields, dict).get("deleted"))
    return Question(route or source.run, number, patterns, claims, graves, bool(route))


def unpacked(packed: object) -> bytes:
    inflater = zlib.decompressobj()
    try:
        records = inflater.decompress(packed, MAX_PACKED_BYTES)  # type: ignore[arg-type]
    except (zlib.error, TypeError) as error:
        raise DecodeError(f"packed records are damaged: {error}") from None
    if not inflater.eof:
        raise DecodeError("packed records are cut short, or too large")
    return records


class Inbound:
    def __init__(
        self,
        engine: Engine,
        roster: Roster,
        owners: Owners,
        publishers: RealPublishers,
        registration: Registration,
        answerer: Answerer,
        keeping: Keeping,
        unmerged: UnmergedVersions,
        exchange: Callable[[Source, Cursor], None],
        clock: Callable[[], float],
    ) -> None:
        self.answered = False  # An answer has ended since this was last reset.
        self._engine = engine
        self._roster = roster
        self._owners = owners
        self._publishers = publishers
        self._registration = registration
        self._subscriptions = registration.subscriptions
        self._watches = registration.watches
        self._watched = publishers.table
        self._answerer = answerer
        self._keeping = keeping
        self._unmerged = unmerged
        self._exchange = exchange
        self._clock = clock
        self._unpacking = False

    def deliver(self, source: Source, payload: bytes) -> None:
        if self._watches and source.standing is not _UP:
            source.missed_changes |= source.has_objects
        try:
            if not payload.startswith(_PREFIX):
                raise DecodeError("a batch is of an unknown version")
            self._route(source, payload, len(_PREFIX))
        except DecodeError:
            self._engine.counters.dropped_malformed += 1
            self._roster.handle_undecodable(source, self._clock())

    def _route(self, source: Source, records: bytes, start: cython.Py_ssize_t) -> None:
        route = source.route
        subscriptions = self._subscriptions if route is None else route.subscriptions
        route_records(source, records, start, subscriptions, self._watched, self._handle)

    def _handle(self, source: Source, record: Cursor) -> None:
        kind = record.kind
        if kind in ABOUT_AN_OBJECT:
            self._handle_object(source, record)
        elif kind == kinds.REMEMBERED:
            if source.trusted and source.is_near:
                self._keeping.handle_record(record)
        elif kind == kinds.UNMERGED:
            if source.is_near:
                self._handle_unmerged(record)
        elif kind == kinds.HOSTS:
            self._roster.expected.handle_list(source, record.value(), self._clock())
        elif not kinds.STATE <= kind < kinds.OFFERS:
            self._exchange(source, record)
        elif kind == kinds.PACKED:
            source.has_objects |= source.facts.any_domain  # Else it has said whether it has any.
            # An answer has nothing new for a host that has asked for nothing.
            # But from another site, it may be the first news of a rival for what this one owns.
            is_news = source.pending or (source.route and self._owners.table)
            if is_news and not self._unpacking:
                self._unpack(source, record.value())
        elif kind == kinds.ASK:
            self._handle_ask(source, record.value())
        elif kind == kinds.LOSS:
            self._registration.report_loss(source.route, str(record.value()))
        elif source.standing is not Standing.UP:
            return
        elif kind in (kinds.BEGIN, kinds.END):
            self._handle_marker(source, kind, record.value())
        elif kind == kinds.RESTORED and len(source.restored) < _MAX_RESTORED_SESSIONS:
            session = typed(record.value(), int)
            self._publishers.handle_restored(source, session)
        elif kind == kinds.PURGE and source.trusted:
            pattern = read_pattern(record.value())
            self._owners.purge(pattern)
            self._publishers.purge(pattern)

    def _read_object(self, record: Cursor) -> tuple[bytes, Claim]:
        key, claim = record.key(), record.claim()
        if len(key) > MAX_KEY_BYTES:
            raise DecodeError("a tag is too long")
        record.tag()  # A watch that cannot read a tag opens anew, and would be sent it again.
        if claim.epoch > self._engine.clock:
            self._engine.clock = claim.epoch
        return key, claim

    def _handle_unmerged(self, record: Cursor) -> None:
        key, claim = self._read_object(record)
        if not claim.history or self._owners.answer_unmerged(key, claim):
            return
        watches = [one for one in self._publishers.watches.match(key) if one.role]
        self._unmerged.handle_record(key, claim, record, is_wanted=bool(watches))
        for watch in watches:
            if watch.role.may_merge:
                watch.show_unmerged(key, record)

    def _handle_object(self, source: Source, record: Cursor) -> None:
        kind = record.kind
        key, claim = self._read_object(record)
        if claim.history and source.route:  # A standby group stays within its site.
            claim = claim._replace(history=b"")
        if self._unmerged.by_key:
            self._unmerged.handle_claim(key, claim)
        if kind == kinds.RIVAL:
            if source.trusted:
                self._owners.contest(key, claim, is_hearsay=True)
            return
        if claim.host == source.host:  # Else it passes on a deletion for a host that is gone.
            source.has_objects, domain = True, key.partition(b".")[0].decode(errors="replace")
            if domain not in source.facts.domains:
                self._roster.expected.note_domains(source, [domain])
        is_deletion = claim.status >= kinds.DELETED
        if not (source.trusted or is_deletion):
            # Old news, which could show a lost object as live. The answer to come replaces it.
            source.missed_changes |= source.standing is not Standing.UP
            return
        if source is not self._roster.own:
            self._owners.contest(key, claim, is_hearsay=False)
        if is_deletion:
            self._publishers.handle_delete(key, claim)
        elif kind == kinds.STATUS:
            self._publishers.handle_status(source, key, claim)
        elif kind != kinds.DELETE:
            self._publishers.handle_state(source, key, claim, record)

    def _unpack(self, source: Source, packed: object) -> None:
        records = unpacked(packed)
        self._unpacking = True  # Packed records hold no packed records.
        try:
            self._route(source, records, 0)
        finally:
            self._unpacking = False

    def _handle_ask(self, source: Source, fields: object) -> None:
        if field(fields, "of", int) not in (0, self._roster.own.run):
            return
        question = read_question(source, fields)
        if question.is_relayed or source is not self._roster.own:
            if question.claims:  # It has missed some of this host's stream.
                self._roster.expected.send_list_soon()
            self._answerer.ask(question, spacing_s(len(self._roster.sources)), self._clock())

    def _handle_marker(self, source: Source, kind: int, fields: object) -> None:
        pairs, own = list_field(fields, "asks", int), self._roster.own.run
        for run, number in zip(pairs[::2], pairs[1::2], strict=False):
            if run != own or number not in source.pending:
                continue
            if kind == kinds.BEGIN:
                source.begun = max(source.begun, number)
                source.pending[number].begun.add(source.host)
            elif source.host in source.pending[number].begun:
                source.restored.update(list_field(fields, "restored", int))
                self._publishers.handle_answered(source, source.pending.pop(number))
                self.answered = True
