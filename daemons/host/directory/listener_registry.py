"""What every host stores about listeners, and the roll call that makes sure of it.

A roll call is answered by each live host once it has read this host's stream that far, and has
stored the facts that came with it. By then, too, all that it had offered before is known here.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from odsbus._protocol import kinds
from odsbus._protocol.messages.certified import AckedRanges
from odsbus._protocol.messages.directory import BarrierReply, BarrierRequest, ListenerRecord
from odsbus.daemons.host.advisories import Advisories
from odsbus.daemons.host.clock import Clock
from odsbus.daemons.host.hosts.roster import Roster
from odsbus.daemons.host.hosts.source import HostState, Source
from odsbus.daemons.host.ledger_queue import LedgerQueue, LedgerSummary
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.stream import Stream
from odsbus.transports.certified import storing
from odsbus.transports.certified.ledger import Failure
from odsbus.transports.certified.listener_records import (
    MAX_LISTENERS,
    Acks,
    checked_listener,
    read_acks,
    write_acks,
)
from odsbus.transports.certified.ranges import merged, without
from odsbus.transports.pgm.engine import Engine

_MAX_ACK_RANGES = 20_000
_MAX_FAR_LISTENERS = MAX_LISTENERS // 2  # Other sites must not use up this one's names.

Done = Callable[[str | None], None]  # Gets why this host could not store the facts, if so.


@dataclass(slots=True)
class _RollCall:
    enrolments: list[ListenerRecord] = field(default_factory=list)
    acks: Acks = field(default_factory=dict)
    waiting: list[Done] = field(default_factory=list)
    number: int = 0
    absent: dict[Source, int] = field(default_factory=dict)  # With the run that was asked.
    problem: str | None = None
    repeat_at: float = 0.0
    give_up_at: float = 0.0


class ListenerRegistry:
    def __init__(
        self,
        clock: Clock,
        settings: Settings,
        engine: Engine,
        stream: Stream,
        roster: Roster,
        advisories: Advisories,
        desk: LedgerQueue,
        opened: LedgerSummary,
    ) -> None:
        self._clock = clock
        self._settings = settings
        self._engine = engine
        self._stream = stream
        self._roster = roster
        self._advisories = advisories
        self.enrolments = {one.name: one for one in opened.enrolments}
        # Acknowledgements whose ledger was out of reach, until it says that it has them.
        self.acks = opened.acks
        self.has_own_acks = any(ledger == desk.ledger_id for _, ledger in self.acks)
        self._desk = desk
        self._next = _RollCall()
        self._running: _RollCall | None = None
        self._count = 0
        self._stored = {one.name: one for one in opened.enrolments}
        self._engine.see_epoch(max((one.epoch for one in opened.enrolments), default=0))

    @property
    def is_empty(self) -> bool:
        return not (self.enrolments or self.acks)

    def has_room_for(self, name: str) -> bool:
        if name in self.enrolments or len(self.enrolments) < MAX_LISTENERS:
            return True
        return not all(one.patterns for one in self.enrolments.values())

    def is_stored(self, name: str) -> bool:
        """Whether this host's disk has the name's registration, if only from an earlier time."""
        now, stored = self.enrolments.get(name), self._stored.get(name)
        return bool(now and stored and replace(stored, epoch=now.epoch, host=now.host) == now)

    def stored(self) -> tuple[list[ListenerRecord], list[AckedRanges]]:
        return list(self.enrolments.values()), write_acks(self.acks)

    def roll_call(self, done: Done, acks: Acks | None = None) -> None:
        self._next.waiting.append(done)
        for key, ranges in (acks or {}).items():
            self._next.acks[key] = merged(self._next.acks.get(key, []) + ranges)
        self._clock.wake()

    def enrol(self, name: str, patterns: list[str], takes_calls: bool, done: Done) -> None:
        """Without patterns, retire it."""
        host, epoch = self._roster.own.host, self._engine.next_epoch()
        self._next.enrolments.append(ListenerRecord(name, patterns, takes_calls, epoch, host))
        self.roll_call(done)

    def merge(
        self,
        listeners: list[ListenerRecord],
        acked: list[AckedRanges],
        is_hearsay: bool,
        done: Done | None = None,
    ) -> None:
        enrolments = [checked_listener(one) for one in listeners]
        acks, forgotten, news = read_acks(acked), list[str](), []
        for one in enrolments:
            self._engine.see_epoch(one.epoch)
            known = self.enrolments.get(one.name)
            if one.supersedes(known) and self._make_room(one, forgotten):
                self.enrolments[one.name] = one
                # An old retirement must not undo a `certify` that this host has had since.
                drops = not one.patterns and (not is_hearsay or bool(known and known.patterns))
                news.append((one, drops))
        changed, fitted = self._merge_acks(acks, [one.name for one, drops in news if drops])
        problem = None if fitted else "too many acknowledgements wait for hosts that are down"

        def stored(result: object) -> None:
            if news and not isinstance(result, Failure):
                known = self._stored | {one.name: one for one, _ in news}
                self._stored = {name: known[name] for name in known.keys() & self.enrolments}
            if done:
                done(result.text if isinstance(result, Failure) else problem)

        if news or changed or (done and (enrolments or acks)):
            task = partial(storing.learn, enrolments=news, forgotten=forgotten, acks=changed)
            self._desk.submit(task, stored)
        else:
            stored(None)

    def handle_settled(self, acks: Acks) -> None:
        left = {key: without(self.acks[key], acks[key]) for key in acks if key in self.acks}
        if left:
            self._replace_acks(left)
            self._desk.submit(partial(storing.learn, enrolments=[], forgotten=[], acks=left))

    def handle_keep(self, source: Source, request: BarrierRequest) -> None:
        number, incarnation = request.id, source.incarnation

        def answer(problem: str | None) -> None:
            if source is not self._roster.own:
                self._stream.add_message(kinds.KEPT, BarrierReply(incarnation, number))
            elif self._running and self._running.number == number:
                self._running.problem = problem
                self._note_present(source)

        self.merge(request.listeners, request.acks, is_hearsay=False, done=answer)

    def handle_kept(self, source: Source, reply: BarrierReply) -> None:
        is_ours = reply.incarnation == self._roster.own.incarnation
        if is_ours and self._running and self._running.number == reply.id:
            self._note_present(source)

    def end_roll_call(self) -> None:
        call = self._running
        if call is None:
            return
        # This host's own disk is waited for, however long it takes.
        call.absent = {
            source: incarnation
            for source, incarnation in call.absent.items()
            if source is self._roster.own
            or (
                source.state is HostState.UP
                and source.incarnation == incarnation
                and self._clock.now < call.give_up_at
            )
        }
        if not call.absent:
            self._running = None
            for done in call.waiting:
                done(call.problem)

    def send_roll_call(self) -> None:
        """Call after the offers that it is to vouch for are in the stream."""
        if self._running is None and self._next.waiting:
            self._running, self._next = self._next, _RollCall()
            self._running.number = self._count = self._count + 1
            self._running.give_up_at = self._clock.now + self._settings.lease_s
            sources = self._roster.sources.values()
            self._running.absent = {
                one: one.incarnation for one in sources if one.state is HostState.UP
            }
        if call := self._running:
            if self._clock.now >= call.repeat_at:
                call.repeat_at = self._clock.now + self._settings.lease_s / 3
                request = BarrierRequest(call.number, call.enrolments, write_acks(call.acks))
                self._stream.add_message(kinds.KEEP, request)
            self._clock.wake(call.repeat_at)

    def _note_present(self, source: Source) -> None:
        assert self._running
        self._running.absent.pop(source, None)
        self._clock.wake()

    def _make_room(self, enrolment: ListenerRecord, forgotten: list[str]) -> bool:
        known = self.enrolments.get(enrolment.name)
        if "@" not in enrolment.name or not enrolment.patterns or (known and known.patterns):
            return self._make_any_room(enrolment, forgotten)
        far = sum("@" in one.name and bool(one.patterns) for one in self.enrolments.values())
        if far < _MAX_FAR_LISTENERS and self._make_any_room(enrolment, forgotten):
            self._advisories.clear("far listeners")
            return True
        text = "nothing is kept for new listeners of other sites, which are too many: retire some"
        self._advisories.begin("far listeners", "site.listeners", text)
        return False

    def _make_any_room(self, enrolment: ListenerRecord, forgotten: list[str]) -> bool:
        if enrolment.name in self.enrolments or len(self.enrolments) < MAX_LISTENERS:
            return True
        retired = [one for one in self.enrolments.values() if not one.patterns]
        oldest = min(retired, key=lambda one: one.epoch, default=None)
        if oldest is None or not enrolment.patterns:
            return False
        forgotten.append(self.enrolments.pop(oldest.name).name)
        return True

    def _merge_acks(self, acks: Acks, retired: list[str]) -> tuple[Acks, bool]:
        changed: Acks = {key: [] for key in self.acks if key[0] in retired}
        room, fitted = _MAX_ACK_RANGES - sum(map(len, self.acks.values())), True
        for key, ranges in acks.items():
            enrolment, known = self.enrolments.get(key[0]), self.acks.get(key, [])
            both = merged(known + ranges)
            if len(both) - len(known) > room:
                fitted = False
            elif both != known and not (enrolment and not enrolment.patterns):
                changed[key], room = both, room - len(both) + len(known)
            if key[1] == self._desk.ledger_id:
                self.has_own_acks = True
                self._clock.wake()
        self._replace_acks(changed)
        return changed, fitted

    def _replace_acks(self, acks: Acks) -> None:
        for key, ranges in acks.items():
            self.acks[key] = ranges
            if not ranges:
                del self.acks[key]
