"""The batches of another host, which has joined, to a daemon with a program on it."""

from odsbus._protocol.kinds import BATCH_PREFIX
from tests.fuzz.dialogues import ACT, SCENES, Daemon, Program, converse
from tests.fuzz.mutation import changed_records
from tests.fuzz.script import Recording, changed_script, play, scene_of
from tests.simulation.engines import EngineNode
from tests.simulation.world import World

_BATCH, _RESTART, _CUT = b"b", b"r", b"c"


def seeds():
    return [_record(scene) for scene in SCENES]


def _record(scene):
    world = World(0)
    near, far, recording = Daemon(world), Daemon(world), Recording(scene, world)
    far.core.subsystems.stream.sent.connect(lambda payload, _: recording.add(_BATCH, payload))
    return converse(Program(near, scene), Program(far, scene ^ 1), recording)


def mutate(data, rng):
    return changed_script(
        data, rng, {_BATCH: _changed_batch, ACT: None, _RESTART: None, _CUT: None}
    )


def _changed_batch(batch, rng):
    return BATCH_PREFIX + changed_records(batch[len(BATCH_PREFIX) :], rng)


def run(data):
    world = World(0)
    near, far = Daemon(world), EngineNode(world)  # It draws the run that was recorded.
    program = Program(near, scene_of(data))
    for verb, body in play(data, world):
        if verb == _BATCH:
            far.send(body)
        elif verb == ACT:
            program.act()
        elif verb == _RESTART:
            far.start()
        elif verb == _CUT and world.blocked:
            world.heal()
        elif verb == _CUT:
            world.split([far])
    world.run_for(0.01)
    is_sound = program.is_content and not near.core.engine.counters.dropped_malformed
    near.check_serves()
    assert not program.core.goodbye_reason
    return is_sound
