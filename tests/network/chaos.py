"""An owner and a display on each of some real hosts, and the checks of their logs."""

import itertools
import json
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


class Program:
    def __init__(self, host, *arguments):
        self.host = host
        self._path = host.folder / f"{'-'.join(map(str, arguments[:2]))}.jsonl"
        with self._path.open("w") as output:
            self.process = host.spawn([sys.executable, PROGRAMS, *arguments], stdout=output)

    def log(self):
        assert "Traceback" not in self.process.stderr, self.process.stderr
        return [json.loads(line) for line in self._path.read_text().split("\n")[:-1]]


class Chaos:
    def __init__(self, hosts):
        self.tags = [[f"KEPT.{n}", f"KEPT.{n}b", f"BRIEF.{n}"] for n in range(len(hosts))]
        self.displays = [Program(host, "display") for host in hosts]
        self.owners = []
        for host, tags, life in zip(hosts, self.tags, itertools.count(100_000, 100_000)):
            self.owners.append(Program(host, "own", life, *tags))
            self.owners[-1].name = f"owner{life}"

    def truth(self):
        truth = Truth()
        for owner in self.owners:
            for entry in owner.log():
                if entry["did"] == "write":
                    truth.written_at[entry["life"]][entry["n"]] = entry["at"]
                elif entry["did"] in ("delete", "lose"):
                    truth.end(entry["life"], entry["at"])
                    truth.deleted_tags.add(entry.get("tag"))
        return truth

    def replay(self, program, truth):
        """Check a display's whole log, and return how it ends."""
        display, listener = Display(program.host.name, truth), Listener(program.host.name)
        for entry in program.log():
            display.check_nothing_wrong_is_live(entry["at"] - LEASE_S - SLACK_S)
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
