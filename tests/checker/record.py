"""The logs of a round, indexed for the judge."""

import json
from collections import defaultdict
from dataclasses import dataclass
from math import inf

DISPLAY_ROLES = ("polling", "callback", "async")
# How long a program may be descheduled between reading the clock and acting on it.
SLACK_S = 0.25
# How long a running program may need to take an event, or to return after a timeout.
REACTION_S = 1.0


@dataclass(frozen=True)
class Violation:
    rule: str
    process: str
    t: float
    text: str

    def __str__(self):
        return f"{self.rule}: {self.process} at {self.t:.2f}: {self.text}"


@dataclass
class Stop:
    """The process was surely stopped from `first` to `last`, and surely not outside the others."""

    earliest: float
    first: float
    last: float = inf
    latest: float = inf


class Process:
    def __init__(self, name, role, host, started):
        self.name, self.role, self.host, self.started = name, role, host, started
        self.signalled = inf  # Until then, nothing had told it to end.
        self.exited = inf  # By then, it had ended.
        self.status = None
        self.errors = ""
        self.stops = []
        self.entries = []
        # A call is its `begin` entry, with the time `end` and the other fields of its `end` entry.
        self._calls = {}
        self._by_kind = defaultdict(list)

    def add(self, entry):
        if entry["did"] == "end":
            call = self._calls[entry["call"]]
            call.update(entry, t=call["t"], did="begin", end=entry["t"])
            return
        if entry["did"] == "begin":
            self._calls[entry["call"]] = entry
            entry.update(end=inf, error=None)
        self.entries.append(entry)
        self._by_kind[entry["did"]].append(entry)

    def all(self, did):
        return self._by_kind[did]

    def last(self, did):
        return self.all(did)[-1] if self.all(did) else None

    def calls(self, *whats):
        return [call for call in self.all("begin") if call["what"] in whats]

    @property
    def survives(self):
        return self.signalled == self.exited == inf

    def was_stopped(self, start, end):
        return any(stop.earliest <= end and start <= stop.latest for stop in self.stops)

    def ran_throughout(self, start, end):
        is_alive = self.started <= start and end < min(self.signalled, self.exited)
        return is_alive and not self.was_stopped(start, end)


def has_returned(call):
    return call["end"] < inf and not call["error"]


class Record:
    def __init__(self):
        self.hosts = []
        self.processes = {}
        self.faults = 0
        self.network_faults = []  # Each period with one or more of them, as [start, end].
        self.healed = self.end = inf
        self.latest = 0  # The time of the latest entry.
        self._offsets = defaultdict(int)

    def read(self, folder):
        """Add what has been logged since the last time."""
        for entry in self._new_entries(folder / "faults.jsonl"):
            self.add_of_checker(entry)
        for name, process in self.processes.items():
            if process.role != "daemon":
                for entry in self._new_entries(folder / f"{name}.jsonl"):
                    self.add(name, entry)

    def read_errors(self, folder):
        for name, process in self.processes.items():
            process.errors = (folder / f"{name}.stderr").read_text(errors="replace")

    def _new_entries(self, path):
        with path.open("rb") as file:
            file.seek(self._offsets[path])
            for line in file:
                if line.endswith(b"\n"):
                    self._offsets[path] += len(line)
                    yield json.loads(line)

    def add(self, name, entry):
        if entry["t"] <= self.end:
            self.latest = max(self.latest, entry["t"])
            self.processes[name].add(entry)

    def add_of_checker(self, entry):
        t, name = entry["t"], entry.get("process")
        if t > self.end:
            return
        self.latest = max(self.latest, t)
        process = self.processes.get(name)
        match entry["did"]:
            case "round":
                self.hosts = entry["hosts"]
            case "start":
                self.processes[name] = Process(name, entry["role"], entry["host"], t)
            case "signal":
                process.signalled = min(process.signalled, t)
            case "exit":
                process.exited, process.status = t, entry["status"]
            case "stop":
                process.stops.append(Stop(entry["before"], t))
            case "resume":
                process.stops[-1].last, process.stops[-1].latest = entry["before"], t
            case "fault":
                self.faults += 1
            case "network faulty":
                self.network_faults.append([t, inf])
            case "network whole":
                self.network_faults[-1][1] = t
            case "healed":
                self.healed = t
            case "end":
                self.end = t

    def with_role(self, *roles):
        return [process for process in self.processes.values() if process.role in roles]

    def survivors(self, *roles):
        return [process for process in self.with_role(*roles) if process.survives]

    def daemon_of(self, process, t):
        """The daemon that was last started on the process's host, as of that time."""
        daemons = [one for one in self.with_role("daemon") if one.host == process.host]
        return next((one for one in reversed(daemons) if one.started <= t), daemons[0])

    def was_served(self, process, start, end):
        """Whether the process and its daemon both ran throughout."""
        daemon = self.daemon_of(process, start)
        return process.ran_throughout(start, end) and daemon.ran_throughout(start, end)

    def network_was_whole(self, start, end):
        return not any(first <= end and start <= last for first, last in self.network_faults)

    def current(self, process, did):
        """The last such entry of a process that repeats it, or None if it has ceased to."""
        entry = process.last(did)
        return entry if entry and entry["t"] > self.latest - 2 * REACTION_S else None
