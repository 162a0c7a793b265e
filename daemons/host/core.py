"""The host daemon, free of I/O: it joins the parts, and gives each its turn."""

from functools import partial
from random import Random
from typing import Any

from odsbus._codec import kinds
from odsbus.daemons.host.advisories import Advisories
from odsbus.daemons.host.answers import Answerer, Question
from odsbus.daemons.host.channels import Backlogs, Channel
from odsbus.daemons.host.clients import Clients
from odsbus.daemons.host.desk import Opened
from odsbus.daemons.host.exchange import Exchange
from odsbus.daemons.host.inbound import Inbound
from odsbus.daemons.host.intake import Intake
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
from odsbus.daemons.host.watches import Watch
from odsbus.transports.pgm.control import Identity, Path
from odsbus.transports.pgm.engine import Engine, new_run
from odsbus.transports.pgm.events import Delivered
from odsbus.transports.pgm.settings import NEVER

_LINGER_S = 2.0
_STALL_SHARE = 0.8  # Of the lease. By then a client may have given this daemon up.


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
        self._stream = stream = Stream(engine, self._deliver_here)
        self.owners = owners = Owners(engine, stream, settings, self._now, self._report_conflict)
        self.publishers = publishers = RealPublishers(stream, settings, self._now)
        sources: dict[int, Source] = {}
        self._asks = asks = Asks(sources, settings, self._ask_here)
        self.registration = registration = Registration(publishers, asks, self.backlogs, settings)
        self.roster = roster = Roster(
            sources=sources,
            remembered=remembered,
            engine=engine,
            asks=asks,
            publishers=publishers,
            registration=registration,
            advisories=self.advisories,
            disk=self.disk,
            settings=settings,
            now=now,
        )
        self.answerer = Answerer(owners, stream.send_whole, settings.state_bytes_per_s)
        self._own_answerer = Answerer(owners, lambda payload, _: self._deliver_here(payload), None)
        self._parts = Parts(engine, stream, roster, self.backlogs, self.advisories, settings, rng)
        self.exchange = exchange = Exchange(
            self._parts,
            ledger,
            registration,
            self._is_settled,
            lambda *why: self.clients.refuse(*why),
            Survey(self._parts, self),
            lambda *what: self._inbound.deliver(*what),
        )
        self.desk = exchange.desk
        roster.on_standing = exchange.handle_standing
        roster.on_change = exchange.circuits.handle_change
        stream.on_sent = partial(exchange.circuits.export, roster.own)
        self._inbound: Inbound = Inbound(
            engine,
            roster,
            owners,
            publishers,
            registration,
            self.answerer,
            exchange.deliver,
            self._now,
        )
        self.intake = Intake(
            engine,
            stream,
            owners,
            self.backlogs,
            settings,
            lambda *why: self.clients.expel(*why),
            exchange.admit,
        )
        self.clients: Clients = Clients(
            intake=self.intake,
            registration=registration,
            exchange=exchange,
            owners=owners,
            roster=roster,
            saved=SavedRegistrations(remembered.registrations, self.disk, settings),
            stream=stream,
            disk=self.disk,
            advisories=self.advisories,
            settings=settings,
            status=lambda: describe(self),
        )
        self._review_at = now
        self._unsettled = False
        self._linger_until = NEVER
        self._last_packet: int | None = None
        self._leaving = False

    def set_time(self, now: float) -> None:
        """Call before giving input."""
        stalled_s, self.backlogs.now = now - self.backlogs.now, now
        if stalled_s > self.settings.lease_s * _STALL_SHARE:
            self.clients.handle_stall(now)

    def stop(self, now: float) -> None:
        """Send what clients have handed over, see to the last repairs, and then be `stopped`."""
        self._linger_until = min(self._linger_until, now + _LINGER_S)
        self.intake.granting = False

    def step(self, now: float) -> list[bytes]:
        self.set_time(now)
        engine, registration = self.engine, self.registration
        wire_is_free = not engine.sender.backed_up
        for event in engine.poll_events(now):
            if isinstance(event, Delivered):
                source = self.roster.source_for(event.sender.host, now)
                self.exchange.circuits.export(source, event.payload, event.end)
                self._inbound.deliver(source, event.payload)
            else:
                self.roster.handle_change(event.peer, event.change, now)
                self._unsettled = True
        if now >= self._review_at:
            self._review(now)
        # News of staleness goes first, however much the publishers have to say.
        if self.intake.waiting and wire_is_free and not self.owners.jobs.queue:
            self.intake.run(now, sharing=now >= self.answerer.due_at)
        if now >= self._parts.due_at:
            self.exchange.step(self.ready)
        self._asks.flush(now)
        if now >= self._asks.due_at:
            self._send_asks(now)
        self._stream.send()
        work_at = self._work(wire_is_free, now)
        if self.intake.flushing:
            self.intake.answer_flushes()
        if self.roster.fatal:
            self.stopped = True
        elif self._linger_until < NEVER:
            work_at = min(work_at, self._wind_down(now))
        self.backlogs.flush()
        while self.advisories.publish(registration.subscriptions):
            self.backlogs.flush()
        engine.hold(bool(self.backlogs.holding))
        datagrams = engine.poll_datagrams(now)
        if not (wire_is_free or engine.sender.backed_up):
            work_at = now  # Whatever waited for the wire can go.
        self.deadline = min(
            work_at,
            self._review_at,
            self._asks.due_at,
            self._parts.due_at,
            self.backlogs.judge_at,
            self.intake.poll_deadline(),
            engine.poll_deadline(),
        )
        return datagrams

    def poll_output(self) -> list[tuple[int, list[bytes], bool]]:
        """For each connection with news: its number, its frames, and whether to close it."""
        output = []
        for connection in self.clients.unwritten:
            output.append((connection.number, connection.output, connection.closed))
            connection.output = []
        self.clients.unwritten.clear()
        return output

    def _work(self, on_the_wire: bool, now: float) -> float:
        """Give every long job a slice. Returns when one wants the next."""
        publishers, registration = self.publishers, self.registration
        # A restarted daemon must not answer before its clients have given their objects back.
        answering = self.ready and not self.intake.restoring
        work_at = NEVER
        if self.owners.jobs.queue and on_the_wire:
            self.owners.jobs.run_slice()
            self._stream.send()
            work_at = now
        for answerer, may in ((self._own_answerer, True), (self.answerer, on_the_wire)):
            if answering and may and answerer.due_at < NEVER:
                if now >= answerer.due_at:
                    answerer.run_slice(now)
                work_at = min(work_at, answerer.due_at)
        for jobs in (publishers.jobs, publishers.chores):
            if jobs.queue:
                jobs.run_slice()
                self._unsettled, work_at = True, now
        if registration.visiting or registration.merging:
            self._unsettled |= registration.run_slice(now)
            work_at = min(work_at, registration.poll_deadline())
        if (self._unsettled or self._inbound.answered) and self.ready:
            missing = self.roster.missing_at(now)
            publishers.judge_absent(lambda ask: missing(ask) is not None)
            if not publishers.jobs.queue:
                self._unsettled = self._inbound.answered = False
                registration.settle(missing)
        self._stream.send()
        return now if publishers.jobs.queue else work_at

    def _review(self, now: float) -> None:
        settings = self.settings
        ready_at = self.started_at + settings.discovery_s
        if not self.ready and now >= ready_at:
            self.ready = True
            self.clients.welcome_all(now)
        self._stream.send()
        lapse_at = self.clients.review(self.engine.acknowledged(), now)
        self.roster.review(now)
        self._asks.repeat(now)
        self.exchange.review()
        self.owners.expire()
        self.publishers.expire()
        self._unsettled = True
        if self.engine.clock >> ERA_BITS > self._era:
            self._era = self.engine.clock >> ERA_BITS
            self.disk.write("era", self._era)
        next_at = now + settings.heartbeat_s / 2
        self._review_at = min(next_at, lapse_at, NEVER if self.ready else ready_at)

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
        answered = self.roster.missing_at(self._now())(watch.ask) is not None
        return watch.missing is not None and answered and not self.publishers.jobs.queue

    def _now(self) -> float:
        return self.backlogs.now

    def _deliver_here(self, payload: bytes) -> None:
        self._inbound.deliver(self.roster.own, payload)

    def _ask_here(self, ask: Ask) -> None:
        own = self.roster.own
        if ask.number in own.pending:
            question = Question(own.run, ask.number, ask.patterns, False)
            self._own_answerer.ask(question, 0.0, self._now())

    def _send_asks(self, now: float) -> None:
        wishes = self.exchange.routes.wishes
        wishes.step()  # A relay answers by the wants that came before the ask.
        for ask in self._asks.poll_due(now):
            patterns = [pattern.decode() for pattern in ask.patterns]
            fields = {"id": ask.number, "patterns": patterns, "claims": ask.claims, "of": ask.of}
            self._stream.add(kinds.ASK, fields | {"wants": wishes.number, "for": 0})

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
