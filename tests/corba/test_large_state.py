"""A subscriber gets in sync with a state that it needs more than two leases to take."""

import itertools
import threading
import time

import pytest

OBJECTS, CALL_S, CHANGE_S, LEASE_MS = 300, 0.01, 0.03, 1500


class Picture:
    """What the calls so far have left on a display."""

    def __init__(self, program):
        self.live, self.is_synced, self.kinds = {}, False, []
        self._program = program

    def follow_until(self, condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline, (self.is_synced, len(self.live))
            kind, tag, *rest = self._program.next()
            self.kinds.append(kind)
            if kind in ("synced", "gap"):
                self.is_synced = kind == "synced"
            elif kind == "live" or (kind == "created" and not rest[1]):
                self.live[tag] = rest[0]
            elif kind != "changed":
                self.live.pop(tag, None)
            elif tag in self.live:
                self.live[tag] |= rest[0]


@pytest.mark.slow
@pytest.mark.parametrize("comes_later", [False, True], ids=["initial", "later"])
def test_changes_overtake_a_large_state_and_all_ends_right(program, gateway, fra, comes_later):
    picture, done = Picture(program), threading.Event()
    expected = {f"T.{number}": {"n": 0} for number in range(OBJECTS)}
    program.ask("delay", "display", CALL_S)
    if comes_later:
        program.subscribe(gateway, lease_ms=LEASE_MS)
        picture.follow_until(lambda: picture.is_synced)
    tracks = fra.create_all(expected)
    if not comes_later:
        program.subscribe(gateway, lease_ms=LEASE_MS)

    def move():
        """An object that is sent first, and one that is sent last."""
        for number, tag in enumerate(itertools.cycle([first, last])):
            if done.wait(CHANGE_S):
                return
            tracks[tag].set("n", number)
            expected[tag] = {"n": number}

    picture.follow_until(lambda: picture.live)
    first = next(iter(picture.live))
    *_, deleted, stale, last = [tag for tag in tracks if tag != first]
    tracks[deleted].delete()
    tracks[stale].mark_stale("no radar")
    del expected[deleted], expected[stale]
    mover = threading.Thread(target=move)
    mover.start()
    try:
        picture.follow_until(lambda: picture.is_synced and picture.live.keys() == expected.keys())
    finally:
        done.set()
        mover.join()
    last_creation = len(picture.kinds) - picture.kinds[::-1].index("created")
    assert "changed" in picture.kinds[:last_creation]
    picture.follow_until(lambda: picture.live == expected)
