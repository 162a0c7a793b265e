"""Delivers the records of every host's stream, this host's own included."""

from collections.abc import Callable

import cython
from cython.cimports.odsbus._protocol.records import Cursor, cursor_on
from cython.cimports.odsbus.daemons.host.clients.channel import ClientChannel
from cython.cimports.odsbus.daemons.host.clients.subscriptions import Subscriptions
from cython.cimports.odsbus.daemons.host.objects.real_publisher import RealPublisher

from odsbus._errors import DecodeError
from odsbus._protocol import kinds
from odsbus._protocol.kinds import BATCH_PREFIX, Claim
from odsbus._protocol.losses import read_subjects
from odsbus._protocol.messages.base import Int, checked
from odsbus._protocol.messages.name_checks import checked_pattern
from odsbus._protocol.subjects import MAX_KEY_BYTES
from odsbus.daemons.host.hosts.source_host import HostState, SourceHost
from odsbus.daemons.host.objects.conflicts import Conflicts
from odsbus.daemons.host.objects.incoming_runs import IncomingRuns
from odsbus.daemons.host.objects.last_known_state import LastKnownState
from odsbus.daemons.host.objects.owners import Owners
from odsbus.daemons.host.objects.real_publishers import RealPublishers
from odsbus.daemons.host.objects.registration import Registration
from odsbus.daemons.host.objects.snapshot_server import SNAPSHOT_START, unpacked
from odsbus.daemons.host.objects.unmerged_versions import UnmergedVersions
from odsbus.daemons.host.stream import ABOUT_AN_OBJECT
from odsbus.daemons.host.subsystem_base import SharedServices

_MAX_RESTORED_SESSIONS = 8192
_MESSAGE = cython.declare(cython.int, kinds.MESSAGE)
_UPDATE = cython.declare(cython.int, kinds.UPDATE)
_DELETE = cython.declare(cython.int, kinds.DELETE)
_ATOMIC_BEGIN = cython.declare(cython.int, kinds.ATOMIC_BEGIN)
_UP = cython.declare(object, HostState.UP)
_PREFIX = cython.declare(bytes, BATCH_PREFIX)


class NetworkForwarder:
    """Copies messages to subscriptions and changes to RealPublishers, and hands every other record
    to its subsystem."""

    def __init__(
        self,
        shared: SharedServices,
        owners: Owners,
        conflicts: Conflicts,
        publishers: RealPublishers,
        registration: Registration,
        last_known: LastKnownState,
        unmerged: UnmergedVersions,
        runs: IncomingRuns,
    ) -> None:
        # By kind, for the records that other subsystems take in.
        self.handlers: dict[int, Callable[[SourceHost, Cursor], None]] = {}
        self._clock, self._engine, self._roster = shared.clock, shared.engine, shared.roster
        self._own = shared.roster.own
        self._owners = owners
        self._conflicts = conflicts
        self._publishers = publishers
        self._registration = registration
        self._subscriptions = registration.subscriptions
        self._watches = registration.watches
        self._watched = publishers.table
        self._last_known = last_known
        self._unmerged = unmerged
        self._unpacking = False
        self._runs = runs
        self._is_in_run = False

    def deliver(self, source: SourceHost, payload: bytes) -> None:
        if self._watches and source.state is not _UP:
            source.missed_changes |= source.has_objects
        try:
            if not payload.startswith(_PREFIX):
                raise DecodeError("a batch is of an unknown version")
            self._route(source, payload, len(_PREFIX))
        except DecodeError:
            self._engine.counters.dropped_malformed += 1
            self._roster.handle_undecodable(source, self._clock.now)
        if self._is_in_run:
            self._is_in_run = False
            if not self._runs.handle_payload_end():
                self._roster.handle_undecodable(source, self._clock.now)

    def deliver_own(self, payload: bytes) -> None:
        self.deliver(self._own, payload)

    def _route(self, source: SourceHost, records: bytes, start: cython.Py_ssize_t) -> None:
        route = source.route
        subscriptions: Subscriptions = self._subscriptions if route is None else route.subscriptions
        watched: dict[bytes, RealPublisher] = self._watched
        subscribed: cython.bint = len(subscriptions.channels) > 0
        on_objects: cython.bint = subscriptions.on_objects > 0
        has_messages: cython.bint = False
        record: Cursor = cursor_on(records, start)
        ahead: Cursor | None = None
        while record.next():
            kind: cython.int = record.kind
            if subscribed if kind == _MESSAGE else on_objects and 0 < kind <= _DELETE:
                for channel in subscriptions.find(record.subject()):
                    if isinstance(channel, ClientChannel):  # As a typed call, this one is quicker.
                        cython.cast(ClientChannel, channel).copy(record)
                    else:
                        channel.copy(record)
            if kind == _MESSAGE:
                has_messages = True
            elif kind == _ATOMIC_BEGIN:
                ahead, self._is_in_run = ahead or cursor_on(records, start), True
                self._runs.begin(source, ahead, not start or records.startswith(SNAPSHOT_START))
            elif not _MESSAGE < kind <= _UPDATE:
                self._handle(source, record)
            elif watched:
                entry: RealPublisher | None = watched.get(record.key())
                # The token is replaced whenever changes from that host may have been missed.
                if entry is not None and entry.following is source.token:
                    entry.handle_change(record)
        if has_messages:
            source.has_published = True

    def _handle(self, source: SourceHost, record: Cursor) -> None:
        kind = record.kind
        if kind in ABOUT_AN_OBJECT:
            self._handle_object(source, record)
        elif kind == kinds.ATOMIC_END:
            self._is_in_run = self._runs.handle_end()
        elif kind == kinds.LAST_KNOWN:
            if source.trusted and source.is_near and not self._is_in_run:
                self._last_known.handle_record(record)
        elif kind == kinds.UNMERGED:
            if source.is_near:
                self._handle_unmerged(record)
        elif kind == kinds.HOSTS:
            self._roster.expected.handle_list(source, record.value(), self._clock.now)
        elif handler := self.handlers.get(kind):
            handler(source, record)
        elif kind == kinds.PACKED:
            # For a host that does not list its domains, a snapshot shows that it has objects.
            source.has_objects |= source.facts.any_domain
            # Skip a snapshot that this host has not requested, unless it is from another site: it
            # may then be the first sign of a second owner of an object here.
            is_news = source.pending or (source.route and self._owners.table)
            if is_news and not self._unpacking:
                self._unpack(source, record.value())
        elif kind == kinds.LOSS:
            subscriptions = source.route.subscriptions if source.route else self._subscriptions
            for table in subscriptions, self._registration.servants:
                table.report_gap(str(record.value()), read_subjects(record))
        elif source.state is not HostState.UP:
            return
        elif kind == kinds.RESTORED and len(source.restored) < _MAX_RESTORED_SESSIONS:
            session = checked(record.value(), Int)
            self._publishers.handle_restored(source, session)
        elif kind == kinds.PURGE and source.trusted:
            pattern = checked_pattern(record.value())
            if source is not self._own:  # A local client's purge was applied when it was read.
                self._owners.purge(pattern)
            self._publishers.purge(pattern)
            for channel in self._registration.servants.channels:
                if channel.spec["kind"] == "observe":
                    channel.copy(record)

    def _read_object(self, record: Cursor) -> tuple[bytes, Claim]:
        key, claim = record.key(), record.claim()
        if len(key) > MAX_KEY_BYTES:
            raise DecodeError("a tag is too long")
        record.tag()  # A watch that cannot read a tag opens anew, and would be sent it again.
        if claim.epoch > self._engine.epoch:
            self._engine.epoch = claim.epoch
        return key, claim

    def _handle_unmerged(self, record: Cursor) -> None:
        key, claim = self._read_object(record)
        if not claim.history or self._conflicts.handle_unmerged(key, claim):
            return
        watches = [one for one in self._publishers.watches.match(key) if one.role]
        self._unmerged.handle_record(key, claim, record, is_wanted=bool(watches))
        for watch in watches:
            if self._is_in_run:  # Batches are merged by a takeover, which has all their parts.
                watch.has_versions_to_merge = True
                self._clock.wake()
            elif watch.role.may_merge:
                watch.show_unmerged(key, record)

    def _handle_object(self, source: SourceHost, record: Cursor) -> None:
        kind = record.kind
        key, claim = self._read_object(record)
        if claim.history and source.route:  # A standby group stays within its site.
            claim = claim._replace(history=b"")
        if self._unmerged.by_key:
            self._unmerged.handle_claim(key, claim)
        if kind == kinds.HIGHER_CLAIM:
            if source.trusted:
                self._conflicts.contest(key, claim, is_second_hand=True)
            return
        # A host also repeats the deletions of hosts that are gone. Those do not make it an owner.
        if claim.host == source.host:
            source.has_objects, domain = True, key.partition(b".")[0].decode(errors="replace")
            if domain not in source.facts.domains:
                self._roster.expected.note_domains(source, [domain])
        is_deletion = claim.status >= kinds.DELETED
        # A batch's deletion waits with the rest of it.
        if not (source.trusted or (is_deletion and not self._is_in_run)):
            # The record may be out of date, and show a lost object as live. The requested snapshot
            # replaces it.
            source.missed_changes |= source.state is not HostState.UP
            return
        if source is not self._roster.own:
            self._conflicts.contest(key, claim, is_second_hand=False, is_new=kind == kinds.CREATE)
        if self._is_in_run and self._runs.skips(key):
            self._publishers.handle_skipped(source, key, claim)
        elif is_deletion:
            self._publishers.handle_delete(key, claim)
        elif kind == kinds.STATUS:
            self._publishers.handle_status(source, key, claim)
        elif kind != kinds.DELETE:
            self._publishers.handle_state(source, key, claim, record)

    def _unpack(self, source: SourceHost, packed: object) -> None:
        records = unpacked(packed)
        self._unpacking = True  # Packed records hold no packed records.
        try:
            self._route(source, records, 0)
        finally:
            self._unpacking = False
