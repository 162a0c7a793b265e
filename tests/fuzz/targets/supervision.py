"""Supervision frames from a peer, to a host on two LANs."""

from odsbus._errors import DecodeError
from odsbus.transports.lans.supervision import LanSupervisor, SupervisionFrame
from odsbus.transports.msgpack_messages import decode
from tests.fuzz.mutation import changed_msgpack
from tests.fuzz.script import Recording, changed_script, play
from tests.simulation.world import World

_ON_A, _ON_B = b"a", b"b"
_OWN, _PEER, _PAYLOAD_BYTES, _INTERVAL_S = 1, 2, 480, 0.1


def seeds():
    scripts = []
    for lost in ((), range(3, 12), range(1, 20, 2)):
        world = World(0)
        recording = Recording(0, world)
        for number in range(20):
            for lan, verb in enumerate([_ON_A, _ON_B][: 2 - (number in lost)]):
                frame = SupervisionFrame(lan, number, ("e0", "e1"), (True, True), [(_OWN, 1, 3)])
                recording.add(verb, frame.encode())
            world.run_for(_INTERVAL_S)
        scripts.append(recording.script())
    return scripts


def mutate(data, rng):
    return changed_script(data, rng, dict.fromkeys([_ON_A, _ON_B], changed_msgpack))


def run(data):
    world, supervisor, is_sound = World(0), LanSupervisor(_OWN, ("e0", "e1"), _INTERVAL_S), True

    def poll():
        for payload in supervisor.poll_frames({_PEER}, _PAYLOAD_BYTES, world.now):
            assert len(payload) <= _PAYLOAD_BYTES
            decode(payload, SupervisionFrame)

    world.every(_INTERVAL_S, poll)
    for verb, body in play(data, world):
        try:
            supervisor.handle_frame(body, _PEER, int(verb == _ON_B), world.now)
        except DecodeError:
            is_sound = False
    for peer in supervisor.peers.values():
        assert "".join(peer.frame.interfaces).isprintable()
    return is_sound and bool(supervisor.peers)
