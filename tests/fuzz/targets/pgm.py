"""Datagrams to an engine that is sending too: without a key, with one, or open to plain PGM."""

from random import Random

from odsbus._errors import DecodeError
from odsbus.transports.pgm import control_packets, packets
from odsbus.transports.pgm.engine import Engine
from odsbus.transports.pgm.settings import EngineCounters
from odsbus.transports.security.keys import BusKey
from odsbus.transports.security.sealing import Sealer
from tests.codec.checksum import with_checksum
from tests.fuzz.mutation import changed_bytes
from tests.fuzz.script import Recording, Sleeps, changed_script, play, scene_of
from tests.simulation.engines import LOST, EngineNode, is_original
from tests.simulation.world import Node, World

_SCENES = _BARE, _KEYED, _PLAIN = range(3)
_PACKET = b"p"  # From one who has the key. Its checksum is put right, and it is sealed.
_ALTERED = b"x"  # The same, with a bit changed after sealing.
_OUTSIDER = b"o"  # The same, sealed with another key.
_RAW, _SEND = b"r", b"s"
_KEY, _OTHER_KEY = BusKey(bytes(32)), BusKey(bytes(range(32)))
_PACKET_BYTES = 548  # What the smallest MTU leaves.
_PAYLOADS = [b"short", bytes(range(200)) * 3, b"last"]


def seeds():
    return [_record(scene, lossy) for scene in _SCENES for lossy in (False, True)]


def _record(scene, lossy):
    world = World(0)
    near, recording = _Near(world, scene), Recording(scene, world)
    far = EngineNode(world, first_number=2**32 - 2, keys=near.keys, packet_bytes=_PACKET_BYTES)
    receive, originals = near.receive, iter([False, True, False, True, True])
    opener = Sealer(near.keys, EngineCounters(), 2, Random(0))

    def note(datagram):
        recording.add(_PACKET, *opener.open([datagram], near.path.port))
        receive(datagram)

    near.receive = note
    world.drops = lambda _, __, datagram: lossy and is_original(datagram) and next(originals, False)
    world.run_for(0.1)
    for payload in _PAYLOADS:
        recording.add(_SEND, payload)
        near.send(payload)
        far.send(payload)
        world.run_for(0.02)
    far.engine.leave(far.clock())
    far.wake_by(0)
    world.run_for(0.001)
    recording.add(_OUTSIDER, _plain_heartbeat(near.path))
    recording.add(_PACKET, packets.write_control(packets.SPMR, near.run, near.path.port, b"", []))
    if scene == _PLAIN:
        recording.add(_PACKET, _plain_heartbeat(near.path))
        recording.add(_PACKET, *packets.write_data(7, near.path.port, 1, 0, b"plain", 99))
    return recording.script()


def _plain_heartbeat(path):
    fields = bytes(12) + b"\0\2\0\0" + bytes(16)  # With an IPv6 address.
    return packets.write_control(packets.SPM, 7, path.port, fields, [])


def mutate(data, rng):
    changes = dict.fromkeys([_PACKET, _ALTERED, _OUTSIDER, _RAW], _changed_packet)
    return changed_script(data, rng, changes | {_SEND: None})


def _changed_packet(packet, rng):
    if rng.random() < 0.3 or len(packet) < 20:
        return changed_bytes(packet, rng)
    at = rng.choice([rng.randrange(16, min(len(packet), 44), 4), rng.randrange(len(packet) - 3)])
    step = rng.choice([-1, 1]) * rng.choice([1, 2, 3, 600, 20_000, 2**31 - 1, 2**31])
    word = (int.from_bytes(packet[at : at + 4]) + step) % 2**32
    return packet[:at] + word.to_bytes(4) + packet[at + 4 :]


def run(data):
    world = World(0)
    near = _Near(world, scene_of(data) % len(_SCENES))
    _Reader(world)
    insider, outsider = (
        Sealer(keys, EngineCounters(), 2, Random(0)) for keys in (near.keys, [_OTHER_KEY])
    )
    for verb, body in play(data, world):
        if verb == _SEND:
            near.send(body)
        elif verb == _PACKET:
            near.receive(_sealed(body, insider))
        elif verb == _ALTERED:
            near.receive_false(_altered(_sealed(body, insider), sum(body)))
        else:
            near.receive_false(_sealed(body, outsider) if verb == _OUTSIDER else body)
    world.run_for(0.01)
    delivered = [one for inbox in near.inbox.values() for one in inbox if one != LOST]
    assert sum(map(len, delivered)) <= len(data), "more was delivered than was sent"
    return delivered[: len(_PAYLOADS)] == _PAYLOADS and not near.counters.dropped_malformed


def _sealed(packet, sealer):
    packet = with_checksum(packet) if len(packet) >= 8 else packet
    try:
        packets.read_packet(packet)
    except DecodeError:
        return packet  # Only the engine's own are ever sealed, so the sealer trusts their lengths.
    return sealer.seal([packet])[0]


def _altered(datagram, choice):
    """Any bit but those of the checksum, which is put right again."""
    if len(datagram) < 8:
        return datagram
    at, bit = divmod(choice % (8 * (len(datagram) - 2)), 8)
    changed = bytearray(datagram)
    changed[at if at < 6 else at + 2] ^= 1 << bit
    return with_checksum(bytes(changed))


class _Reader(Node):
    """Whatever the engine has heard, what it says is sound."""

    def receive(self, datagram):
        packet = packets.read_packet(datagram)
        if packet.type == packets.SPM:
            control_packets.read_heartbeat(packet)
        elif packet.type in (packets.NAK, packets.NCF):
            control_packets.read_nak(packet)


class _Near(Sleeps, EngineNode):
    def __init__(self, world, scene):
        super().__init__(world, keys=[_KEY] * (scene == _KEYED), packet_bytes=_PACKET_BYTES)
        self.run = self.engine.identity.incarnation
        if scene == _PLAIN:
            arguments = (self.engine.identity, self.path, self.limits, Random(0), self.clock())
            self.engine = Engine(*arguments, accept_plain=True)
            self.make_stack(self.engine, self.limits, Random(0))

    def receive_false(self, datagram):
        if self.keys:
            assert self.sealer.open([datagram], self.path.port) == [], "a forgery was opened"
        else:
            self.receive(datagram)
