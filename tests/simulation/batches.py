"""A random day of batches and edits: no half batch is ever seen, and no edit undoes another.

One backend, or a standby group, gives all flights the same `round` in each batch. The same batch
deletes one token and creates the next. Displays edit a counter, each from the revision it shows.
"""

import itertools
from collections import Counter
from functools import partial

import odsbus
from odsbus._client.core.objects.writes import PLAIN, Creation, WriteOptions
from odsbus._protocol.channel_specs import watched_keys
from odsbus._protocol.subjects import covers, object_key
from tests.checker.whole_batches import Batch, Batches
from tests.simulation.day import LEASE_S, Day
from tests.simulation.hosts import DOMAIN, Client, objects_of

COUNTER = "COUNTER"
_WATCHES = [
    {"tags": ">"},
    {"tags": ["FDS.>", "TOKEN.*", "*.0", COUNTER]},
    {"tags": ">", "max_rate": 4},
    {"tags": ["TOKEN.>", "FDS.*"], "attributes": ["round", "writer"], "max_rate": 20},
    {"tags": ["FDS.0", "TOKEN.*"]},
    {"tags": "FDS.1"},
    {"tags": "FDS.>", "where": {"is_even": True}},
    {"tags": "FDS.>", "where": {"is_even": True}, "max_rate": 4},
]


def allow(edit):
    pass


def _rounds(objects):
    return {tag: one["round"] for tag, (one, _) in objects.items() if tag != COUNTER}


def _brief(objects):
    return " ".join(
        f"{tag}={one.get('round')}{'*' * bool(stale)}" for tag, (one, stale) in objects.items()
    )


class Backend(Client):
    def __init__(self, day, host, name):
        super().__init__(host, name)
        self.day, self.objects, self.conflicts, self.membership = day, {}, {}, None
        self.take_edits()
        if day.has_standby:
            self.membership = self.join(self._handle, "fdps", ">", day.rng.randint(0, 1), allow)

    def _handle(self, event):
        self.objects = getattr(event, "objects", {})
        self.conflicts = getattr(event, "conflicts", {})
        if self.objects:
            held = {
                tag: (one.copy_attributes(), tag in self.conflicts)
                for tag, one in self.objects.items()
            }
            half = self.day.batches.half(_rounds(held), self.conflicts)
            assert not half, f"{self.name} has taken over half a batch: {half}: {_brief(held)}"
            self.day.counts["takeovers"] += 1

    def write_batch(self):
        if self.frozen or (self.membership and not self.membership.active):
            return
        self._read()
        day, number = self.day, next(self.day.rounds)
        values = {"round": number, "is_even": number % 2 == 0, "filler": day.filler}
        values["writer"] = self.name
        options = WriteOptions(removed=("note",))
        if day.rng.random() < 0.5:
            options, values = PLAIN, values | {"note": number}
        objects = {tag: one for tag, one in self.objects.items() if one.ended is None}
        had = {
            tag: [one["round"] for one in self.conflicts.get(tag, [owned.attributes]) if one]
            for tag, owned in objects.items()
            if tag != COUNTER
        }
        try:
            with self.batch() as batch:
                for tag in day.rng.sample(day.flights, len(day.flights)):
                    if tag in objects:
                        batch.update(objects[tag], values, options)
                    else:
                        objects[tag] = batch.create(object_key(DOMAIN, tag), Creation(values))
                if COUNTER not in objects:
                    creation = Creation({"count": 0}, on_edit=None if self.membership else allow)
                    objects[COUNTER] = batch.create(object_key(DOMAIN, COUNTER), creation)
                elif objects[COUNTER].status:  # It was taken over in doubt.
                    batch.update(objects[COUNTER], {}, PLAIN)
                if day.has_tokens:
                    for tag in [one for one in objects if one.startswith("TOKEN")]:
                        batch.delete(objects.pop(tag))
                    tag = f"TOKEN.{number}"
                    objects[tag] = batch.create(object_key(DOMAIN, tag), Creation(values))
        except odsbus.NotOwner:
            return
        self.objects, self.conflicts = objects, {}
        written, deleted = [one for one in objects if one != COUNTER], [*had.keys() - objects]
        is_odd = not values["is_even"]
        day.batches[number] = Batch(self.name, written, deleted, had, day.has_standby, is_odd)
        day.counts["batches"] += 1


class Display(Client):
    def __init__(self, day, host, name):
        super().__init__(host, name)
        self.day, self.folded = day, {}
        self.options = day.rng.choice(_WATCHES)
        self.inbox = self.watch(self._handle, **self.options)

    def _handle(self, event):
        if isinstance(event, odsbus.Created | odsbus.Live):
            self.folded[event.tag] = (dict(event.attributes), getattr(event, "stale", False))
        elif isinstance(event, odsbus.Changed):
            self.folded[event.tag][0].update(event.attributes)
            for name in event.removed:
                self.folded[event.tag][0].pop(name, None)
        elif isinstance(event, odsbus.Stale):
            self.folded[event.tag] = (self.folded[event.tag][0], True)
        elif isinstance(event, odsbus.Deleted):
            del self.folded[event.tag]
        self.day.counts["more"] += event.more
        if not event.more or self.day.rng.random() < 0.05:
            self.check(event)

    def watches(self, tag):
        return any(covers(one, object_key(DOMAIN, tag)) for one in watched_keys(self.inbox.spec))

    def check(self, event):
        entries = self.inbox.view.entries
        shown = {tag: (one.copy_attributes(), one.stale) for tag, one in entries.items()}
        if not event.more:
            assert shown == self.folded, f"{self.name}: watch.objects differs from its events"
        is_stale = self.inbox.staleness_test()
        read = {tag: (shown[tag][0], is_stale(one)) for tag, one in entries.items()}
        stale, has_filter = {tag for tag in read if read[tag][1]}, "where" in self.options
        half = self.day.batches.half(_rounds(read), stale, self.watches, has_filter)
        who = self.name, self.options, event.kind
        assert not half, f"{who} shows half a batch: {half}: {_brief(read)}"
        if "attributes" not in self.options and (entry := entries.get(getattr(event, "tag", ""))):
            self.day.note_revision(event.tag, *entry.copy_state())


class BatchDay(Day):
    def __init__(self, seed, faults=True, loss=None):
        super().__init__(seed, faults, loss)
        rng = self.rng
        self.has_standby, self.has_tokens = rng.random() < 0.5, rng.random() < 0.8
        self.flights = [f"FDS.{number}" for number in range(rng.choice([3] * 8 + [12, 12, 140]))]
        self.filler = rng.choice(["", "x" * 300])
        self.batches = Batches()
        self.rounds, self._names = itertools.count(1), itertools.count(1)
        self.counts = Counter()
        self._states, self._edited = {}, set()
        self.programs = [self._backend(one) for one in self._homes()[: 1 + self.has_standby]]
        self.programs += [self._display(host) for host in self.hosts]

    def run(self, busy_s=12):
        world, rng = self.world, self.rng
        with world.naming_the_seed():
            end = world.now + busy_s
            world.run_for(0.5)
            for _ in range(rng.randint(1, 6) if self.faults else 0):
                world.after(rng.uniform(0, busy_s), self._break_something)
            while world.now < end:
                self._act()
                world.run_for(rng.choice([0, 0.001, 0.05, 0.3]) * (1 + len(self.flights) // 30))
            self._heal()
            world.run_for(2 * LEASE_S)
            self.programs.append(self._display(rng.choice(self.hosts)))
            self._check_settled(within_s=15)
        return self

    def note_revision(self, tag, attributes, times, revision):
        assert revision and times.keys() == attributes.keys(), f"{tag} lacks a stamp: {times}"
        state = self._states.setdefault((tag, revision), (attributes, times))
        assert state == (attributes, times), f"{tag} has two states of one revision"

    def _homes(self):
        """The hosts on which backends run."""
        return self.hosts

    def _backend(self, host):
        return Backend(self, host, f"backend{next(self._names)}")

    def _display(self, host):
        return Display(self, host, f"display{next(self._names)}")

    def _of_kind(self, kind):
        return [one for one in self.programs if isinstance(one, kind)]

    def _act(self):
        draw = self.rng.random()
        if draw < 0.6:
            for backend in self._of_kind(Backend):
                backend.write_batch()
        elif draw < 0.65:
            self._kill_program(self.rng.choice(self._of_kind(Display)))
        else:
            self._edit_twice()

    def _edit_twice(self):
        awake = [one for one in self._of_kind(Display) if not one.frozen]
        if not (showing := [one for one in awake if COUNTER in one.inbox.view.entries]):
            return
        seen, outcomes = objects_of(self.rng.choice(showing).inbox)[COUNTER], []
        for editor in self.rng.choices(awake, k=2):
            steps = editor.edit(COUNTER, {"count": seen.attributes["count"] + 1}, seen.revision)
            editor.run(steps, partial(self._note_edit, seen.revision, outcomes))

    def _note_edit(self, revision, outcomes, outcome):
        outcomes.append(outcome)
        self.counts[type(outcome.error).__name__ if outcome.error else "edits"] += 1
        if not outcome.error:
            assert revision not in self._edited, "two edits of one revision have succeeded"
            self._edited.add(revision)
        if len(outcomes) == 2 and not self.faults:
            assert {type(one.error) for one in outcomes} <= {type(None), odsbus.Conflict}
            self.world.after(0.5, self._check_was_edited, revision)

    def _check_was_edited(self, revision):
        assert revision in self._edited, "both edits of a revision were refused"

    def _kill_program(self, program):
        program.kill()
        self.programs.remove(program)
        if isinstance(program, Backend):
            self.programs.append(self._backend(self.rng.choice(self._homes())))
        else:
            self.programs.append(self._display(self.rng.choice(self.hosts)))

    def _differences(self):
        for backend in self._of_kind(Backend):
            backend.write_batch()
        self.world.run_for(0.5)
        owners = [one for one in self._of_kind(Backend) if one.objects]
        if len(owners) != 1:
            return [f"{len(owners)} backends have the objects"]
        held = {tag: owners[0].objects[tag].copy_state() for tag in self.flights}
        found = []
        for display in self._of_kind(Display):
            is_hidden = "where" in display.options and not held["FDS.0"][0]["is_even"]
            shown = {tag: one for tag, one in objects_of(display.inbox).items() if tag in held}
            for tag in [] if is_hidden else filter(display.watches, held):
                attributes, times, revision = held[tag]
                names = display.options.get("attributes", attributes)
                wanted = [{name: one[name] for name in names} for one in (attributes, times)]
                state = shown.pop(tag, None)
                got = state and [state.attributes, state.times, state.revision, state.owner]
                if got != [*wanted, revision, owners[0].name] or state.stale:
                    found.append(f"{display.name} {display.options} has {tag}: {got}, not {wanted}")
            found += [f"{display.name} still shows {tag}" for tag in shown]
        return found[:5]
