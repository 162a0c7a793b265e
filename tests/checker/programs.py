"""The programs of a round: `python -m tests.checker.programs ROLE NAME SEED`.

They use only the public API. Each write puts an id of its own in the attribute `write`, and its log
entry names the write that it replaced. From those the judge knows the history of any value.
"""

import contextlib
import itertools
import sys
import time

import odsbus
from tests.checker import batch_writers, displays, editors
from tests.checker.journal import loggable, now
from tests.checker.program import TICK_S, Program, Servant

RUNWAYS = ["FDS.runway1", "FDS.runway2"]


class Writer:
    """Creates, changes and deletes objects. Tags are unique across domains."""

    def __init__(self, program, bus):
        self.objects = {}
        self.term = None
        self._program, self._bus = program, bus
        self._ids = (f"{program.name}:{number}" for number in itertools.count(1))

    def create(self, tag, domain="FRA"):
        value = {"write": next(self._ids)}
        was_connected = self._bus.connected
        with self._call("create", tag, value=value, domain=domain) as outcome:
            self.objects[tag] = self._bus.domain(domain).create(tag, value)
            outcome["connected"] = was_connected and self._bus.connected

    def change(self, tag):
        rng, old, write = self._program.rng, self.objects[tag].attributes, next(self._ids)
        # A display that misses one change stays wrong in the attribute that the next leaves alone.
        changes = {"write": write, rng.choice("ab"): write, "padding": bytes(rng.choice([1, 3000]))}
        value = loggable(old | changes)
        with self._call("update", tag, value=value, parent=old["write"]) as outcome:
            self.objects[tag].update(changes)
            outcome["connected"] = self._bus.connected

    def delete(self, tag):
        with self._call("delete", tag, parent=self.objects[tag].attributes["write"]) as outcome:
            self.objects[tag].delete()
            outcome["connected"] = self._bus.connected
            del self.objects[tag]

    def values(self):
        return {tag: loggable(one.attributes) for tag, one in self.objects.items()}

    def report(self):
        owned = {tag: value for tag, value in self.values().items() if self.objects[tag].owned}
        self._program.log("owns", objects=owned)

    def _call(self, what, tag, **fields):
        return self._program.call(what, tag=tag, term=self.term, **fields)


def owner(program, bus):
    """Takes over two objects from its predecessor, and creates and deletes others of its own."""
    rng, writer, numbers = program.rng, Writer(program, bus), itertools.count(1)
    slot = program.name.partition(".")[0]
    busy, constant = f"BUSY.{slot}", f"CONSTANT.{slot}"
    # A host's first object in a domain should sometimes be created during a fault.
    alert_at = now() + rng.uniform(5, 40)

    def publish(size):
        number = next(numbers)
        with program.call("publish", number=number) as outcome:
            bus.publish("NEWS", {"number": number, "padding": bytes(size)})
            outcome["connected"] = bus.connected

    with program.call("serve"):
        bus.serve("OWNERS", Servant(program))
    program.start_thread(batch_writers.write_as_owner, program, bus)
    program.log("ready")
    for _ in program.ticks():
        for tag in (busy, constant):
            # The predecessor's create() can win, if a stopped daemon reads it late.
            if tag not in writer.objects or not writer.objects[tag].owned:
                writer.create(tag)
        if program.finishing:
            writer.report()
            continue
        publish(0 if program.large_messages.empty() else program.large_messages.get())
        brief = f"BRIEF.{program.name}.{rng.randrange(3)}"
        if rng.random() < 0.6:
            writer.change(busy)
        elif brief not in writer.objects:
            if rng.random() < 0.3:
                writer.create(brief)
        elif rng.random() < 0.1:
            writer.delete(brief)
        else:
            writer.change(brief)
        if now() > alert_at:
            writer.create(f"ALERT.{program.name}", domain="ALERTS")
            alert_at = float("inf")
        if rng.random() < 0.01:
            with program.call("flush", timeout=0.5):
                bus.flush(timeout=0.5)


def member(program, bus):
    """While it is active, writes runways and flights, and decides each conflict that it is told."""
    rng, writer, numbers = program.rng, Writer(program, bus), itertools.count(1)
    undecided, idle_until, is_active = {}, 0, False
    # In a third of the rounds the weights are equal. In the others, the first member is heavier.
    weight = int(program.seed % 3 != 0 and program.name.startswith("member1."))
    with program.call("standby"):
        group = bus.domain("FRA").standby("fdps", "FDS.>", weight=weight)
    with program.call("serve"):
        group.serve("FDPS", Servant(program))

    def sample():
        for _ in program.ticks(TICK_S / 2):
            before = now()
            program.log("role", active=group.active, before=before)

    def decide(tag):
        if tag not in writer.objects:
            writer.create(tag)
        elif None in undecided[tag] and rng.random() < 0.5:
            writer.delete(tag)
        else:
            writer.change(tag)

    def work():
        flights = sorted(writer.objects.keys() - RUNWAYS)
        if lacking := [tag for tag in RUNWAYS if tag not in writer.objects]:
            writer.create(lacking[0])
        elif len(flights) < 5 and rng.random() < 0.3:
            writer.create(f"FDS.{program.name}.{next(numbers)}")
        elif flights and rng.random() < 0.15:
            writer.delete(rng.choice(flights))
        else:
            writer.change(rng.choice(RUNWAYS + flights))

    program.start_thread(sample)
    program.start_thread(batch_writers.write_as_member, program, bus)
    program.log("ready")
    while not program.terminated:
        event = None
        with program.call("get", timeout=TICK_S):
            event = group.get(timeout=TICK_S)
        if isinstance(event, odsbus.Active):
            if event.objects and not is_active:  # Half of the takeovers write nothing for a while.
                idle_until = now() + rng.choice([0, 8])
            is_active, writer.objects, writer.term = True, dict(event.objects), event.term
            undecided = {
                tag: [version and loggable(version) for version in versions]
                for tag, versions in event.conflicts.items()
            }
            # The event may have been queued just before this member deleted one of its objects.
            owned = [tag for tag, one in event.objects.items() if one.owned]
            program.log(
                "active", term=event.term, objects=writer.values(), owned=owned, conflicts=undecided
            )
        elif isinstance(event, odsbus.Standby):
            is_active, writer.objects, undecided = False, {}, {}
            program.log("standby", reason=event.reason)
        elif undecided:
            tag = rng.choice(sorted(undecided))
            before = writer.values().get(tag)
            decide(tag)
            if writer.values().get(tag) != before:
                del undecided[tag]
        elif program.finishing:
            writer.report()
        elif is_active and now() > idle_until and rng.random() < 0.4:
            work()


def caller(program, bus):
    rng, requests = program.rng, (f"{program.name}:{number}" for number in itertools.count(1))

    def invoke(timeout):
        request = next(requests)
        with program.call("invoke", request=request, timeout=timeout) as outcome:
            outcome["servant"] = bus.invoke("FDPS", "run", request, timeout=timeout)
        return outcome.get("servant")

    def invoke_oneway():
        for _ in program.ticks(0.3):
            if program.finishing:
                return
            request, options = next(requests), rng.choice([{}, {"expires": 1}])
            with program.call("invoke_oneway", request=request, **options):
                bus.invoke_oneway(rng.choice(["FDPS", "OWNERS"]), "run", request, **options)

    program.start_thread(invoke_oneway)
    program.log("ready")
    for _ in program.ticks(0.3):
        timeout = rng.choice([0.3, 1, 2])
        if program.finishing:
            program.log("answered", servant=invoke(1))
        elif rng.random() < 0.5:
            invoke(timeout)
        else:
            request = next(requests)
            with program.call("invoke_all", request=request, timeout=timeout):
                bus.invoke_all("OWNERS", "run", request, timeout=timeout)


def publisher(program, bus):
    """Repeats each certified message, with the same id, until it is accepted."""
    number, is_done = 1, False
    program.start_thread(editors.edit_threaded, program, bus)
    program.log("ready")
    for _ in program.ticks(0.3):
        if is_done:
            continue
        is_last = program.finishing
        with program.call("publish certified", number=number, timeout=2):
            bus.publish("ORDERS", number, certified=True, id=str(number), timeout=2)
            number, is_done = number + 1, is_last
        if is_done:
            program.log("finished")


def listener(program, bus):
    while not program.terminated:
        # It is refused while its predecessor still holds the name.
        with program.call("subscribe durable") as outcome:
            orders = bus.subscribe("ORDERS", durable="listener")
        if outcome["error"]:
            time.sleep(0.3)
            continue
        program.log("ready")
        with contextlib.suppress(odsbus.Refused):
            while not program.terminated:
                with contextlib.suppress(odsbus.Timeout):
                    event = orders.get(timeout=0.5)
                    if isinstance(event, odsbus.Message):
                        program.log("certified", publisher=event.publisher, number=event.value)
                    event.ack()


ROLES = {
    "owner": owner,
    "member": member,
    "caller": caller,
    "publisher": publisher,
    "listener": listener,
    "polling": displays.polling,
    "callback": displays.callback,
}


def main(role, name, seed):
    program = Program(name, seed)
    if role == "async":
        displays.run_async(program)
    else:
        with program.connected() as bus:
            ROLES[role](program, bus)


if __name__ == "__main__":
    main(*sys.argv[1:])
