"""The host daemon's core, free of I/O: the order in which its subsystems take their turns."""

from random import Random
from typing import Any

import cython
from cython.cimports.libc.math import INFINITY

from odsbus._protocol import kinds
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.clock import Clock
from odsbus.daemons.host.ledger_queue import LedgerSummary
from odsbus.daemons.host.objects.snapshot_server import SnapshotServer
from odsbus.daemons.host.saved_state import ERA_BITS, SavedState
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.subsystems import Subsystems
from odsbus.transports.pgm.control_packets import Identity, NetworkPath
from odsbus.transports.pgm.engine import Engine, new_incarnation
from odsbus.transports.pgm.events import Delivered, Event, PeerChange

_LINGER_S = 2.0
_STALL_SHARE = 0.8  # Of the lease. By then a client may have given this daemon up.


@cython.cfunc
@cython.inline
def _due_at(part: Any) -> float:
    due_at: float = part.due_at
    return due_at


@cython.cfunc
def _serve(server: SnapshotServer, now: float) -> float:
    """Let the server write a slice of a snapshot, if one is due. Returns when the next is."""
    if now < (due_at := _due_at(server)):
        return due_at
    server.run_slice(now)
    return _due_at(server)


class Host:
    """One host's protocol logic. It owns no socket, clock, thread or file. `now` is monotonic.

    Give input to `engine.handle_datagram`, `server.handle_*`, `disk.handle_written` and
    `ledger_queue.handle_results`. Then call `step`, send the datagrams that it returns, write
    `poll_output()` to the clients and `disk.writes` to the disk, have the ledger run
    `ledger_queue.tasks`, and call `step` again by `deadline`. The event loop calls the two halves
    of `step`, `forward` and `attend`, so that it can write the first one's output sooner.
    """

    def __init__(
        self,
        name: str,
        saved_state: SavedState,
        ledger: LedgerSummary,
        path: NetworkPath,
        settings: Settings,
        rng: Random,
        now: float,
        first_number: int | None = None,
    ) -> None:
        self.settings = settings
        self.deadline = now
        self.ready_at = now + settings.discovery_s  # When discovery ends.
        self.ready = self.stopped = False
        self.clock = Clock(now)
        identity = Identity(new_incarnation(rng), saved_state.host, name, saved_state.starts)
        self.engine = Engine(identity, path, settings, rng, now, first_number=first_number)
        self._era = saved_state.era
        self.engine.epoch = (saved_state.era + 1) << ERA_BITS
        self.subsystems = built = Subsystems(
            self.clock, settings, self.engine, saved_state, ledger, rng
        )
        self.network, self.disk, self.advisories = built.network, built.disk, built.advisories
        self.server, self.ledger_queue, self.roster = built.server, built.ledger_queue, built.roster
        # Kept at hand for every step, since each further attribute look-up can miss the CPU cache.
        self.from_clients, self._from_network = built.from_clients, built.from_network
        self._stream, self._backlogs = built.stream, built.backlogs
        self._sources, self._expected = built.roster.sources, built.roster.expected
        self._registration, self._unmerged = built.registration, built.unmerged
        self._requests, self._snapshots = built.snapshot_requests, built.snapshots
        self._snapshot_server, self._own_server = built.snapshots.server, built.snapshots.own_server
        self._circuits, self._owners_jobs = built.circuits.by_channel, built.owners.jobs.queue
        self._publishers_jobs = built.publishers.jobs.queue
        self._cleanup_jobs = built.publishers.cleanup.queue
        self._stall_s = settings.lease_s * _STALL_SHARE
        self._review_at = self._report_own_at = now
        self._may_owe_synced = False
        self._linger_until = INFINITY
        self._last_packet: int | None = None
        self._leaving = False

    def set_time(self, now: float) -> None:
        """Call before giving input."""
        stalled_s, self.clock.now = now - self.clock.now, now
        if stalled_s > self._stall_s:
            self.server.handle_stall(now)
        if stalled_s > self._stall_s / 2:  # Silence during a stall says nothing about other hosts.
            self.subsystems.groups.quorum.listening_since = now

    def stop(self, now: float) -> None:
        """Send what clients have handed over, see to the last repairs, and then be `stopped`."""
        self._linger_until = min(self._linger_until, now + _LINGER_S)
        self.from_clients.granting = False

    def step(self, now: float) -> list[bytes]:
        return self.forward(now) + self.attend(now)

    def forward(self, now: float) -> list[bytes]:
        """The first half of a step: pass on the records that have come. Send its output at once, to
        keep latency low."""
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
        if self.from_clients.waiting and self._wire_was_free and not self._owners_jobs:
            self.from_clients.run(now, now >= _due_at(self._snapshot_server))
        self._stream.send()
        self._backlogs.flush()
        return engine.poll_data(now)

    def attend(self, now: float) -> list[bytes]:
        """The second half of a step: timers, snapshots, long jobs and heartbeats."""
        engine, requests, wire_is_free = self.engine, self._requests, self._wire_was_free
        if now >= self.clock.due_at:
            self.subsystems.step(self.ready)
        if now >= _due_at(self._expected):
            self._expected.send(now)
        if now >= _due_at(self._unmerged) and wire_is_free:
            self._unmerged.send(now, may_expire=not self._expected.awaits_an_owner)
        if requests.new_patterns:
            requests.flush(now)
        if now >= _due_at(requests):
            interest = self.subsystems.interest
            interest.step()  # A relay serves a request by the interest that came before it.
            self._snapshots.send_requests(interest.number)
        self._stream.send()
        work_at = self._work(wire_is_free, now)
        if self.from_clients.flushing:
            self.from_clients.reply_to_flushes()
        if self.roster.fatal:
            self.stopped = True
        elif self._linger_until < INFINITY:
            work_at = min(work_at, self._wind_down(now))
        self._backlogs.flush()
        while self.advisories.queued:
            self._publish_advisories()
            self._backlogs.flush()
        engine.hold(len(self._backlogs.throttling) > 0)
        if now >= self._report_own_at and engine.is_heartbeat_due(now):
            self._report_own_at = now + self.settings.heartbeat_s / 20
            self._stream.send()
            self._backlogs.flush()
            engine.note_freshness(self.subsystems.freshness.of_own_objects())
        datagrams = engine.poll_datagrams(now)
        if not (wire_is_free or engine.sender.backed_up):
            work_at = now  # Whatever waited for the wire can go.
        self.deadline = min(
            work_at,
            self._review_at,
            _due_at(requests),
            _due_at(self._expected),
            INFINITY if engine.sender.backed_up else _due_at(self._unmerged),
            self.clock.due_at,
            self._backlogs.check_at,
            self.from_clients.poll_deadline(),
            engine.poll_deadline(),
        )
        return datagrams

    def poll_output(self) -> list[tuple[int, list[bytes], bool]]:
        """For each connection with news: its number, its frames, and whether to close it."""
        output = []
        connection: Connection
        for connection in self.server.unwritten:
            output.append((connection.number, connection.output, connection.closed))
            connection.output = []
        self.server.unwritten.clear()
        return output

    def _handle_event(self, event: Event, now: float) -> None:
        if isinstance(event, Delivered):
            delivered: Delivered = event
            host = delivered.sender.host
            source = self._sources.get(host) or self.roster.source_for(host, now)
            source.delivered_upto = delivered.end
            if self._circuits:
                self.subsystems.circuits.export(source, delivered.payload, delivered.end)
            self._from_network.deliver(source, delivered.payload)
        else:
            self.roster.handle_change(event, now)
            self._may_owe_synced = True
            # The last report does not cover this host, and must not vouch for its first objects.
            if event.change is PeerChange.JOINED and self._registration.watches:
                self._send_reports(now)

    def _work(self, wire_is_free: cython.bint, now: float) -> float:
        """Run a slice of every long job. Returns when the next slice is due."""
        registration = self._registration
        # A restarted daemon must not serve snapshots before its clients have restored their
        # objects.
        serving: cython.bint = self.ready and not self.from_clients.restoring
        work_at: float = INFINITY
        if self._owners_jobs and wire_is_free:
            self.subsystems.owners.jobs.run_slice()
            self._stream.send()
            work_at = now
        if serving:
            work_at = min(work_at, _serve(self._own_server, now))
        if serving and wire_is_free:
            work_at = min(work_at, _serve(self._snapshot_server, now))
        if self._publishers_jobs or self._cleanup_jobs:
            self.subsystems.publishers.jobs.run_slice()
            self.subsystems.publishers.cleanup.run_slice()
            self._may_owe_synced, work_at = True, now
        if registration.visiting or registration.merging:
            self._may_owe_synced |= registration.run_slice(now)
            work_at = min(work_at, registration.poll_deadline())
        if (self._may_owe_synced or self._snapshots.has_ended) and self.ready:
            self._may_owe_synced &= not self._snapshots.settle()
        self._stream.send()
        return now if self._publishers_jobs else work_at

    def _review(self, now: float) -> None:
        if not self.ready and now >= self.ready_at:
            self.ready = True
            self._send_reports(now)
            self.server.welcome_all(now)
        self._stream.send()
        lapse_at = self.server.review(self.engine.acknowledged(), now)
        self.roster.review(now)
        self._requests.repeat(now)
        self.subsystems.review()
        # A host that is away could bring back an object whose deletion has been forgotten.
        keeps_deletions = self._expected.awaits_an_owner
        self.subsystems.owners.expire(keeps_deletions)
        self.subsystems.publishers.expire(keeps_deletions)
        self.subsystems.groups.step()  # The reports say for how long members may stay active.
        self._send_reports(now)
        self._may_owe_synced = True
        if self.engine.epoch >> ERA_BITS > self._era:
            self._era = self.engine.epoch >> ERA_BITS
            self.disk.write("era", self._era)
        next_at = now + self.settings.heartbeat_s / 2
        self._review_at = min(next_at, lapse_at, INFINITY if self.ready else self.ready_at)

    def _send_reports(self, now: float) -> None:
        """Flush first, since a freshness report covers all that the client got before it."""
        self._stream.send()
        self._backlogs.flush()
        self.engine.has_caught_up = False
        self._may_owe_synced |= self.subsystems.freshness.refresh()
        self.server.send_reports()

    def _wind_down(self, now: float) -> float:
        engine = self.engine
        if self._leaving:
            self.stopped = engine.left
            return now + 0.005
        if self._last_packet is None and not self.from_clients.waiting and self.subsystems.is_idle:
            self._last_packet = engine.request_acks(now)
        acknowledged = engine.acknowledged()
        repaired = self._last_packet is not None and acknowledged >= engine.sender.queued_end
        # A host that is still joining may want what was sent, too.
        if (repaired and not engine.members.unjoined()) or now >= self._linger_until:
            self._leaving = True
            self._backlogs.flush()
            for connection in list(self.server.connections.values()):
                if connection.welcomed:
                    self.from_clients.update_safe(connection, acknowledged)
                    connection.ping(now)
            self.server.handle_stopping()
            engine.leave(now)
        elif self._last_packet is not None and self._last_packet < engine.sender.queued_end:
            self._last_packet = engine.request_acks(now)
        return now + 0.005

    def _publish_advisories(self) -> None:
        publisher = self.roster.own.name.encode()
        for subject, value in self.advisories.take_queued():
            for channel in self._registration.subscriptions.find(subject):
                channel.add(kinds.MESSAGE, subject, value, b"", publisher)
