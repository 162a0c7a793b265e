"""A load on real daemons that notices any loss and anything stale."""

LOAD = """
import itertools, odsbus, select, sys
with odsbus.connect() as bus:
    name = sys.argv[1]
    counter = bus.domain("FRA").create(name, {"n": 0})
    print("created")
    input()
    for number in itertools.count(1):
        counter.set("n", number)
        bus.publish("n", [name, number, bytes(3000 if number % 20 == 0 else 0)])
        if select.select([sys.stdin], [], [], 0.005)[0]:
            break
    bus.publish("n", [name, 0, b""])
    bus.flush()
    print(number)
    sys.stdin.read()
"""
DISPLAY = """
import odsbus, sys, threading
with odsbus.connect() as bus:
    names = sys.argv[1:]
    watch, messages = bus.domain("FRA").watch(">"), bus.subscribe("n")
    while len(watch.objects) < len(names) or not watch.synced:
        watch.get()
    others = []
    def read():
        for event in watch:
            if not isinstance(event, (odsbus.Changed, odsbus.Synced)):
                others.append(event)
    threading.Thread(target=read, daemon=True).start()
    print("ready")
    last, ended = dict.fromkeys(names, 0), set()
    while len(ended) < len(names):
        name, number, _ = messages.get().value
        if number:
            assert number == last[name] + 1, (name, number, last)
            last[name] = number
        else:
            ended.add(name)
    print(*last.values(), *others)
"""


class Load:
    """Every host counts in an object and in messages, and displays those of all."""

    def __init__(self, hosts):
        names = [host.name for host in hosts]
        self._owners = [host.python(LOAD, host.name) for host in hosts]
        self._displays = [host.python(DISPLAY, *names) for host in hosts]
        for process in self._owners + self._displays:
            process.line()
        for owner in self._owners:
            owner.tell()

    def check_nothing_was_lost_or_stale(self):
        for owner in self._owners:
            owner.tell()
        sent = " ".join(owner.line() for owner in self._owners)
        assert [display.line() for display in self._displays] == [sent] * len(self._displays)
