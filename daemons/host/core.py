"""The host daemon, free of I/O: it joins the parts, and gives each its turn."""

from functools import cache, partial
from random import Random
from typing import Any

import cython
from cython.cimports.libc.math import INFINITY

from odsbus._codec import kinds
from odsbus.daemons.host.advisories import Advisories
from odsbus.daemons.host.answers import Answerer, Question
from odsbus.daemons.host.channels import Backlogs, Channel
from odsbus.daemons.host.clients import Clients
from odsbus.daemons.host.connection import Connection
from odsbus.daemons.host.desk import Opened
from odsbus.daemons.host.exchange import Exchange
from odsbus.daemons.host.freshness import FreshnessReports
from odsbus.daemons.host.inbound import Inbound
from odsbus.daemons.host.intake import Intake
from odsbus.daemons.host.keeping import Keeping
from odsbus.daemons.host.memory import ERA_BITS, Disk, Remembered, SavedRegistrations
from odsbus.daemons.host.owners import Owners
from odsbus.daemons.host.parts import Parts
from odsbus.daemons.host.publishers import RealPublishers
from odsbus.daemons.host.registration import Registration
from odsbus.daemons.host.roster import Roster
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.sources import Ask, Asks, Source
from odsbus.daemons.host.status import describe
from odsbus.daemons.host.stream import Stream
from odsbus.daemons.host.survey import Survey
from odsbus.daemons.host.unmerged import UnmergedVersions
from odsbus.daemons.host.watches import Watch
from odsbus.transports.pgm.control import Identity, Path
from odsbus.transports.pgm.engine import Engine, new_run
from odsbus.transports.pgm.events import Delivered, Event

_LINGER_S = 2.0
_STALL_SHARE = 0.8  # Of the lease. By then a client may have given this daemon up.


@cython.cfunc
@cython.inline
def _due_at(part: Any) -> float:
    due_at: float = part.due_at
    return due_at


@cython.cfunc
def _answer(answerer: Answerer, now: float) -> float:
    """Give it a slice, if one is due. Returns when the next is."""
    if now < (due_at := _due_at(answerer)):
        return due_at
    answerer.run_slice(now)
    return _due_at(answerer)


class Host:
    """Owns no socket, clock, thread or file. `now` is monotonic.

    Give input to `engine.handle_datagram`, `clients.handle_*`, `disk.handle_written` and
    `desk.handle_results`. Then call `step`, send the datagrams that it returns, write
    `poll_output()` to the clients and `disk.writes` to the disk, have the ledger run `desk.tasks`,
    and call `step` again by `deadline`.
    """

    def __init__(
        self,
        name: str,
        remembered: Remembered,
        ledger: Opened,
        path: Path,
        settings: Settings,
        rng: Random,
        now: float,
        first_number: int | None = None,
    ) -> None:
        self.settings = settings
        self.started_at = self.deadline = now
        self.ready = self.stopped = False
        self.network: dict[str, Any] = {}  # Set by whoever does the I/O, for `status`.
        self.disk = Disk()
        self.advisories = Advisories(name, self._now)
        identity = Identity(new_run(rng), remembered.host, name, remembered.starts)
        self.engine = engine = Engine(identity, path, settings, rng, now, first_number=first_number)
        self._era = remembered.era
        engine.clock = (remembered.era + 1) << ERA_BITS
        self.backlogs = Backlogs(settings, self._report_slow)
        self.backlogs.now = now
        self._stream = stream = Stream(engine, self._export_own, self._deliver_here)
        self.unmerged = unmerged = UnmergedVersions(
            stream, self.advisories, settings, rng, self._now
        )
        self.owners = owners = Owners(
            engine, stream, unmerged, settings, self._now, self._report_conflict
        )
        self.publishers = publishers = RealPublishers(stream, unmerged, settings, self._now)
        sources: dict[int, Source] = {}
        self._asks = asks = Asks(sources, settings, self._ask_here)
        self.registration = registration = Registration(publishers, asks, self.backlogs, settings)
        self.roster = roster = Roster(
            sources=sources,
            remembered=remembered,
            engine=engine,
            stream=stream,
            asks=asks,
            publishers=publishers,
            registration=registration,
            advisories=self.advisories,
            disk=self.disk,
            settings=settings,
            now=now,
        )
        keeping = Keeping(publishers, roster, asks, stream, settings, self._now)
        self.answerer = Answerer(
            owners, self._send_answer, settings.state_bytes_per_s, keeping.add_to_answer
        )
        self._own_answerer = Answerer(owners, lambda payload, _: self._deliver_here(payload), None)
        self._parts = Parts(engine, stream, roster, self.backlogs, self.advisories, settings, rng)
        self.exchange = exchange = Exchange(
            self._parts,
            ledger,
            registration,
            unmerged,
            self._is_settled,
            lambda *why: self.clients.refuse(*why),
            Survey(self._parts, self),
            lambda source, payload: self._inbound.deliver(source, payload),
            lambda: self._freshness.of_this_site(),
        )
        self.desk = exchange.desk
        roster.on_standing = exchange.handle_standing
        roster.on_change = exchange.circuits.handle_change
        self._inbound: Inbound = Inbound(
            engine,
            roster,
            owners,
            publishers,
            registration,
            self.answerer,
            keeping,
            unmerged,
            exchange.deliver,
            self._now,
        )
        self.intake = Intake(
            engine,
            stream,
            owners,
            unmerged,
            self.backlogs,
            settings,
            lambda *why: self.clients.expel(*why),
            exchange.admit,
        )
        self._freshness: FreshnessReports = FreshnessReports(
            self._parts, owners, publishers, self.intake.waiting
        )
        self.clients: Clients = Clients(
            intake=self.intake,
            registration=registration,
            exchange=exchange,
            owners=owners,
            keeping=keeping,
            roster=roster,
            saved=SavedRegistrations(remembered.registrations, self.disk, settings),
            stream=stream,
            disk=self.disk,
            advisories=self.advisories,
            settings=settings,
            status=lambda: describe(self),
            report_for=self._report_for,
        )
        # What every step looks at, at hand: a chain of attributes is slow after an idle moment.
        self._own, self._sources, self._circuits = roster.own, sources, exchange.circuits.open_ones
        self._owners_jobs = owners.jobs.queue
        self._publishers_jobs, self._chores = publishers.jobs.queue, publishers.chores.queue
        self._expected = roster.expected
        self._stall_s = settings.lease_s * _STALL_SHARE
        self._review_at = self._note_at = now
        self._unsettled = False
        self._linger_until = INFINITY
        self._last_packet: int | None = None
        self._leaving = False

    def set_time(self, now: float) -> None:
        """Call before giving input."""
        stalled_s, self.backlogs.now = now - self.backlogs.now, now
        if stalled_s > self._stall_s:
            self.clients.handle_stall(now)
        if stalled_s > self._stall_s / 2:  # Other hosts may have been heard, had it been running.
            self.exchange.groups.quorum.listening_since = now

    def stop(self, now: float) -> None:
        """Send what clients have handed over, see to the last repairs, and then be `stopped`."""
        self._linger_until = min(self._linger_until, now + _LINGER_S)
        self.intake.granting = False

    def step(self, now: float) -> list[bytes]:
        return self.forward(now) + self.attend(now)

    def forward(self, now: float) -> list[bytes]:
        """The first half of a step: pass on what has come. Its output need not wait for more."""
        self.set_time(now)
        engine = self.engine
        self._wire_was_free = not engine.sender.backed_up
        for event in engine.poll_events(now):
            self._handle_event(event, now)
        if now >= self._review_at:
            self._review(now)
        elif engine.has_caught_up:
            self._send_reports(now)
        # News of staleness goes first, however much the publishers have to say.
        if self.intake.waiting and self._wire_was_free and not self._owners_jobs:
            self.intake.run(now, now >= _due_at(self.answerer))
        self._stream.send()
        self.backlogs.flush()
        return engine.poll_data(now)

    def attend(self, now: float) -> list[bytes]:
        """The second half: all else."""
        engine, asks, wire_is_free = self.engine, self._asks, self._wire_was_free
        if now >= _due_at(self._parts):
            self.exchange.step(self.ready)
        if now >= _due_at(self._expected):
            self._expected.send(now)
        if now >= _due_at(self.unmerged) and wire_is_free:
            self.unmerged.send(now, may_expire=not self._expected.awaits_an_owner)
        if asks.wanted:
            asks.flush(now)
        if now >= _due_at(asks):
            self._send_asks(now)
        self._stream.send()
        work_at = self._work(wire_is_free, now)
        if self.intake.flushing:
            self.intake.answer_flushes()
        if self.roster.fatal:
            self.stopped = True
        elif self._linger_until < INFINITY:
            work_at = min(work_at, self._wind_down(now))
        self.backlogs.flush()
        while self.advisories.queued:
            self.advisories.publish(self.registration.subscriptions)
            self.backlogs.flush()
        engine.hold(len(self.backlogs.holding) > 0)
        if now >= self._note_at and engine.is_heartbeat_due(now):
            self._note_at = now + self.settings.heartbeat_s / 20
            self._stream.send()
            self.backlogs.flush()
            engine.note_freshness(self._freshness.of_own_objects())
        datagrams = engine.poll_datagrams(now)
        if not (wire_is_free or engine.sender.backed_up):
            work_at = now  # Whatever waited for the wire can go.
        self.deadline = min(
            work_at,
            self._review_at,
            _due_at(asks),
            _due_at(self._expected),
            INFINITY if engine.sender.backed_up else _due_at(self.unmerged),
            _due_at(self._parts),
            self.backlogs.judge_at,
            self.intake.poll_deadline(),
            engine.poll_deadline(),
        )
        return datagrams

    def poll_output(self) -> list[tuple[int, list[bytes], bool]]:
        """For each connection with news: its number, its frames, and whether to close it."""
        output = []
        connection: Connection
        for connection in self.clients.unwritten:
            output.append((connection.number, connection.output, connection.closed))
            connection.output = []
        self.clients.unwritten.clear()
        return output

    def _handle_event(self, event: Event, now: float) -> None:
        if isinstance(event, Delivered):
            delivered: Delivered = event
            host = delivered.sender.host
            source = self._sources.get(host) or self.roster.source_for(host, now)
            if self._circuits:
                self.exchange.circuits.export(source, delivered.payload, delivered.end)
            self._inbound.deliver(source, delivered.payload)
        else:
            self.roster.handle_change(event.peer, event.change, now)
            self._unsettled = True

    def _work(self, on_the_wire: cython.bint, now: float) -> float:
        """Give every long job a slice. Returns when one wants the next."""
        registration = self.registration
        # A restarted daemon must not answer before its clients have given their objects back.
        answering: cython.bint = self.ready and not self.intake.restoring
        work_at: float = INFINITY
        if self._owners_jobs and on_the_wire:
            self.owners.jobs.run_slice()
            self._stream.send()
            work_at = now
        if answering:
            work_at = min(work_at, _answer(self._own_answerer, now))
        if answering and on_the_wire:
            work_at = min(work_at, _answer(self.answerer, now))
        if self._publishers_jobs or self._chores:
            self.publishers.jobs.run_slice()
            self.publishers.chores.run_slice()
            self._unsettled, work_at = True, now
        if registration.visiting or registration.merging:
            self._unsettled |= registration.run_slice(now)
            work_at = min(work_at, registration.poll_deadline())
        if (self._unsettled or self._inbound.answered) and self.ready:
            self._settle(now)
        self._stream.send()
        return now if self._publishers_jobs else work_at

    def _settle(self, now: float) -> None:
        are_answered = cache(partial(self.roster.are_answered, now=now))
        self.publishers.judge_absent(are_answered)
        if not self._publishers_jobs:
            self._unsettled = self._inbound.answered = False
            self.registration.settle(self.roster.missing(now), are_answered)

    def _review(self, now: float) -> None:
        settings = self.settings
        ready_at = self.started_at + settings.discovery_s
        if not self.ready and now >= ready_at:
            self.ready = True
            self._send_reports(now)
            self.clients.welcome_all(now)
        self._stream.send()
        lapse_at = self.clients.review(self.engine.acknowledged(), now)
        self.roster.review(now)
        self._asks.repeat(now)
        self.exchange.review()
        # A host that is away could bring back an object whose deletion has been forgotten.
        keeps_deletions = self._expected.awaits_an_owner
        self.owners.expire(keeps_deletions)
        self.publishers.expire(keeps_deletions)
        self.exchange.groups.step()  # The reports say for how long members may stay active.
        self._send_reports(now)
        self._unsettled = True
        if self.engine.clock >> ERA_BITS > self._era:
            self._era = self.engine.clock >> ERA_BITS
            self.disk.write("era", self._era)
        next_at = now + settings.heartbeat_s / 2
        self._review_at = min(next_at, lapse_at, INFINITY if self.ready else ready_at)

    def _send_reports(self, now: float) -> None:
        """A report vouches for what has been written to the client before it."""
        self._stream.send()
        self.backlogs.flush()
        self.engine.has_caught_up = False
        self._unsettled |= self._freshness.refresh()
        self.clients.send_reports(now)

    def _report_for(self, connection: Connection) -> dict[str, Any]:
        return self._freshness.report_for(connection)

    def _wind_down(self, now: float) -> float:
        engine = self.engine
        if self._leaving:
            self.stopped = engine.left
            return now + 0.005
        if self._last_packet is None and not self.intake.waiting and self.exchange.is_idle:
            self._last_packet = engine.want_acknowledged(now)
        acknowledged = engine.acknowledged()
        repaired = self._last_packet is not None and acknowledged >= engine.sender.queued_end
        # A host that is still joining may want what was sent, too.
        if (repaired and not engine.members.unjoined()) or now >= self._linger_until:
            self._leaving = True
            self.backlogs.flush()
            for connection in list(self.clients.connections.values()):
                if connection.welcomed:
                    self.intake.update_safe(connection, acknowledged)
                    connection.ping(now)
                self.clients.dismiss(connection, "the daemon is stopping")
            engine.leave(now)
        elif self._last_packet is not None and self._last_packet < engine.sender.queued_end:
            self._last_packet = engine.want_acknowledged(now)
        return now + 0.005

    def _is_settled(self, watch: Watch) -> bool:
        """Whether it has been sent all that can be had of its objects."""
        answered = self.roster.are_answered(watch.ask, self._now())
        return watch.told is not None and answered and not self.publishers.jobs.queue

    def _now(self) -> float:
        return self.backlogs.now

    def _send_answer(self, payload: bytes, count: int) -> None:
        self._expected.send(self._now())
        self._stream.send_whole(payload, count)

    def _deliver_here(self, payload: bytes) -> None:
        self._inbound.deliver(self._own, payload)

    def _export_own(self, payload: bytes, end: int) -> None:
        if self._circuits:
            self.exchange.circuits.export(self._own, payload, end)

    def _ask_here(self, ask: Ask) -> None:
        own = self.roster.own
        if ask.number in own.pending:
            question = Question(own.run, ask.number, ask.patterns, False, self._has_doubts(ask))
            self._own_answerer.ask(question, 0.0, self._now())

    def _send_asks(self, now: float) -> None:
        wishes = self.exchange.routes.wishes
        wishes.step()  # A relay answers by the wants that came before the ask.
        for ask in self._asks.poll_due(now):
            patterns = [pattern.decode() for pattern in ask.patterns]
            fields = {"id": ask.number, "patterns": patterns, "claims": ask.claims, "of": ask.of}
            more = {"wants": wishes.number, "for": 0, "deleted": self._has_doubts(ask)}
            self._stream.add(kinds.ASK, fields | more)

    def _has_doubts(self, ask: Ask) -> bool:
        """Whether watches here may show objects that have been deleted."""
        return ask.claims or bool(self.publishers.unreachable)

    def _report_slow(self, channel: Channel, why: str) -> None:
        client, pattern = channel.connection.name, channel.spec["pattern"]
        text = f"{client} reads {pattern} too slowly: {why}"
        if channel.spec["kind"] == "circuit":
            text = f"the link to site {pattern} is too slow for what is wanted there: {why}"
        self.advisories.tell("consumer.slow", text, client=client, pattern=pattern)

    def _report_conflict(self, key: bytes, loser: str, winning_host: int) -> None:
        domain, _, tag = key.decode().partition(".")
        winner = self.roster.sources.get(winning_host)
        host = (winner.name if winner else "") or "another host"
        text = f"{tag} in {domain} had two owners: {loser} here lost it to a client on {host}"
        self.advisories.tell("owner.conflict", text, domain=domain, tag=tag, loser=loser, host=host)
