"""The input of the targets that hold a conversation: a byte that picks the scene, then turns.

A mark parts the turns, not a length, so that an edit to one leaves the others whole.
"""

from typing import NamedTuple

from tests.fuzz.mutation import changed_bytes

_MARK = b"\xfe|\xfd|"
_WAIT_BYTES = 3
_MAX_TURNS = 100
_MAX_S = 8.0  # Over two leases.
_WAITS_US = [0, 100, 5_000, 300_000, 3_200_000]
_STEPS_PER_S = 3000  # A loop that never sleeps takes 50,000 in the simulation.
_FREE_STEPS = 1000


class Turn(NamedTuple):
    verb: bytes
    wait_us: int  # Since the turn before.
    body: bytes = b""


class Recording:
    def __init__(self, scene, world):
        self._scene, self._world, self._turns = scene, world, []
        self._last_us = round(world.now * 1e6)

    def add(self, verb, body=b""):
        now_us = round(self._world.now * 1e6)
        self._turns.append(Turn(verb, now_us - self._last_us, body))
        self._last_us = now_us

    def script(self):
        return _write(self._scene, self._turns)


class Sleeps:
    """For a simulated node: it fails once it is busy with nothing to do."""

    _steps = 0

    def step(self):
        self._steps += 1
        assert self._steps < _FREE_STEPS + _STEPS_PER_S * self.world.now, "it never sleeps"
        super().step()


def scene_of(script):
    return sum(script[:1])


def bodies_in(script):
    return [turn.body for turn in _read(script)]


def play(script, world):
    """Yield each turn's verb and body when its time has come."""
    for verb, wait_us, body in _read(script):
        if wait_us:
            world.run_for(min(wait_us / 1e6, max(0.001, _MAX_S - world.now)))
        yield verb, body


def changed_script(script, rng, changes):
    """`changes` has each verb, and what changes its body if it has one."""
    turns = _read(script) or [Turn(rng.choice(list(changes)), 0)]
    for _ in range(rng.choice([1, 1, 2, 4])):
        index, chance = rng.randrange(len(turns)), rng.random()
        turn = turns[index]
        if chance < 0.08:
            turns.insert(rng.randint(0, len(turns)), turn)
        elif chance < 0.14 and len(turns) > 1:
            del turns[index]
        elif chance < 0.22:
            turns[index] = turn._replace(wait_us=rng.choice(_WAITS_US))
        elif chance < 0.3:
            turns.insert(index, turn._replace(verb=rng.choice(list(changes))))
        else:
            index = rng.choice([at for at, one in enumerate(turns) if one.body] or [index])
            change = changes.get(turns[index].verb) or changed_bytes
            turns[index] = turns[index]._replace(body=change(turns[index].body, rng))
    return _write(scene_of(script), turns)


def _read(script):
    return [
        Turn(piece[:1], int.from_bytes(piece[1 : 1 + _WAIT_BYTES]), piece[1 + _WAIT_BYTES :])
        for piece in script.split(_MARK)[1 : 1 + _MAX_TURNS]
    ]


def _write(scene, turns):
    pieces = [verb + wait_us.to_bytes(_WAIT_BYTES) + body for verb, wait_us, body in turns]
    return _MARK.join([bytes([scene]), *pieces])
