"""Editors that race: the two publishers, which are on different hosts, and the async display.

All have the same clock. In each period they read one stand's revision at the same moment, and edit
that stand a little later.
"""

import itertools
import time
from random import Random

import anyio

from tests.checker.batch_writers import DOMAIN, SETS, stand_of
from tests.checker.journal import now

_PERIOD_S = 0.5
_THINKING_S = 0.05
_TIMEOUT_S = 1


class Editor:
    def __init__(self, program):
        self._program = program
        self._rng = Random(f"{program.seed} {program.name} edits")
        self._numbers = itertools.count(1)

    def choose(self, watch):
        """The arguments of this period's edit, or None if the watch lacks its stand."""
        tag = stand_of(SETS[round(now() / _PERIOD_S) % len(SETS)])
        if (shown := watch.objects.get(tag)) is None:
            return None
        write = f"{self._program.name}:edit{next(self._numbers)}"
        changes = {"write": write, "is_forbidden": self._rng.random() < 0.1}
        return {
            "tag": tag,
            "changes": changes,
            "if_revision": shown.revision,
            "timeout": _TIMEOUT_S,
        }


def _until_next_period():
    return -now() % _PERIOD_S


def edit_threaded(program, bus):
    editor, domain = Editor(program), bus.domain(DOMAIN)
    with program.call("watch") as opening:
        watch = domain.watch("STAND.>", callback=lambda _: None)
    while not program.terminated and not opening["error"]:
        time.sleep(_until_next_period())
        if edit := editor.choose(watch):
            time.sleep(_THINKING_S)
            with program.call("edit", **edit) as outcome:
                outcome["revision"] = domain.edit(**edit)


async def edit_async(program, bus, tasks):
    async def follow():
        async for _ in watch:
            pass

    editor, domain = Editor(program), bus.domain(DOMAIN)
    with program.call("watch"):
        watch = await domain.watch("STAND.>")
    tasks.start_soon(follow)
    while True:
        await anyio.sleep(_until_next_period())
        if edit := editor.choose(watch):
            await anyio.sleep(_THINKING_S)
            with program.call("edit", **edit) as outcome:
                outcome["revision"] = await domain.edit(**edit)
