"""Virtual time, and a multicast network whose every fault follows from one seed."""

import heapq
import itertools
from contextlib import contextmanager
from random import Random

from odsbus.transports.network_stack import NetworkStack
from odsbus.transports.pgm.control_packets import NetworkPath

_LINK_QUEUE_S = 1.0  # A slow link drops what would wait for longer.


def path(number, packet_bytes=1472, window_packets=384):
    return NetworkPath(
        bytes([10, 0, number >> 8, number & 255]), b"\xef\xffOD", 7500, packet_bytes, window_packets
    )


class World:
    def __init__(self, seed, loss=0.0, duplication=0.0, delay_s=0.0002, jitter_s=0.0, lans=1):
        self.seed = seed
        self.lans = lans  # Of the nodes that are made from now on.
        self.rng = Random(seed)
        self.now = 0.0
        self.loss, self.duplication = loss, duplication
        self.delay_s, self.jitter_s = delay_s, jitter_s
        self.nodes = []
        self.blocked = set()  # Pairs of sender and receiver.
        self.drops = lambda sender, receiver, datagram: False
        self.lan_drops = lambda sender, receiver, lan, datagram: False
        self.second_lan_lag_s = 0.0
        self._events = []
        self._order = itertools.count()

    def at(self, time, action, *arguments):
        heapq.heappush(self._events, (max(time, self.now), next(self._order), action, arguments))

    def after(self, seconds, action, *arguments):
        self.at(self.now + seconds, action, *arguments)

    def every(self, seconds, action):
        def repeat():
            action()
            self.after(seconds, repeat)

        self.after(seconds, repeat)

    def multicast(self, sender, datagram):
        for lan in range(sender.lans):
            self.multicast_on(lan, sender, datagram)

    def multicast_on(self, lan, sender, datagram):
        assert len(datagram) <= sender.path.packet_bytes
        if sender.link_bytes_per_s or sender.link_free_at > self.now:
            start_at = max(sender.link_free_at, self.now)
            if start_at - self.now < _LINK_QUEUE_S:
                rate = (sender.link_bytes_per_s or 1e9) * sender.lans
                sender.link_free_at = start_at + len(datagram) / rate
                self.at(sender.link_free_at, self._transmit, lan, sender, datagram)
        else:
            self._transmit(lan, sender, datagram)

    def _transmit(self, lan, sender, datagram):
        delay_s = self.delay_s + lan * self.second_lan_lag_s
        random, together = self.rng.random, []
        for receiver in self.nodes:
            if receiver is sender or (self.blocked and (sender, receiver) in self.blocked):
                continue
            if receiver.site != sender.site or lan >= receiver.lans:
                continue
            if self.lans > 1 and self.lan_drops(sender, receiver, lan, datagram):
                continue
            if (self.loss and random() < self.loss) or self.drops(sender, receiver, datagram):
                continue
            for _ in range(2 if self.duplication and random() < self.duplication else 1):
                if self.jitter_s:
                    self.after(
                        delay_s + random() * self.jitter_s, self._arrive, lan, [receiver], datagram
                    )
                else:
                    together.append(receiver)
        if together:
            self.after(delay_s, self._arrive, lan, together, datagram)

    def split(self, side, one_way=False):
        """Cut the nodes in `side` off from the others; with `one_way`, only what they send."""
        for inside, outside in itertools.product(side, self.nodes):
            if outside not in side:
                self.blocked.add((inside, outside))
                if not one_way:
                    self.blocked.add((outside, inside))

    def heal(self):
        self.loss = self.duplication = self.jitter_s = 0.0
        self.blocked.clear()
        for node in self.nodes:
            node.link_bytes_per_s = None
        self.drops = lambda sender, receiver, datagram: False
        self.lan_drops = lambda sender, receiver, lan, datagram: False

    def run_for(self, seconds):
        end, events = self.now + seconds, self._events
        with self.naming_the_seed():
            while events and events[0][0] <= end:
                self.now, _, action, arguments = heapq.heappop(events)
                action(*arguments)
        self.now = end

    def run_until(self, condition, within_s, step_s=0.01):
        """Returns how long it took."""
        start = self.now
        with self.naming_the_seed():
            while not condition():
                assert self.now - start < within_s, f"not within {within_s} s"
                self.run_for(step_s)
        return self.now - start

    @contextmanager
    def naming_the_seed(self):
        try:
            yield
        except Exception as error:
            if not getattr(error, "__notes__", None):
                error.add_note(f"simulation seed {self.seed}, at {self.now:.4f} s")
            raise

    def _arrive(self, lan, receivers, datagram):
        for receiver in receivers:
            if lan:
                receiver.receive(datagram, lan)
            else:
                receiver.receive(datagram)


class Node:
    """Something on the network with a clock of its own and one timer, as a real loop has."""

    def __init__(self, world, site=None, **path_options):
        self.world, self.site, self.lans = world, site, world.lans
        self.path = path(len(world.nodes) + 1, **path_options)
        self.clock_offset_s = world.rng.uniform(100, 7200)
        self.link_bytes_per_s, self.link_free_at = None, 0.0  # Of what it sends.
        self._wake_at = float("inf")
        world.nodes.append(self)

    def clock(self):
        return self.world.now + self.clock_offset_s

    def make_stack(self, engine, limits, rng, keys=(), identity=None, saved_lists=()):
        self.stack = NetworkStack(engine, limits, rng)
        self.stack.use_keys(list(keys), identity, saved_lists, self.clock())
        if self.lans == 2:
            self.stack.use_two_lans(("e0", "e1"))

    def put_out(self, datagrams):
        """Send the engine's datagrams, and the stack's own if they are due."""
        for datagram in self.stack.sealer.seal(datagrams):
            self.world.multicast(self, datagram)
        if self.clock() >= self.stack.due_at:
            for lan, own in enumerate(self.stack.poll_auxiliary(self.clock())[: self.lans]):
                for datagram in own:
                    self.world.multicast_on(lan, self, datagram)

    def wake_by(self, deadline):
        at = max(deadline - self.clock_offset_s, self.world.now) + 20e-6
        if at < self._wake_at:
            self._wake_at = at
            self.world.at(at, self._wake, at)

    def _wake(self, at):
        if at == self._wake_at:
            self._wake_at = float("inf")
            self.step()
