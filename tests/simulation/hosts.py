"""Whole hosts on the simulated network: the real daemon core, and real client cores."""

import itertools
from contextlib import contextmanager
from random import Random

import odsbus
from odsbus._client.core import waiting_steps
from odsbus._client.core.client import ClientCore
from odsbus._client.core.objects import lookups
from odsbus._client.core.objects.incoming_edits import IncomingEdit
from odsbus._client.core.objects.object_batch import PendingBatch
from odsbus._client.core.objects.watched_objects import WatchedObjects
from odsbus._client.core.objects.writes import Creation, WriteOptions
from odsbus._client.core.pending_result import Pending
from odsbus._errors import DecodeError
from odsbus._protocol.channel_specs import (
    member_spec,
    relayed_watch_spec,
    servant_spec,
    subscription_spec,
    watch_spec,
)
from odsbus._protocol.subjects import object_key
from odsbus.daemons.host.core import Host
from odsbus.daemons.host.saved_state import SavedState
from odsbus.daemons.host.settings import Settings
from tests.simulation.disk import Disk
from tests.simulation.engines import is_data
from tests.simulation.world import Node

DOMAIN = "FRA"
_SOCKET_DELAY_S = 30e-6
_SOCKET_BUFFER_DATAGRAMS = 40


class HostNode(Node):
    """A machine. Its daemon can be killed, stopped, frozen and started; its disk stays."""

    def __init__(self, world, settings=None, first_number=None, site=None, keys=(), identity=None):
        self.keys, self.identity, self.saved_lists = keys, identity, []
        self.settings = settings or Settings()
        super().__init__(world, site, window_packets=self.settings.window_packets)
        self.number = len(world.nodes)
        self.name = f"host{self.number}"
        self.control_packets_received = 0
        self.advisories = []
        self.core = None
        self.frozen = False
        self._first_number = first_number
        self._era, self._roster, self._facts = 0, {}, {}
        self.disk = Disk(self)
        self._connection_numbers, self._starts = itertools.count(1), itertools.count(1)
        self.start()

    def start(self):
        roster = {host: (name, 0.0) for host, name in self._roster.items()}
        remembered = SavedState(self.number, self._era, next(self._starts), roster)
        remembered.facts = dict(self._facts)
        rng = Random(self.world.rng.random())

        def report(results):
            self._input(core, lambda *_: core.ledger_queue.handle_results(results))

        ledger = self.disk.open(report)
        self.core = core = Host(
            self.name,
            remembered,
            ledger,
            self.path,
            self.settings,
            rng,
            self.clock(),
            self._first_number,
        )
        self.make_stack(core.engine, self.settings, rng, self.keys, self.identity, self.saved_lists)
        self._clients, self._held, self._held_datagrams = {}, [], 0
        self.wake_by(0)

    def kill(self):
        self.core, self.frozen = None, False
        self.disk.crash()
        for number, client in self._clients.items():
            self.world.after(_SOCKET_DELAY_S, client.receive, number, None)
        self._clients = {}

    def stop(self):
        self.core.stop(self.clock())
        self.wake_by(0)

    def thaw(self):
        self.frozen, held, self._held, self._held_datagrams = False, self._held, [], 0
        for action in held:
            self._input(self.core, action)
        self.wake_by(0)

    def receive(self, datagram, lan=0):
        self.control_packets_received += not is_data(datagram)
        self._held_datagrams += self.frozen
        if self._held_datagrams <= _SOCKET_BUFFER_DATAGRAMS * self.lans:
            self._input(self.core, lambda _, now: self.stack.handle_datagrams([datagram], lan, now))

    def accept(self, client):
        if self.core is None or not self.core.from_clients.granting:
            return None
        number = next(self._connection_numbers)
        self._clients[number] = client
        self._input(self.core, lambda core, now: core.server.handle_opened(number, now))
        return number

    def write(self, number, data):
        """From a client; None closes the connection."""

        def action(core, now):
            if data is None:
                core.server.handle_closed(number)
            else:
                core.server.handle_bytes(number, data, now)

        self.world.after(_SOCKET_DELAY_S, self._input, self.core, action)

    def _input(self, core, action):
        if core is None or core is not self.core:
            return
        if self.frozen:
            self._held.append(action)
            return
        core.set_time(self.clock())
        action(core, self.clock())
        self.wake_by(0)

    def step(self):
        core = self.core
        if core is None or self.frozen:
            return
        self.put_out(core.step(self.clock()))
        for number, frames, closed in core.poll_output():
            for data in [b"".join(frames)] + [None] * closed:
                self.world.after(_SOCKET_DELAY_S, self._clients[number].receive, number, data)
        self.advisories += [text for _, text, *_ in core.advisories.log]
        core.advisories.log.clear()
        if core.disk.writes:
            writes, core.disk.writes = core.disk.writes, []
            self.world.after(0.001, self._input, core, lambda *_: self._store(writes))
        tasks, core.ledger_queue.tasks = core.ledger_queue.tasks, []
        self.disk.submit(tasks)
        if core.stopped:
            self.kill()
        else:
            self.wake_by(min(core.deadline, self.stack.due_at))

    def _store(self, writes):
        for name, *arguments in writes:
            if name == "era":
                (self._era,) = arguments
            elif name == "host_up":
                self._roster[arguments[0]] = arguments[1]
            elif name == "forget_host":
                self._roster.pop(arguments[0], None)
            elif name == "host_facts":
                self._facts[arguments[0]] = arguments[1]
            elif name == "forget_facts":
                self._facts.pop(arguments[0], None)
        self.core.disk.handle_written(len(writes))


class Outcome(Pending):
    def __init__(self, steps, then):
        super().__init__()
        self._steps, self._then, self._wait = steps, then, None

    def advance(self, now):
        """Returns whether it is done."""
        try:
            self._wait = self._wait or next(self._steps)
            while (result := self._wait[0]()) is not None or now >= self._wait[1]:
                self._wait = self._steps.send(result)
        except StopIteration as stop:
            self.finish(stop.value)
        except odsbus.Error as error:
            self.finish(error=error)
        if self.done and self._then:
            self._then(self)
        return self.done


class Client:
    """A program. It reads every event at once, and gives it to that registration's handler."""

    def __init__(self, host, name, **options):
        self.host, self.world, self.name = host, host.world, name
        options.setdefault("session", self.world.rng.getrandbits(62) + 1)
        self.core = ClientCore(name, host.clock, wall_clock=self.wall_clock, **options)
        self.alive, self.frozen = True, False
        self.thawed_at = -1.0
        self.handlers = {}
        self.gaps = []  # Of its servants.
        self._connection = None
        self._held = []
        self._operations = []
        self._tick()

    def wall_clock(self):
        return int(self.world.now * 1e6)

    def create(self, tag, attributes, **options):
        owned, _ = self.core.create(object_key(DOMAIN, tag), Creation(attributes, **options))
        self.write()
        return owned

    @contextmanager
    def batch(self):
        pending = PendingBatch(self.core)
        yield pending
        pending.apply()
        self.write()

    def edit(self, tag, changes, if_revision=None, timeout=5):
        """The steps of one."""
        options = WriteOptions(if_revision=if_revision)
        return lookups.edit(self.core, DOMAIN, tag, changes, options, timeout)

    def create_unless_owned(self, tag, attributes):
        """The steps of `create(take_over=False)`."""
        return lookups.create_unless_owned(self.core, DOMAIN, tag, Creation(attributes))

    def take_edits(self):
        def run(event):
            if not isinstance(event, odsbus.Gap):
                incoming = IncomingEdit(self.core.ownership, event.call, event.arguments)
                incoming.begin()
                if incoming.on_edit:
                    incoming.apply(incoming.on_edit(incoming.edit))
                incoming.end()
                event.finish(incoming.reply, None)

        def serve(inbox):
            self.handlers[inbox] = run

        return self.run(waiting_steps.take_edits(self.core, serve))

    def publish(self, subject, value):
        self.core.outbox.publish(subject, value, None)
        self.write()

    def watch(self, handler, tags=">", attributes=None, max_rate=None, max_age="lease", **filters):
        spec = watch_spec(DOMAIN, tags, attributes, max_rate, max_age, **filters)
        return self._open(spec, handler)

    def keep(self, handler, remembered=None, patterns="*.>"):
        """As a recorder watches."""
        return self._open(relayed_watch_spec(patterns, keeps=True), handler, remembered)

    def subscribe(self, handler, pattern, durable=None):
        return self._open(subscription_spec(pattern, durable), handler)

    def run(self, steps, then=None):
        """Start one of the client's operations. `then` gets its `Outcome` once it is done."""
        outcome = Outcome(steps, then)
        self._operations.append(outcome)
        self.world.after(0, self._read)
        return outcome

    def finish(self, steps, within_s=10):
        """Wait for an operation, and return its result or raise its error."""
        outcome = self.run(steps)
        self.world.run_until(lambda: outcome.done, within_s, step_s=0.001)
        return outcome.result()

    def serve(self, handler, patterns, **options):
        """`handler` gets each `Call` and its arguments, and returns the reply."""

        def run(event):
            if isinstance(event, odsbus.Gap):
                self.gaps.append(event)
            else:
                event.finish(handler(event.call, *event.arguments), None)

        return self._open(servant_spec(patterns, **options), run)

    def join(self, handler, group, tags, weight=0, on_edit=None):
        inbox, _ = self.core.open(member_spec(DOMAIN, tags, group, weight))
        membership = self.core.join(inbox, lambda owned: owned, on_edit)
        self.handlers[membership] = handler
        self.write()
        return membership

    def close(self, inbox):
        del self.handlers[inbox]
        self.core.channels.close(inbox)
        self.write()

    def kill(self):
        self.alive = False
        if self._connection:
            self.host.write(self._connection, None)
        self._connection = None

    def thaw(self):
        self.frozen, held, self._held = False, self._held, []
        self.thawed_at = self.world.now
        for number, data in held:
            self._take(number, data)
        self._read()

    def write(self):
        if self._connection and (data := self.core.poll_output()):
            self.host.write(self._connection, data)

    def receive(self, number, data):
        if self.frozen:
            self._held.append((number, data))
        else:
            self._take(number, data)
            self._read()

    def _open(self, spec, handler, remembered=None):
        inbox, self.opening = self.core.open(spec, remembered)
        self.handlers[inbox] = handler
        self.write()
        return inbox

    def _take(self, number, data):
        if number != self._connection:
            return
        try:
            if data is not None:
                self.core.handle_bytes(data)
                return
        except DecodeError:
            assert self.core.goodbye_reason == "the daemon is stopping"
        self._hang_up()

    def _hang_up(self):
        self.host.write(self._connection, None)
        self._connection = None
        self.core.handle_lost()

    def _read(self):
        if self.frozen or not self.alive:
            return
        for inbox, handler in list(self.handlers.items()):
            while handler and self.alive and (event := inbox.pop()):
                handler(event)
        for outcome in list(self._operations):
            if self.alive and outcome.advance(self.host.clock()):
                self._operations.remove(outcome)
        self.write()

    def _tick(self):
        if not self.alive:
            return
        self.world.after(self.core.tick_s if self.core.connected else 0.05, self._tick)
        if self.frozen:
            return
        if self._connection is None:
            self._connection = self.host.accept(self)
            if self._connection:
                self.core.handle_connected()
        elif not self.core.handle_tick():
            self._hang_up()
        self.core.poll_lapsed()
        self._read()


def objects_of(inbox):
    """What `watch.objects` gives at this moment."""
    return dict(WatchedObjects(inbox.view.entries, inbox.staleness_test).items())


def ready_hosts(world, count, settings=None):
    hosts = [HostNode(world, settings) for _ in range(count)]
    world.run_until(lambda: all(host.core.ready for host in hosts), within_s=1)
    return hosts


def connected(host, name, **options):
    client = Client(host, name, **options)
    host.world.run_until(lambda: client.core.connected, within_s=1, step_s=0.0005)
    return client
