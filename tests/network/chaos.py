"""Owners and displays on real hosts, the faults that strike them, and the checks of their logs."""

import itertools
import json
import signal
import sys
from pathlib import Path
from time import monotonic

import odsbus
from tests.oracle import Display, Listener, Truth
from tests.processes import wait_until

PROGRAMS = Path(__file__).parent / "chaos_programs.py"
LEASE_S = 2
# Real processes share two cores with each other and with this test.
SLACK_S = 1.0
FAULTS = ["kill owner", "stop owner", "kill daemon", "stop daemon", "partition", "loss"]


class Program:
    def __init__(self, host, *arguments):
        self.host = host
        self._path = host.folder / f"{'-'.join(map(str, arguments[:2]))}.jsonl"
        with self._path.open("w") as output:
            self.process = host.spawn([sys.executable, PROGRAMS, *arguments], stdout=output)
        self.killed_at = None

    def log(self):
        assert "Traceback" not in self.process.stderr, self.process.stderr
        return [json.loads(line) for line in self._path.read_text().split("\n")[:-1]]


class Chaos:
    def __init__(self, hosts, rng):
        self.hosts, self.rng = hosts, rng
        self.tags = [[f"KEPT.{n}", f"KEPT.{n}b", f"BRIEF.{n}"] for n in range(len(hosts))]
        self.displays = [Program(host, "display") for host in hosts]
        self.all_owners = []
        self._lives = itertools.count(100_000, 100_000)
        self.owners = [
            self._start_owner(host, tags) for host, tags in zip(hosts, self.tags, strict=True)
        ]
        self.stops = []  # The daemon or owner, from when, and to when.

    def _start_owner(self, host, tags):
        life = next(self._lives)
        self.all_owners.append(Program(host, "own", life, *tags))
        self.all_owners[-1].name = f"owner{life}"
        return self.all_owners[-1]

    def strike(self, fault, seconds):
        index = self.rng.randrange(len(self.hosts))
        host, owner, began_at = self.hosts[index], self.owners[index], monotonic()

        def let_it_last():
            wait_until(lambda: monotonic() - began_at > seconds)

        if fault == "kill owner":
            owner.process.kill()
            owner.killed_at = monotonic()
            let_it_last()
            self.owners[index] = self._start_owner(self.rng.choice(self.hosts), self.tags[index])
        elif fault == "kill daemon":
            host.kill()
            let_it_last()
            host.start()
        elif fault.startswith("stop"):
            victim = owner if fault == "stop owner" else host
            victim.process.signal(signal.SIGSTOP)
            let_it_last()
            victim.process.signal(signal.SIGCONT)
            self.stops.append((victim, began_at, monotonic()))
        else:
            one_way = self.rng.random() < 0.3
            if fault == "loss":
                host.node.lose(30)
            else:
                host.node.drop(incoming=None if one_way else "", outgoing="")
            let_it_last()
            host.node.lose(3)

    def truth(self):
        truth = Truth()
        for owner in self.all_owners:
            for entry in owner.log():
                if entry["did"] == "write":
                    truth.written_at[entry["life"]][entry["n"]] = entry["at"]
                    truth.end(entry["life"], owner.killed_at or float("inf"))
                elif entry["did"] in ("delete", "lose"):
                    truth.end(entry["life"], entry["at"])
                    truth.deleted_tags.add(entry.get("tag"))
        return truth

    def replay(self, program, truth):
        """Check a display's whole log, and return how it ends."""
        display, listener = Display(program.host.name, truth), Listener(program.host.name)
        stops = [(start, end) for victim, start, end in self.stops if victim is program.host]
        for entry in program.log():
            stacked = any(start < entry["at"] < end + SLACK_S for start, end in stops)
            display.check_nothing_wrong_is_live(entry["at"] - LEASE_S * (1 + stacked) - SLACK_S)
            check = display if "event" in entry else listener
            check(getattr(odsbus, entry.get("event") or entry["heard"])(**entry["fields"]))
        return display, listener

    def differences(self):
        ends = {owner.name: owner.log()[-1] for owner in self.owners}
        owned = {tag: (one, False) for end in ends.values() for tag, one in end["objects"].items()}
        found, truth = [], self.truth()
        for program in self.displays:
            display, listener = self.replay(program, truth)
            found += display.differences(owned, itertools.chain(*self.tags))
            found += [
                name for name, end in ends.items() if not listener.is_complete(name, end["last"])
            ]
        return found

    def check_to_the_end(self):
        for owner in self.owners:
            wait_until(owner.log)
            owner.process.tell()
            wait_until(lambda owner=owner: owner.log()[-1]["did"] == "end")
        deadline = monotonic() + 20
        while (differences := self.differences()) and monotonic() < deadline:
            pass
        assert differences == []
        truth = self.truth()
        kinds = set().union(*(self.replay(program, truth)[0].kinds for program in self.displays))
        assert kinds == {"created", "changed", "deleted", "stale", "live", "synced", "gap"}
