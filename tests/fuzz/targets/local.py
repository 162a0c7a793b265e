"""The local protocol: a client's bytes to a daemon or, in half the scenes, the other way."""

from odsbus._protocol import frames
from odsbus._protocol.records import Cursor
from odsbus.daemons.host.clients.access_rules import AccessRule
from tests.fuzz.dialogues import ACT, SCENES, Daemon, Program, converse
from tests.fuzz.mutation import changed_any, changed_bytes, changed_records
from tests.fuzz.script import Recording, changed_script, play, scene_of
from tests.simulation.world import Node, World

# A frame's verb is its type, and it is given the right length.
_CONTROL, _DATA, _EVENTS = (bytes([kind]) for kind in (frames.CONTROL, frames.DATA, frames.EVENTS))
_RAW, _HANG_UP, _RESTRICT = b"r", b"h", b"g"
_PATTERNS = ("ODS.>", "WX.*", "WF.>", "ILS", "still.here")
_RULE = AccessRule(
    everyone=True,
    publish=_PATTERNS,
    subscribe=_PATTERNS,
    serve=_PATTERNS,
    names=("*",),
    inspect=True,
    admin=True,
)


def seeds():
    free = [_record(scene, False) for scene in range(2 * len(SCENES))]
    return free + [_record(scene, True) for scene in (1, 3, 5, len(SCENES))]


def _is_to_client(scene):
    return scene // len(SCENES) % 2 == 1


def _record(scene, restricted):
    world = World(0)
    daemon, recording = Daemon(world), Recording(scene, world)
    real = Program(daemon, scene)
    if restricted:
        recording.add(_RESTRICT)
        daemon.core.server.use_rules([_RULE])
    tapped, method = (real, "receive") if _is_to_client(scene) else (daemon, "write")
    give = getattr(tapped, method)

    def note(number, data):
        if tapped is daemon and daemon._clients[number] is not real and data is None:
            recording.add(_HANG_UP)
        elif data and (tapped is real or daemon._clients[number] is not real):
            for kind, body in frames.Framer().feed(data):  # The simulation writes whole frames.
                recording.add(bytes([kind]), body)
        give(number, data)

    setattr(tapped, method, note)
    return converse(real, Program(daemon, scene ^ 1), recording)


def mutate(data, rng):
    changes = {_CONTROL: changed_any, _DATA: changed_records, _EVENTS: _changed_events}
    return changed_script(data, rng, changes | dict.fromkeys([_RAW, _HANG_UP, _RESTRICT, ACT]))


def _changed_events(body, rng):
    head, records = body[: frames.EVENTS_HEADER.size], body[frames.EVENTS_HEADER.size :]
    if rng.random() < 0.1:
        return changed_bytes(head, rng) + records
    return head + changed_records(records, rng)


def run(data):
    world, scene = World(0), scene_of(data)
    daemon = _PlayedDaemon(world) if _is_to_client(scene) else Daemon(world)
    program = Program(daemon, scene)
    played = daemon if _is_to_client(scene) else _PlayedClient(daemon)
    for verb, body in play(data, world):
        if verb in (_CONTROL, _DATA, _EVENTS):
            played.say(frames.frame(verb[0], body))
        elif verb == _RAW:
            played.say(body[:3])  # A header may come in pieces.
            played.say(body[3:])
        elif verb == _HANG_UP:
            played.hang_up()
        elif verb == _RESTRICT and played is not daemon:
            daemon.core.server.use_rules([_RULE])
            daemon.wake_by(0)
        elif verb == ACT:
            program.act()
    world.run_for(0.01)
    is_sound = program.is_content and program.core.connected and not played.was_expelled
    if played is daemon:
        assert program.core.tick_s >= 0.001, "the client would never sleep"
        program.core.close()
    else:
        daemon.check_serves()
    return is_sound


class _Played:
    """The end whose bytes are the input. All that the real end says to it must be readable."""

    was_expelled = False

    def hear(self, data):
        for kind, body in self.framer.feed(data or b""):
            if kind == frames.CONTROL:
                self.was_expelled |= frames.read_control(body)["op"] == "goodbye"
            else:
                cursor = Cursor(body, frames.EVENTS_HEADER.size * (kind == frames.EVENTS))
                while cursor.next():
                    pass


class _PlayedClient(_Played):
    def __init__(self, daemon):
        self._daemon = daemon
        self._connect()

    def say(self, data):
        self._daemon.write(self._number, data)

    def hang_up(self):
        self.say(None)
        self._connect()

    def receive(self, number, data):
        if number == self._number:
            self.hear(data)

    def _connect(self):
        self._number, self.framer = self._daemon.accept(self), frames.Framer()


class _PlayedDaemon(_Played, Node):
    _number = 0

    def say(self, data):
        self._client.receive(self._number, data)

    def hang_up(self):
        self.say(None)

    def accept(self, client):
        self._client, self._number, self.framer = client, self._number + 1, frames.Framer()
        return self._number

    def write(self, number, data):
        self.hear(data)
