"""Certified delivery on the publisher's host: from a client into the ledger, and out again."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from odsbus._protocol import kinds, record_contexts
from odsbus._protocol.messages.certified import AckList, FetchRequest, LastOwed
from odsbus._protocol.records import Cursor
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.directory.listener_registry import ListenerRegistry
from odsbus.daemons.host.directory.offers import LISTENER, Directory, Offer
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.ledger_queue import LedgerQueue
from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem
from odsbus.daemons.host.subsystem_callbacks import Action, Callbacks
from odsbus.transports.certified import sending, storing, upkeep
from odsbus.transports.certified.envelope import Envelope
from odsbus.transports.certified.ledger import Failure, Task
from odsbus.transports.certified.listener_wire_form import Acks, read_acks, write_acks
from odsbus.transports.certified.ranges import merged, paired

_MAX_QUEUED_BYTES = 64 * 1024 * 1024
_COMMIT_OVERHEAD_BYTES = 1024
_ACK_DELAY_S = 0.02  # While messages are being stored, acknowledgements share their commits.
_TIDY_S = 1.0
_SOONEST_TIDY_S = 0.02
_WIRE_RETRY_S = 0.005
_REPLY_CODES = {"ids_full": "full"}
_RECOVERIES = {
    "ledger.ids": "remembered ids are well within their budget again",
    "ledger.retention": "retained messages are well within their limits again",
}


def holder_of(directory: Directory, name: str) -> Offer | None:
    """The offer that gets a listener's name: an active one first, and then the earliest."""
    offers = directory.named(LISTENER, name)
    return min(offers, key=lambda one: (not one.active, one.epoch, one.source.host), default=None)


def send_result(connection: Connection, number: int, result: object) -> None:
    if isinstance(result, Failure):
        connection.reply_error(number, result.text, _REPLY_CODES.get(result.cause, result.cause))
    else:
        connection.reply(number, result)


@dataclass(eq=False)
class CertifiedPublisher(Subsystem):
    """Commits messages to the ledger and multicasts them. It also serves listeners' fetches, stores
    their acknowledgements, and schedules the ledger's upkeep."""

    _queue: LedgerQueue
    _directory: Directory
    _registry: ListenerRegistry

    def __post_init__(self, shared: SharedServices) -> None:
        super().__post_init__(shared)
        self.released = Callbacks[[]]()  # Messages may have left the ledger.
        self._held: deque[Action] = deque()
        self._limits = self._settings.ledger_limits
        self._is_retaining = False
        self._queued_bytes = 0
        self._holders: dict[str, int] = {}
        self._changed_names: dict[str, None] = {}
        self._fetches: dict[int, Task] = {}  # By holder.
        self._acks: Acks = {}
        self._acks_at = self._stored_at = -float("inf")
        self._fetch_at = self._tidy_at = 0.0
        if self._queue.at_start.lost_commits:
            text = f"the ledger on {self._roster.own.name} lost its last commits to damage"
            self._report_damage(f"{text}: certified messages may be missing or come again")
            text = f"{text}: messages may be missing"
            self._queue.submit(partial(storing.report_lost_commits, text=text))

    @property
    def is_idle(self) -> bool:
        return not (self._held or self._acks) and self._queue.is_idle

    def submit_when_complete(self, task: Task, done: Callable[[Any], None]) -> None:
        """Submit once the directory is complete, so that the ledger knows of listeners that
        registered while this host was away."""
        self._when_complete(partial(self._queue.submit, task, done))

    def admit(self, connection: Connection, record: Cursor) -> None:
        number, oldest_open = record_contexts.read_ticket(record)
        size = record.data_size + _COMMIT_OVERHEAD_BYTES
        if self._queued_bytes + size > _MAX_QUEUED_BYTES:
            refusal = "64 MB already wait for the ledger's disk"
            self._refusals.report_limit(connection, refusal)
            connection.reply_error(number, refusal, "full")
            return
        self._queued_bytes += size
        self._stored_at = self._clock.now
        if self._acks and self._clock.now >= self._acks_at - _ACK_DELAY_S / 2:
            self._submit_acks()
        session, name = connection.session, connection.name
        request = storing.Commit(session, number, oldest_open, name, record.wrapped())
        done = partial(self._handle_committed, connection, number, size)
        self._when_complete(partial(self._submit_commit, request, done))

    def handle_fetch(self, source: SourceHost, request: FetchRequest) -> None:
        if request.ledger != self._queue.ledger_id:
            return
        name, holder, after = request.listener, request.holder, request.after
        self._follow_holders()
        if self._holders.get(name) == holder:
            acked = {(name, request.ledger): paired(request.acked)}
            self._submit_acks()
            fetch = partial(sending.fetch, name=name, holder=holder, after=after, acked=acked)
            self._fetches[holder] = fetch
            self._clock.wake()

    def handle_acked(self, source: SourceHost, acked: AckList) -> None:
        self._acknowledge(read_acks(acked.acks))

    def handle_listener_changed(self, name: str) -> None:
        self._changed_names[name] = None

    def _follow_holders(self) -> None:
        changes = {}
        for name in self._changed_names:
            offer = holder_of(self._directory, name)
            holder = offer.id if offer and offer.active else None
            if holder != self._holders.get(name):
                changes[name] = holder
        self._changed_names.clear()
        if changes:
            sending.apply_changes(self._holders, changes)
            self._queue.submit(partial(sending.set_holders, changes=changes), self._send_last_owed)

    def step(self) -> None:
        self._follow_holders()
        while self._held and self._directory.is_complete():
            self._held.popleft()()
        if self._registry.has_own_acks:
            self._registry.has_own_acks = False
            self._acknowledge(self._registry.acks)
        if self._acks and self._clock.now < self._acks_at:
            self._clock.wake(self._acks_at)
        else:
            self._submit_acks()
        if self._fetches and self._clock.now < self._fetch_at:
            self._clock.wake(self._fetch_at)
        elif self._fetches and self._engine.sender.backed_up:
            self._clock.wake(self._clock.now + _WIRE_RETRY_S)
        elif self._fetches:
            self._fetch_at = float("inf")
            self._queue.submit(self._fetches.pop(next(iter(self._fetches))), self._handle_fetched)
        if self._queue.in_use and self._clock.now >= self._tidy_at:
            self._tidy_at = float("inf")
            # Asking the directory makes it query every host, which most ledgers never need.
            knows_all = self._is_retaining and self._knows_all_listeners()
            task = partial(upkeep.tidy, limits=self._limits, knows_all_listeners=knows_all)
            self._queue.submit(task, self._handle_tidied)
        if self._queue.in_use:
            self._clock.wake(self._tidy_at)

    def _when_complete(self, submit: Action) -> None:
        if self._held or not self._directory.is_complete():
            self._held.append(submit)
        else:
            submit()

    def _knows_all_listeners(self) -> bool:
        """Whether every host is heard, and has sent its listeners since it was last out of reach.

        Those listeners are then with the ledger, ahead of any task that is submitted now.
        """
        if not (self._directory.is_complete() and self._roster.hears_all_hosts):
            return False
        # The directory is also complete when it has given up on a host, and a daemon that has just
        # woken has yet to notice which leases ran out. So each host is checked as well.
        return all(
            self._directory.has_offers_of(source)
            and self._roster.is_heard(source.route.relay if source.route else source)
            for source in self._roster.sources.values()
            if source.is_up and source is not self._roster.own
        )

    def _submit_commit(self, request: storing.Commit, done: Callable[[Any], None]) -> None:
        self._follow_holders()  # A bounded listener that has just connected counts.
        retains = not self._knows_all_listeners()
        self._is_retaining |= retains
        task = partial(storing.commit, request=request, limits=self._limits, retains=retains)
        self._queue.submit(task, done)

    def _handle_committed(
        self, connection: Connection, number: int, size: int, result: list[Envelope] | Failure
    ) -> None:
        self._queued_bytes -= size
        if isinstance(result, Failure):
            if result.cause in ("full", "ids_full"):
                self._refusals.report_limit(connection, result.text)
            send_result(connection, number, result)
            return
        for envelope in result:
            self._send(envelope)
            self._queue.handle_stored()
        connection.reply(number)

    def _handle_fetched(self, result: Envelope | Failure | None) -> None:
        self._fetch_at = self._clock.now
        if isinstance(result, Envelope):
            self._fetch_at += len(result.records) / self._settings.catch_up_bytes_per_s
            self._send(result)
            if stalled := result.feeds[0].stalled:
                self._report_damage(f"{stalled}, and delivery waits: run `odsbus ledger verify`")
        self._clock.wake(self._fetch_at)

    def _handle_tidied(self, result: upkeep.Tidied | Failure) -> None:
        again_in_s = _TIDY_S
        if not isinstance(result, Failure):
            again_in_s = max(_SOONEST_TIDY_S, min(_TIDY_S, result.again_in_s))
            self._send_last_owed(result.last_owed)
            self._is_retaining = result.is_retaining
            for (publisher, listener), count in result.expired.items():
                self._report_undelivered(publisher, listener, count)
            for listener in result.shed:
                text = f"the ledger drops the oldest messages for the bounded listener {listener}"
                cure = "start it, or run `odsbus ledger retire`"
                self._advisories.tell("ledger.dropped", f"{text}: {cure}", listener=listener)
            for topic, warning in result.warnings.items():
                if warning:
                    self._advisories.begin(topic, topic, warning)
                else:
                    self._advisories.end(topic, "ledger.recovered", _RECOVERIES[topic])
            self.released.emit()
        self._tidy_at = self._clock.now + again_in_s
        self._clock.wake(self._tidy_at)

    def _report_undelivered(self, publisher: str, listener: str | None, count: int) -> None:
        tell = partial(self._advisories.tell, publisher=publisher, count=count)
        if listener is None:
            text = f"certified messages of {publisher} were dropped, as no listener appeared"
            tell("ledger.no_listener", f"{text}: {count}")
        else:
            text = f"certified messages of {publisher} expired before {listener} had them"
            tell("ledger.expired", f"{text}: {count}", listener=listener)

    def _follow_id(self, ledger_id: int) -> None:
        if ledger_id != self._queue.ledger_id:
            self._queue.ledger_id = ledger_id
            self._report_damage(
                "a listener has had later messages than the ledger knows of, as after restoring a "
                "backup with the clock set back: certified messages may be missing or come again"
            )

    def _acknowledge(self, acks: Acks) -> None:
        now = self._clock.now
        for key, ranges in acks.items():
            if key[1] == self._queue.ledger_id:
                if not self._acks:
                    is_storing = now < self._stored_at + _ACK_DELAY_S
                    self._acks_at = now + _ACK_DELAY_S if is_storing else now
                    self._clock.wake(self._acks_at)
                self._acks[key] = merged(self._acks.get(key, []) + ranges)

    def _submit_acks(self) -> None:
        own, self._acks = self._acks, {}

        def stored(result: int | Failure) -> None:
            if not isinstance(result, Failure):
                self._follow_id(result)
                self._stream.add_message(kinds.ACKS_STORED, AckList(write_acks(own)))
                self.released.emit()

        if own:
            self._queue.submit(partial(storing.acknowledge, acks=own), stored)

    def _send_last_owed(self, last_owed: dict[int, int] | Failure) -> None:
        """Repeated while anything is owed, so that a lost message cannot stall a listener."""
        if last_owed and not isinstance(last_owed, Failure):
            owed = LastOwed(self._queue.ledger_id, list(last_owed), list(last_owed.values()))
            self._stream.add_message(kinds.LAST_OWED, owed)

    def _send(self, envelope: Envelope) -> None:
        self._follow_id(envelope.ledger)
        self._stream.cut()
        self._stream.batch.wrap(kinds.CERTIFIED, envelope.records, envelope.context())
        self._stream.cut()

    def _report_damage(self, text: str) -> None:
        self._advisories.begin("ledger.damaged", "ledger.damaged", text)
