"""The listeners' registrations that every host stores, and the barrier that waits for all hosts.

Each live host replies to a barrier once it has read this host's stream that far, and has stored the
registrations and acknowledgements that came with it. Its reply also follows its own earlier offers,
so those are then known here.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from msgspec import UNSET
from msgspec.structs import replace

from odsbus._protocol import kinds
from odsbus._protocol.messages import directory
from odsbus._protocol.messages.directory import ListenerFacts, ListenerRecord
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.ledger_queue import LedgerQueue
from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem
from odsbus.transports.certified import listener_wire_form, storing
from odsbus.transports.certified.ledger import Failure
from odsbus.transports.certified.listener_wire_form import MAX_LISTENERS, Acks
from odsbus.transports.certified.ranges import merged, without

_MAX_ACK_RANGES = 20_000
_MAX_FAR_LISTENERS = MAX_LISTENERS // 2  # Other sites must not use up this one's names.

Done = Callable[[str | None], None]  # Gets why this host could not store the facts, if so.


@dataclass(slots=True)
class _Barrier:
    """What one barrier carries, who waits for it, and which hosts have yet to reply."""

    records: list[ListenerRecord] = field(default_factory=list)
    acks: Acks = field(default_factory=dict)
    waiting: list[Done] = field(default_factory=list)
    number: int = 0
    # With the incarnation that must reply.
    awaited: dict[SourceHost, int] = field(default_factory=dict)
    problem: str | None = None
    repeat_at: float = 0.0
    give_up_at: float = 0.0


class ListenerRegistry(Subsystem):
    """Merges registrations from all hosts into the ledger, and runs one barrier at a time."""

    def __init__(self, shared: SharedServices, ledger_queue: LedgerQueue) -> None:
        super().__init__(shared)
        summary = ledger_queue.at_start
        self.records = {one.name: one for one in summary.listener_records}
        # Acknowledgements whose ledger was out of reach, until it says that it has them.
        self.acks = summary.acks
        self.has_own_acks = any(ledger == ledger_queue.ledger_id for _, ledger in self.acks)
        self._ledger_queue = ledger_queue
        self._next = _Barrier()
        self._running: _Barrier | None = None
        self._count = 0
        self._stored = dict(self.records)
        self._engine.see_epoch(max((one.epoch for one in summary.listener_records), default=0))

    @property
    def is_empty(self) -> bool:
        return not (self.records or self.acks)

    def has_room_for(self, name: str) -> bool:
        if name in self.records or len(self.records) < MAX_LISTENERS:
            return True
        return not all(one.patterns for one in self.records.values())

    def is_stored(self, name: str) -> bool:
        """Whether this host's disk has the name's registration, if only from an earlier time."""
        now, stored = self.records.get(name), self._stored.get(name)
        return bool(now and stored and replace(stored, epoch=now.epoch, host=now.host) == now)

    def stored(self) -> ListenerFacts:
        return list(self.records.values()), listener_wire_form.write_acks(self.acks)

    def barrier(self, done: Done, acks: Acks | None = None) -> None:
        self._next.waiting.append(done)
        for key, ranges in (acks or {}).items():
            self._next.acks[key] = merged(self._next.acks.get(key, []) + ranges)
        self._clock.wake()

    def register(
        self, name: str, patterns: list[str], takes_calls: bool, done: Done, bounded: bool = False
    ) -> None:
        """Register a listener on every host. Without patterns, retire it."""
        host, epoch = self._roster.own.host, self._engine.next_epoch()
        record = ListenerRecord(name, patterns, takes_calls, epoch, host, bounded or UNSET)
        self._next.records.append(record)
        self.barrier(done)

    def merge(self, facts: ListenerFacts, is_second_hand: bool, done: Done | None = None) -> None:
        listeners, acked = facts
        records = [listener_wire_form.checked_listener(one) for one in listeners]
        acks, forgotten, news = listener_wire_form.read_acks(acked), list[str](), []
        for one in records:
            self._engine.see_epoch(one.epoch)
            known = self.records.get(one.name)
            if one.supersedes(known) and self._make_room(one, forgotten):
                self.records[one.name] = one
                # An old retirement must not undo a `certify` that this host has had since.
                drops = not one.patterns and (not is_second_hand or bool(known and known.patterns))
                news.append((one, drops))
        changed, fitted = self._merge_acks(acks, [one.name for one, drops in news if drops])
        problem = None if fitted else "too many acknowledgements wait for hosts that are down"

        def stored(result: object) -> None:
            if news and not isinstance(result, Failure):
                self._stored.update((one.name, one) for one, _ in news if one.name in self.records)
            for name in forgotten:
                self._stored.pop(name, None)
            if isinstance(result, dict):
                self._report_dropped(result)
            if done:
                done(result.text if isinstance(result, Failure) else problem)

        if news or changed or (done and (records or acks)):
            task = partial(storing.learn, news=news, forgotten=forgotten, acks=changed)
            self._ledger_queue.submit(task, stored)
        else:
            stored(None)

    def _report_dropped(self, backlogs: dict[str, int]) -> None:
        for name, count in backlogs.items():
            # That host's log names the user.
            record = self.records.get(name)
            source = self._roster.sources.get(record.host) if record else None
            origin = (source and source.name) or "another host"
            text = f"the listener {name} was retired on {origin}, and messages that it was owed"
            fields = {"listener": name, "count": count, "origin": origin}
            self._advisories.tell("ledger.retired", f"{text} are dropped: {count}", **fields)

    def handle_acks_stored(self, acks: Acks) -> None:
        left = {key: without(self.acks[key], acks[key]) for key in acks if key in self.acks}
        if left:
            self._replace_acks(left)
            task = partial(storing.learn, news=[], forgotten=[], acks=left)
            self._ledger_queue.submit(task)

    def handle_barrier_request(self, source: SourceHost, request: directory.BarrierRequest) -> None:
        number, incarnation = request.id, source.incarnation

        def reply(problem: str | None) -> None:
            if source is not self._roster.own:
                message = directory.BarrierReply(incarnation, number)
                self._stream.add_message(kinds.BARRIER_REPLY, message)
            elif self._running and self._running.number == number:
                self._running.problem = problem
                self._note_reply(source)

        self.merge(request.stored(), is_second_hand=False, done=reply)

    def handle_barrier_reply(self, source: SourceHost, reply: directory.BarrierReply) -> None:
        is_ours = reply.incarnation == self._roster.own.incarnation
        if is_ours and self._running and self._running.number == reply.id:
            self._note_reply(source)

    def finish_barrier(self) -> None:
        pending = self._running
        if pending is None:
            return
        is_overdue = self._clock.now >= pending.give_up_at
        for source, incarnation in list(pending.awaited.items()):
            is_gone = not source.is_up or source.incarnation != incarnation
            # This host's own disk is waited for, however long it takes.
            if source is not self._roster.own and (is_gone or is_overdue):
                del pending.awaited[source]
        if not pending.awaited:
            self._running = None
            for done in pending.waiting:
                done(pending.problem)

    def send_barrier(self) -> None:
        """Call after the offers that the barrier is to cover are in the stream."""
        if self._running is None and self._next.waiting:
            self._running, self._next = self._next, _Barrier()
            self._running.number = self._count = self._count + 1
            self._running.give_up_at = self._clock.now + self._lease_s
            sources = self._roster.sources.values()
            self._running.awaited = {one: one.incarnation for one in sources if one.is_up}
        if pending := self._running:
            if self._clock.now >= pending.repeat_at:
                pending.repeat_at = self._clock.now + self._lease_s / 3
                acks = listener_wire_form.write_acks(pending.acks)
                request = directory.BarrierRequest(pending.number, pending.records, acks)
                self._stream.add_message(kinds.BARRIER_REQUEST, request)
            self._clock.wake(pending.repeat_at)

    def _note_reply(self, source: SourceHost) -> None:
        assert self._running
        self._running.awaited.pop(source, None)
        self._clock.wake()

    def _make_room(self, record: ListenerRecord, forgotten: list[str]) -> bool:
        known = self.records.get(record.name)
        if "@" not in record.name or not record.patterns or (known and known.patterns):
            return self._make_any_room(record, forgotten)
        far = sum("@" in one.name and bool(one.patterns) for one in self.records.values())
        if far < _MAX_FAR_LISTENERS and self._make_any_room(record, forgotten):
            self._advisories.clear("far listeners")
            return True
        text = "nothing is kept for new listeners of other sites, which are too many: retire some"
        self._advisories.begin("far listeners", "site.listeners", text)
        return False

    def _make_any_room(self, record: ListenerRecord, forgotten: list[str]) -> bool:
        if record.name in self.records or len(self.records) < MAX_LISTENERS:
            return True
        retired = [one for one in self.records.values() if not one.patterns]
        oldest = min(retired, key=lambda one: one.epoch, default=None)
        if oldest is None or not record.patterns:
            return False
        forgotten.append(self.records.pop(oldest.name).name)
        return True

    def _merge_acks(self, acks: Acks, retired: list[str]) -> tuple[Acks, bool]:
        changed: Acks = {key: [] for key in self.acks if key[0] in retired}
        room, fitted = _MAX_ACK_RANGES - sum(map(len, self.acks.values())), True
        for key, ranges in acks.items():
            record, known = self.records.get(key[0]), self.acks.get(key, [])
            both = merged(known + ranges)
            if len(both) - len(known) > room:
                fitted = False
            elif both != known and not (record and not record.patterns):
                changed[key], room = both, room - len(both) + len(known)
            if key[1] == self._ledger_queue.ledger_id:
                self.has_own_acks = True
                self._clock.wake()
        self._replace_acks(changed)
        return changed, fitted

    def _replace_acks(self, acks: Acks) -> None:
        for key, ranges in acks.items():
            self.acks[key] = ranges
            if not ranges:
                del self.acks[key]
