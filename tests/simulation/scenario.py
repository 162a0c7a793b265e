"""A random day on a small bus: programs publish and watch while things break, then all heals."""

import itertools
from functools import partial

from odsbus._protocol.subjects import covers
from tests.oracle import Display, Listener, Truth
from tests.simulation.day import LEASE_S, Day
from tests.simulation.hosts import DOMAIN, Client, objects_of

_SLACK_S = 0.05
_WAKING_S = 0.45  # A program that was stopped takes this long to get the event for a dead daemon.
_TAGS = [f"{kind}.{number}" for kind in ("KEPT", "BRIEF") for number in range(4)]
_PATTERNS = [">", ">", "KEPT.*", "*.1", "BRIEF.2"]


class Program(Client):
    def __init__(self, host, name):
        super().__init__(host, name)
        self.objects = {}  # By tag: the handle, its life, and whether it is marked stale.
        self.displays = {}
        self.listener = None
        self.published = 0


class Scenario(Day):
    def __init__(self, seed, faults=True, loss=None, recorders=False):
        super().__init__(seed, faults, loss)
        self._has_recorders = recorders
        self.truth = Truth()
        self.kinds_seen = set()
        self._host_of, self._on_the_bus_since = {}, {}  # By life.
        self._lives_of = {tag: set() for tag in _TAGS}
        self._lives = itertools.count(1)
        self._names = itertools.count(1)
        for host in self.hosts:
            self._start_program(host)
            self._start_program(host)

    def run(self, busy_s=12):
        world, rng = self.world, self.rng
        with world.naming_the_seed():
            end = world.now + busy_s
            world.every(0.1, self._check)
            world.run_for(0.4)
            for _ in range(rng.randint(1, 8) if self.faults else 0):
                world.after(rng.uniform(0, busy_s), self._break_something)
            while world.now < end:
                self._act(rng.choice(self.programs))
                world.run_for(rng.choice([0, 0.001, 0.05, 0.2]))
            self._heal()
            world.run_for(LEASE_S + 1)
            self._check_settled(within_s=10)
            # A link that only looks mended would show on the next change, or to the next display.
            for program in self.programs:
                self._open_display(program, ">")
                self._publish(program)
                for tag in list(program.objects):
                    self._change(program, tag)
            world.run_for(0.1)
            self._check_settled(within_s=2)
        return self

    # What programs do.

    def _start_program(self, host):
        program = Program(host, f"program{next(self._names)}")
        self.programs.append(program)
        self.world.after(0.35, self._open_registrations, program)

    def _open_registrations(self, program):
        if program.alive and not program.frozen:
            self._open_display(program, self.rng.choice(_PATTERNS))
            program.listener = Listener(program.name)
            program.subscribe(program.listener, "news")
            if self._has_recorders and self.rng.random() < 0.4:
                program.keep(lambda _: None)

    def _open_display(self, program, pattern):
        display = Display(
            f"{program.name} on {program.host.name} ({pattern})", self.truth, lambda: self.world.now
        )
        names = self.rng.choice([None, None, ["life", "n"]])
        inbox = program.watch(display, pattern, names, self.rng.choice([None, None, 25]))
        program.displays[inbox] = (display, pattern, names)

    def _act(self, program):
        if program.frozen:
            return
        self._notice_losses(program)
        draw, tag = self.rng.random(), self.rng.choice(_TAGS)
        if draw < 0.25:
            self._publish(program)
        elif draw < 0.28:
            self._open_display(program, self.rng.choice(_PATTERNS))
        elif draw < 0.31 and program.displays:
            inbox = self.rng.choice(list(program.displays))
            self.kinds_seen |= program.displays.pop(inbox)[0].kinds
            program.close(inbox)
        elif draw < 0.5:
            owned_elsewhere = any(tag in other.objects for other in self.programs)
            if not owned_elsewhere or self.rng.random() < 0.3:
                self._create(program, tag)
        elif program.objects:
            self._write(program, self.rng.choice(list(program.objects)), draw)

    def _publish(self, program):
        program.published += 1
        program.publish("news", program.published)

    def _create(self, program, tag):
        if tag in program.objects:
            self.truth.end(program.objects[tag][1], self.world.now)
        life = next(self._lives)
        program.objects[tag] = (program.create(tag, {"life": life, "n": 0}), life, False)
        self._host_of[life] = program.host
        self._lives_of[tag].add(life)

    def _write(self, program, tag, draw):
        owned, life, _ = program.objects[tag]
        if draw < 0.56 and tag.startswith("BRIEF"):
            self.truth.deleted_tags.add(tag)
            self.truth.deleted_lives.add(life)
            self.truth.end(life, self.world.now)
            program.core.ownership.delete(program.objects.pop(tag)[0])
        elif draw < 0.58 and self.faults:
            owned.mark_stale()
            program.objects[tag] = (owned, life, True)
        else:
            self._change(program, tag)
        program.write()

    def _change(self, program, tag):
        owned, life, _ = program.objects[tag]
        n = owned.copy_attributes()["n"] + 1
        if self.rng.random() < 0.5:
            owned.set("n", n)
        else:
            owned.update({"n": n, self.rng.choice("ab"): self.rng.choice([n, "x" * 2000, None])})
        self.truth.written_at[life][n] = self.world.now
        program.objects[tag] = (owned, life, False)
        program.write()

    def _notice_losses(self, program):
        for tag, (owned, life, _) in list(program.objects.items()):
            if owned.ended:
                self.truth.end(life, self.world.now)
                del program.objects[tag]

    def _kill_program(self, program):
        program.kill()
        for _, life, _ in program.objects.values():
            self.truth.end(life, self.world.now)
        self.programs.remove(program)
        self._start_program(self.rng.choice(self.hosts))

    # What must hold.

    def _check(self):
        now = self.world.now
        wrong_before = now - LEASE_S - self._transit_s() - _SLACK_S
        self._note_objects_on_the_bus()
        for program in self.programs:
            is_awake = not program.frozen and now - program.thawed_at >= _WAKING_S
            if is_awake:
                self._notice_losses(program)
            for inbox, (display, pattern, _) in program.displays.items():
                # Even a program that was stopped could read these as its first action.
                read = {tag: (one.attributes, one.stale) for tag, one in objects_of(inbox).items()}
                display.check_nothing_wrong_is_live(wrong_before, read)
                if inbox.is_synced():
                    missing = inbox.missing_hosts()
                    self._check_lacks_nothing(display, pattern, read, wrong_before, missing)
                if is_awake:
                    display.check_nothing_wrong_is_live(wrong_before)
                    shown = inbox.view.entries.items()
                    folded = {tag: (one.attributes, one.stale) for tag, one in shown}
                    assert folded == display.objects, "watch.objects differs from its events"
                self.kinds_seen |= display.kinds

    def _check_lacks_nothing(self, display, pattern, read, created_before, missing):
        """A host's first object can be created unseen. The host is then only named as missing, or
        not at all if it had left the bus."""
        for owner in self.programs:
            for tag, (_, life, _) in owner.objects.items():
                since = self._on_the_bus_since.get(life, created_before)
                if since < created_before and matches(pattern, tag) and tag not in read:
                    is_named = owner.host.name in [name.split("@")[0] for name in missing]
                    is_named |= owner.host in self.stopped_cleanly
                    is_first = is_named and owner.host not in map(self._host_of.get, display.lives)
                    is_excused = is_first or tag in self.truth.deleted_tags
                    assert is_excused, f"{display.name} is synced, and lacks {tag}"

    def _note_objects_on_the_bus(self):
        """Since when each has been in its daemon without a break."""
        now, before, self._on_the_bus_since = self.world.now, self._on_the_bus_since, {}
        for owner in self.programs:
            core = owner.host.core
            for tag, (_, life, _) in owner.objects.items() if core else ():
                entry = core.subsystems.owners.table.get(f"{DOMAIN}.{tag}".encode())
                if entry and entry.writer and entry.attributes["life"] == life:
                    self._on_the_bus_since[life] = before.get(life, now)

    def _transit_s(self):
        """The quickest way through the network, which no host can measure."""
        return 0.0

    def _differences(self):
        owned, found = {}, []
        for program in self.programs:
            self._notice_losses(program)
            for tag, (handle, _, marked) in program.objects.items():
                found += [f"{tag} has two owners"] * (tag in owned)
                owned[tag] = (handle.copy_attributes(), marked)
        for program in self.programs:
            for display, pattern, names in program.displays.values():
                tags = filter(partial(matches, pattern), _TAGS)
                found += display.differences(
                    {tag: _only(names, *owned[tag]) for tag in owned}, tags
                )
            found += self._outlived_deletions(program)
            for other in self.programs if program.listener else ():
                if not program.listener.is_complete(other.name, other.published):
                    found.append(f"{program.name} lacks the last message of {other.name}")
        return found

    def _outlived_deletions(self, program):
        """What one display has seen deleted, no other may go on showing as stale, unless the tag
        has been created again and not deleted since."""
        deleted = self.truth.deleted_lives
        witnessed = {
            life
            for witness in self.programs
            for display, _, _ in witness.displays.values()
            for life, at in display.deleted_at.items()
            if at > self.lost_state_at.get(witness.host, -1)
            and witness.host.site == program.host.site
        }
        return [
            f"{display.name} still shows {tag}, which another has seen deleted"
            for display, _, _ in program.displays.values()
            for tag, (attributes, _) in display.objects.items()
            if attributes["life"] in witnessed & deleted
            and not any(life > attributes["life"] for life in self._lives_of[tag] - deleted)
        ]


def matches(pattern, tag):
    return covers(pattern.encode(), tag.encode())


def _only(names, attributes, marked):
    return {key: value for key, value in attributes.items() if not names or key in names}, marked
