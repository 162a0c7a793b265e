"""Writes batches and takes edits, on a thread of each owner and of each member.

Each owner has a set of objects in the domain TOWER, and the members share one as a standby group:

    FLIGHT.<set>.<n>     Every batch writes them all, with its id in the attribute `write`.
    TOKEN.<set>.<name>   Every batch writes one too. Some delete it and create another.
    STAND.<set>.0        Editors change it. Its attribute `edits` lists the last that were applied.
"""

import contextlib
import itertools
from random import Random

import odsbus
from tests.checker.journal import loggable, now

DOMAIN = "TOWER"
GROUP = "group"
SETS = ("owner1", "owner2", GROUP)
PERIOD_S = 0.5
LISTED_EDITS = 8


def set_of(tag):
    return tag.split(".")[1]


def flights_of(set_name):
    return [f"FLIGHT.{set_name}.{number}" for number in range(3)]


def stand_of(set_name):
    return f"STAND.{set_name}.0"


class BatchWriter:
    def __init__(self, program, bus, set_name):
        self.objects, self.conflicts = {}, {}
        self.must_write_stand = False
        self._program, self._domain = program, bus.domain(DOMAIN)
        self._set, self._flights, self._stand = set_name, flights_of(set_name), stand_of(set_name)
        self._rng = Random(f"{program.seed} {program.name} batches")
        self._numbers = itertools.count(1)

    def on_edit(self, edit):
        write = edit.changes["write"]
        self._program.log("asked", tag=edit.tag, write=write, value=edit.attributes)
        if edit.changes.pop("is_forbidden"):
            raise ValueError("this edit is forbidden")
        edit.changes["edits"] = [*edit.attributes["edits"], write][-LISTED_EDITS:]

    def write_some(self):
        for _ in range(self._rng.choice([0, 1, 1, 2])):
            if not self._program.finishing or self._stand not in self.objects:
                self.write_batch()

    def report(self):
        if stand := self.objects.get(self._stand):
            before, revision, value = now(), stand.revision, stand.attributes
            if stand.owned and stand.revision == revision:
                self._program.log(
                    "stand", before=before, tag=stand.tag, revision=revision, value=value
                )

    def write_batch(self):
        rng, number, objects = self._rng, next(self._numbers), dict(self.objects)
        write = f"{self._program.name}:batch{number}"
        value = {"write": write, "is_shown": number % 8 != 0}
        value |= rng.choice([{}, {"note": number}])
        padded = value | {"padding": bytes(rng.choice([1, 1, 1500]))}
        deleted = sorted(tag for tag in objects if tag.startswith("TOKEN"))
        keeps_token = len(deleted) == 1 and rng.random() < 0.6
        token = deleted.pop() if keeps_token else f"TOKEN.{self._set}.{self._program.name}.{number}"
        tags = [*self._flights, token]
        had = {tag: one.attributes["write"] for tag, one in objects.items() if tag != self._stand}
        fields = {"tags": tags, "deleted": deleted, "had": had, "conflicts": self.conflicts}
        with self._program.call("batch", value=value, **fields):
            with self._domain.batch() as batch:
                for tag in rng.sample(tags + deleted, len(tags + deleted)):
                    if tag in deleted:
                        batch.delete(objects.pop(tag))
                    elif tag in objects:
                        batch.update(objects[tag], padded, remove=list({"note"} - value.keys()))
                    else:
                        objects[tag] = batch.create(tag, padded)
                self._add_stand(batch, objects, write)
            self.objects, self.conflicts, self.must_write_stand = objects, {}, False

    def _add_stand(self, batch, objects, write):
        draw, stand = self._rng.random(), objects.get(self._stand)
        if stand is None:
            value = {"write": write, "edits": []}
            on_edit = None if self._set == GROUP else self.on_edit  # The group has its own.
            objects[self._stand] = batch.create(self._stand, value, on_edit=on_edit)
        elif self.must_write_stand or draw < 0.05:
            batch.update(stand, {"write": write})
        elif draw < 0.1:  # The wrong revision makes the whole batch fail.
            batch.update(stand, {"write": write}, if_revision=0)


def write_as_owner(program, bus):
    writer = BatchWriter(program, bus, program.name.partition(".")[0])
    for _ in program.ticks(PERIOD_S):
        # The predecessor's batch can win, if a stopped daemon reads it late.
        if not all(one.owned for one in writer.objects.values()):
            writer.objects = {tag: one for tag, one in writer.objects.items() if one.owned}
            program.log("tenure", set=program.name.partition(".")[0])
        writer.write_some()
        writer.report()


def write_as_member(program, bus):
    writer, domain = BatchWriter(program, bus, GROUP), bus.domain(DOMAIN)
    is_heavier, is_active, idle_until = program.name.startswith("member1."), False, 0
    if is_heavier:  # It joins late, so that every round has a takeover.
        with program.call("watch"), domain.watch(stand_of(GROUP)) as watch:
            next((event for event in watch if isinstance(event, odsbus.Created)), None)
    with program.call("standby") as outcome:
        group = domain.standby(
            "strips", f"*.{GROUP}.>", weight=int(is_heavier), on_edit=writer.on_edit
        )
    waiting = None
    while not program.terminated and not outcome["error"]:
        event, waiting = waiting or _next_event(group, PERIOD_S), None
        if event is None:
            if is_active and now() > idle_until:
                writer.write_some()
            if group.active:
                writer.report()
            continue
        program.log("tenure", set=GROUP)
        if is_active := isinstance(event, odsbus.Active):
            objects = {tag: loggable(one.attributes) for tag, one in event.objects.items()}
            if waiting := _next_event(group, 0):  # A merge may have come between two handles.
                continue
            writer.objects = dict(event.objects)
            writer.conflicts = {
                tag: [one["write"] for one in versions if one]
                for tag, versions in event.conflicts.items()
            }
            program.log("inherited", objects=objects, conflicts=writer.conflicts, term=event.term)
            writer.must_write_stand = True
            if event.conflicts or not event.objects:
                writer.write_batch()
            else:  # Sometimes displays get time to show what was inherited.
                idle_until = now() + program.rng.choice([0, 0, 2])
        else:
            writer.objects = {}


def _next_event(group, timeout):
    with contextlib.suppress(odsbus.Timeout, odsbus.Closed):
        return group.get(timeout=timeout)
    return None
