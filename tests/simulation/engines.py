"""The real PGM engine as a node of the simulated network."""

from collections import defaultdict
from random import Random

from odsbus.transports.pgm import packets
from odsbus.transports.pgm.control_packets import Identity
from odsbus.transports.pgm.engine import Engine, new_incarnation
from odsbus.transports.pgm.events import Delivered, PeerChange
from odsbus.transports.pgm.settings import EngineLimits
from tests.simulation.world import Node

LOST = "lost"


def is_original(datagram):
    return datagram[4] == packets.ODATA


def is_data(datagram):
    return len(datagram) > 4 and datagram[4] in (packets.ODATA, packets.RDATA)


class EngineNode(Node):
    def __init__(self, world, limits=None, first_number=None, host=None, keys=(), **path_options):
        super().__init__(world, **path_options)
        self.host = host or len(world.nodes)
        self.name = f"host{self.host}"
        self.limits = limits or EngineLimits()
        self.keys = list(keys)
        self.starts = 0
        self.inbox = defaultdict(list)  # By sender's name: payloads, and LOST for a loss.
        self.changes = []
        self.control_packets_received = 0
        self.backlog = []  # Payloads that wait for the back-pressure to ease.
        self.start(first_number)

    def start(self, first_number=None):
        rng = Random(self.world.rng.random())
        self.starts += 1
        identity = Identity(new_incarnation(rng), self.host, self.name, self.starts)
        self.engine = Engine(
            identity, self.path, self.limits, rng, self.clock(), first_number=first_number
        )
        self.make_stack(self.engine, self.limits, rng, self.keys)
        self.sealer = self.stack.sealer
        self.wake_by(0)

    @property
    def counters(self):
        return self.engine.counters

    def send(self, *payloads):
        self.backlog += payloads
        self.wake_by(0)

    def saw(self, change, other):
        return (other.name, change) in self.changes

    def receive(self, datagram, lan=0):
        if self.engine:
            self.control_packets_received += not is_data(datagram)
            self.stack.handle_datagrams([datagram], lan, self.clock())
            self.wake_by(0)

    def step(self):
        engine, now = self.engine, self.clock()
        if engine is None:
            return
        for event in engine.poll_events(now):
            if isinstance(event, Delivered):
                self.inbox[event.sender.name].append(event.payload)
                continue
            self.changes.append((event.peer.name, event.change))
            if event.change is PeerChange.LOST:
                self.inbox[event.peer.name].append(LOST)
        if not engine.sender.backed_up:
            for payload in self.backlog[:32]:
                engine.send(payload)
            del self.backlog[:32]
        self.put_out(engine.poll_datagrams(now))
        more = self.backlog and not engine.sender.backed_up
        self.wake_by(0 if more else min(engine.poll_deadline(), self.stack.due_at))


def joined_nodes(world, count, within_s=10, **options):
    nodes = [EngineNode(world, **options) for _ in range(count)]
    world.run_until(
        lambda: all(len(node.engine.members.peers) == count - 1 for node in nodes), within_s
    )
    return nodes
