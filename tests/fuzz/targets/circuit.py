"""The parcels of another site's daemon, to a daemon with a program on it."""

from odsbus._client.core.relay import Parcel, RelayCore
from odsbus._protocol import frames, kinds
from odsbus._protocol.kinds import BATCH_PREFIX
from odsbus._protocol.records import Batch, Cursor, context
from tests.fuzz.dialogues import ACT, SCENES, Daemon, Program, converse
from tests.fuzz.mutation import changed_bytes, changed_records
from tests.fuzz.script import Recording, changed_script, play, scene_of
from tests.simulation.world import World

_PARCEL = b"p"
_HEAD = frames.EVENTS_HEADER.size
_SCENES = [scene for scene in SCENES if scene // 2 != 2]  # That pair shares a listener's name.


class _End:
    """One end of a circuit, with no router."""

    def __init__(self, host, site, far_site):
        self.host, self.forward, self.is_open = host, lambda _: None, True
        host.site = site
        self._core = RelayCore(host.clock, site.encode())
        self._connection = host.accept(self)
        self._core.handle_connected()
        self._write()
        host.world.run_for(0.01)
        for wait_s in (0.001, 0.0002):  # The first makes it look for other hosts, and is refused.
            self._circuit = self._core.open(site, far_site, 1, [">"], [">"])
            self._write()
            host.world.run_for(wait_s)

    def send(self, parcel):
        if len(parcel) >= _HEAD:
            self._core.send(self._circuit, parcel)
            self._write()

    def receive(self, _, data):
        self._core.handle_bytes(data)
        events, self._core.events = self._core.events, []
        for event in events:
            if isinstance(event, Parcel):
                self.host.world.after(0.001, lambda parcel=event: self.forward(parcel.data))
            self.is_open = isinstance(event, Parcel)
        self._core.handle_tick()
        self._write()

    def _write(self):
        if output := self._core.poll_output():
            self.host.write(self._connection, output)


def _near_site(world):
    near = Daemon(world)
    return near, _End(near, "B", "A")


def seeds():
    return [_record(scene) for scene in _SCENES]


def _record(scene):
    world = World(0)
    (near, here), recording = _near_site(world), Recording(scene, world)
    program = Program(near, scene)
    far = Daemon(world)
    there = _End(far, "A", "B")
    here.forward = there.send
    there.forward = lambda parcel: recording.add(_PARCEL, parcel) or here.send(parcel)
    return converse(program, Program(far, scene ^ 1), recording)


def mutate(data, rng):
    return changed_script(data, rng, {_PARCEL: _changed_parcel, ACT: None})


def _changed_parcel(parcel, rng):
    if rng.random() < 0.3:
        return parcel[:_HEAD] + changed_records(parcel[_HEAD:], rng)
    try:
        batch, record = Batch(parcel[:_HEAD]), Cursor(parcel, _HEAD)
        while record.next():
            if record.kind == kinds.RELAYED:
                inner = changed_records(record.wrapped()[len(BATCH_PREFIX) :], rng)
                origin = context(kinds.ORIGIN_CONTEXT, record.context(kinds.ORIGIN_CONTEXT) or b"")
                batch.wrap(kinds.RELAYED, BATCH_PREFIX + inner, origin)
            else:
                batch.copy(record)
        changed = batch.take()
        return (
            changed if changed != parcel else parcel[:_HEAD] + changed_records(parcel[_HEAD:], rng)
        )
    except ValueError:
        return changed_bytes(parcel, rng)


def run(data):
    world = World(0)
    near, here = _near_site(world)
    program = Program(near, scene_of(data))
    for verb, body in play(data, world):
        if verb == _PARCEL:
            here.send(body)
        elif verb == ACT:
            program.act()
    world.run_for(0.01)
    is_sound = program.is_content and here.is_open
    near.check_serves()
    assert not program.core.goodbye_reason
    return is_sound
