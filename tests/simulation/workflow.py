"""A random day of certified messages, calls and hot standby, while things break."""

import itertools
from collections import Counter, defaultdict
from functools import partial

import odsbus
from odsbus._client.core import waiting_steps
from odsbus._client.core.certified.commits import CommitBatch
from tests.simulation.day import LEASE_S, Day
from tests.simulation.hosts import Client

_LISTENERS = {"engine": "WF.>", "audit": "WF.odd"}
_RESTARTS = {"daemon", "machine", "stop"}
_SILENCES = {"hang", "freeze", "net", "slow"}


def _subject(number):
    return "WF.odd" if number % 2 else "WF.even"


class Publisher(Client):
    """It numbers its messages. After a crash it sends again those that it had no answer to."""

    def __init__(self, day, host, name):
        super().__init__(host, name)
        self.day, self.busy = day, False

    def again(self):
        return Publisher(self.day, self.host, self.name)

    def act(self):
        if self.busy:
            return
        day, batch, self.busy = self.day, CommitBatch(), True
        last = max(day.attempted[self.name], day.stored[self.name] + day.rng.choice([1, 1, 5]))
        day.attempted[self.name] = last
        for number in range(day.stored[self.name] + 1, last + 1):
            batch.publish(_subject(number), number, None, str(number), None)
        self.run(self.core.commits.commit(batch, None), partial(self._handle_stored, last))

    def _handle_stored(self, last, outcome):
        outcome.result()
        self.day.stored[self.name], self.busy = last, False


class Nameless(Publisher):
    """It gives no ids, so only the client library keeps its messages from being stored twice."""

    def again(self):
        self.day.attempted[self.name] = 0
        return Nameless(self.day, self.day.rng.choice(self.day.hosts), self.day.new_name())

    def act(self):
        if not self.busy:
            number, self.busy = self.day.stored[self.name] + 1, True
            batch = CommitBatch().publish(_subject(number), number, None, None, None)
            self.run(self.core.commits.commit(batch, None), partial(self._handle_stored, number))


class Listener(Client):
    """It applies each message to the day's database once, and acknowledges it sooner or later."""

    def __init__(self, day, host, name):
        super().__init__(host, name)
        self.day, self.inbox = day, None
        self.unacknowledged, self.unflushed, self.handed = [], [], set()
        self.act()

    def again(self):
        day = self.day
        host = day.rng.choice(day.home_of(self.name)) if day.listeners_move else self.host
        return Listener(self.day, host, self.name)

    def act(self):
        if self.inbox is None or self.inbox.ended:  # Its last holder's death was not yet known.
            self.handed.clear()
            self.inbox = self.subscribe(self._apply, _LISTENERS[self.name], self.name)
        rng = self.day.rng
        rng.shuffle(self.unacknowledged)
        while self.unacknowledged and rng.random() < 0.9:
            self._acknowledge(self.unacknowledged.pop())
        if rng.random() < 0.5:
            keys, self.unflushed = self.unflushed, []
            self.run(waiting_steps.flush(self.core, None), lambda _: self.day.flushed.update(keys))

    def _apply(self, message):
        day = self.day
        assert isinstance(message, odsbus.Message), message
        key = (self.name, message.publisher, message.value)
        assert key not in self.handed, f"{key} came twice on one subscription"
        assert day.listeners_move or key not in day.flushed, f"{key} came after its flushed ack"
        assert day.faults or not message.redelivered, f"{key} is marked, and nothing broke"
        assert day.ids.setdefault(key, message.id) == message.id, f"{key} was stored twice"
        self.handed.add(key)
        effects = day.effects[key[:2]]
        if message.value in effects:
            assert message.redelivered, f"{key} came again without its mark"
            day.redeliveries += 1
        else:
            step = 2 if self.name == "audit" else 1
            assert message.value == 1 + step * len(effects), f"{key} is out of order: {effects}"
            effects.append(message.value)
        if day.rng.random() < 0.8:
            self._acknowledge(message)
        else:
            self.unacknowledged.append(message)

    def _acknowledge(self, message):
        message.ack()
        self.unflushed.append((self.name, message.publisher, message.value))


class Member(Client):
    """It serves a subject and calls it, and keeps the group's objects while it is active.

    Each write adds its number to the object's `log`, which so shows the writes that led to it.
    """

    def __init__(self, day, host, name):
        super().__init__(host, name)
        self.day, self.objects, self.weight = day, {}, day.rng.randrange(3)
        self.term = None
        self.serve(self._run_call, ["ILS", "*"])
        self.membership = self.join(self._take_role, "fdps", "FDS.*", self.weight)

    def again(self):
        return Member(self.day, self.day.rng.choice(self.day.home_of("group")), self.day.new_name())

    def act(self):
        day = self.day
        number, timeout_s = next(day.call_numbers), day.rng.choice([0.5, 5])
        day.deadlines[number] = self.world.now + timeout_s
        call = self.core.calls.invoke("ILS", "m", [number], timeout_s)
        self.run(call, partial(self._handle_reply, number))
        if self.membership.active and day.rng.random() < 0.3:
            tag = f"FDS.{day.rng.randrange(6)}"
            if tag not in self.objects:
                self.objects[tag] = self.create(tag, {"log": [day.writes.add(tag)]})
            elif not self.objects[tag].ended:
                self._delete(tag)
        self.write_objects(share=0.4)

    def write_objects(self, share=1):
        for owned in self.objects.values() if self.membership.active else ():
            if not owned.ended and self.day.rng.random() < share:
                owned.set("log", [*owned.copy_attributes()["log"], self.day.writes.add(owned.tag)])
        self.write()

    def _delete(self, tag):
        self.day.writes.add_deletion(tag, self.objects[tag].copy_attributes()["log"])
        self.core.ownership.delete(self.objects.pop(tag))

    def _take_role(self, event):
        day, is_active = self.day, isinstance(event, odsbus.Active)
        self.objects = dict(event.objects) if is_active else {}
        day.takeovers += bool(self.objects)
        if is_active:
            day.check_term(self, event.term)
            for tag, versions in event.conflicts.items():
                day.writes.report(tag, versions)
                if (
                    self.membership.active
                    and not self.objects[tag].ended
                    and day.rng.random() < 0.2
                ):
                    self._delete(tag)

    def _run_call(self, _, number):
        day = self.day
        day.runs[number].append(self.name)
        assert day.runs[number].count(self.name) == 1, f"call {number} ran twice"
        assert number not in day.unserved, f"call {number} ran after NoServant"
        late_s = self.world.now - day.deadlines.get(number, self.world.now)
        assert late_s <= day.transit_s(), f"call {number} started {late_s:.3f} s after its deadline"
        return -number

    def _handle_reply(self, number, outcome):
        if isinstance(outcome.error, odsbus.NoServant):
            self.day.unserved.add(number)
            assert not self.day.runs[number], f"call {number} ran, and got NoServant"
        elif outcome.error is None or not self.day.faults:
            assert outcome.result() == -number


class Writes:
    """What the members of the group wrote and deleted, and what they were told was in conflict."""

    def __init__(self, world):
        self.conflicts = 0
        self._world = world
        self._made = {}  # By number: tag and time.
        self._deletions = []  # Tag, the object's log, and time.
        self._accounted_for = set()  # Knowingly deleted, or reported.
        self._deletion_reported_at = {}  # By tag.

    def add(self, tag):
        self._made[len(self._made)] = (tag, self._world.now)
        return len(self._made) - 1

    def add_deletion(self, tag, log):
        self._deletions.append((tag, log, self._world.now))
        self._accounted_for.update(log)

    def report(self, tag, versions):
        self.conflicts += 1
        for version in versions:
            if version is None:
                self._deletion_reported_at[tag] = self._world.now
            else:
                self._accounted_for.update(version["log"])
                # A version that was created after a deletion stands for that deletion too.
                created_at = self._made[version["log"][0]][1]
                known_at = self._deletion_reported_at.get(tag, 0)
                self._deletion_reported_at[tag] = max(known_at, created_at)

    def undone(self, logs, since):
        """Of what was done after `since`, given each tag's log at the end."""
        kept = self._accounted_for.union(*logs.values())
        found = [
            f"write {number} to {tag} at {at:.3f} is lost"
            for number, (tag, at) in self._made.items()
            if at > since and number not in kept
        ]
        return found + [
            f"{tag} was deleted at {at:.3f}, and is back"
            for tag, log, at in self._deletions
            if at > since
            and logs.get(tag, [None])[0] == log[0]
            and self._deletion_reported_at.get(tag, 0) < at
        ]


class Workflow(Day):
    def __init__(self, seed, faults=True, loss=None):
        super().__init__(seed, faults, loss)
        self.listeners_move = self.rng.random() < 0.5
        self.stored, self.attempted = Counter(), Counter()  # The last number, by publisher.
        self.effects, self.ids, self.flushed = defaultdict(list), {}, set()
        self.runs, self.unserved, self.call_numbers = defaultdict(list), set(), itertools.count(1)
        self.redeliveries = self.takeovers = 0
        self.deadlines, self.writes = {}, Writes(self.world)
        if self.rng.random() < 0.4:  # Then nothing is ever lost for good, so every write counts.
            self.kinds_of_fault = ("hang", "freeze", "net", "net", "net", "slow")
        self._highest_term, self._unfenced_at, self._member_killed_at = 0, -99, -99
        self._names = itertools.count(1)
        self._display = None

    def new_name(self):
        return f"program{next(self._names)}"

    def home_of(self, name):
        return self.hosts

    def run(self, busy_s=10):
        world, rng = self.world, self.rng
        with world.naming_the_seed():
            self._start_programs()
            world.every(0.02, self._check)
            for _ in range(rng.randint(1, 10) if self.faults else 0):
                world.after(rng.uniform(0, busy_s), self._break_something)
            end = world.now + busy_s
            while world.now < end:
                program = rng.choice(self.programs)
                if not program.frozen:
                    program.act()
                world.run_for(rng.choice([0, 0.001, 0.02, 0.2]))
            self._heal()
            world.run_for(LEASE_S + 1)
            self._display = Client(rng.choice(self.hosts), "display").watch(lambda _: None)
            self._check_settled(within_s=15)
            members = self._of(Member)
            replies = members[0].finish(members[0].core.calls.invoke_all("ILS", "m", [0], None, 1))
            assert replies.values == {member.name: 0 for member in members}
        return self

    def _start_programs(self):
        choose, world = self.rng.choice, self.world
        world.run_until(lambda: all(self._knows_all(host) for host in self.hosts), 5)
        listeners = [Listener(self, choose(self.home_of(name)), name) for name in _LISTENERS]
        members = [Member(self, choose(self.home_of("group")), self.new_name()) for _ in range(3)]
        world.run_until(lambda: all(one.opening.done for one in listeners), 10)
        self.programs = [*listeners, *members, Nameless(self, choose(self.hosts), self.new_name())]
        self.programs += [Publisher(self, choose(self.hosts), name) for name in ("fdps", "aman")]

    def _knows_all(self, host):
        return host.core.ready and len(host.core.engine.members.peers) == len(self.hosts) - 1

    def _kill_program(self, program):
        program.kill()
        if isinstance(program, Member):
            self._member_killed_at = self.world.now
        self.programs[self.programs.index(program)] = program.again()

    def _of(self, kind):
        return [program for program in self.programs if isinstance(program, kind)]

    def transit_s(self):
        """The quickest way through the network, which no host can measure."""
        return 0.04

    def check_term(self, member, term):
        if term != member.term and self._has_witnesses() and member.membership.active:
            assert term > self._highest_term, f"{member.name} has the old term {term}"
        member.term, self._highest_term = term, max(term, self._highest_term)

    def _check(self):
        active = [one.name for one in self._of(Member) if one.membership.active]
        if self._has_witnesses() or not (self.faults_struck & _SILENCES or self.world.loss):
            assert len(active) <= 1, f"{active} are all active"

    def _has_witnesses(self):
        """No quorum can help on a bus of two, or against a member that a host has not heard of."""
        homes = self.home_of("group")
        with_members = {one.host.number for one in self._of(Member) if one.membership.watch.channel}
        for host in [one for one in homes if one.core and one.number in with_members]:
            known = [one for one in host.core.roster.sources.values() if one.is_near]
            has_all = len(known) == len(homes) >= 3
            if not (has_all and with_members <= {one.host for one in known if one.facts.groups}):
                self._unfenced_at = self.world.now
        return self.world.now - self._unfenced_at > LEASE_S

    def _differences(self):
        found = []
        for publisher in self._of(Publisher):
            if self.attempted[publisher.name] > self.stored[publisher.name]:
                publisher.act()
            found += [f"{publisher.name} still waits"] * publisher.busy
        for listener in self._of(Listener):
            listener.act()
            for name, last in self.stored.items():
                owed = range(1, last + 1, 2 if listener.name == "audit" else 1)
                if len(effects := self.effects[listener.name, name]) < len(owed):
                    found.append(f"{listener.name} has {len(effects)} of {len(owed)} from {name}")
        for host in self.hosts:
            if left := host.disk.ledger.scalar("SELECT count(*) FROM messages"):
                found.append(f"the ledger of {host.name} still holds {left}")
        return found + self._differences_in_group()

    def _differences_in_group(self):
        members = self._of(Member)
        active = [member for member in members if member.membership.active]
        if len(active) != 1 or active[0].weight < max(member.weight for member in members):
            return [f"active are {[(member.name, member.weight) for member in active]}"]
        owned = {tag: (one.copy_attributes(), False) for tag, one in active[0].objects.items()}
        shown = {
            tag: (one.attributes, one.stale) for tag, one in self._display.view.entries.items()
        }
        if self.faults_struck & _RESTARTS:  # Those who had them may all have gone.
            shown = {tag: one for tag, one in shown.items() if tag in owned or not one[1]}
        logs = {tag: attributes["log"] for tag, (attributes, _) in owned.items()}
        is_settled = self._display.view.synced and shown == owned
        if not is_settled:
            active[0].write_objects()
        if not is_settled:
            return [f"{active[0].name} owns {owned}, and the display shows {shown}"]
        # A crash can take the only copy of a write with it.
        since = max([self._member_killed_at, *self.lost_state_at.values()])
        return self.writes.undone(logs, since)
