"""What owners and members wrote, and for how long each value was its owner's."""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from math import inf

from tests.checker.record import REACTION_S, SLACK_S, Process, has_returned

WRITES = ("create", "update", "delete")


@dataclass
class Tenure:
    """A period that includes all the time for which one process had one value as its own."""

    process: Process
    start: float
    end: float


def role_periods(member, active):
    """The periods in which the member's samples, with no event between them, all said `active`."""
    periods, previous = [], None
    for entry in member.entries:
        if entry["did"] in ("active", "standby") or (
            entry["did"] == "role" and entry["active"] != active
        ):
            previous = None
        elif entry["did"] == "role":
            if previous and entry["t"] - previous["before"] < SLACK_S:
                periods[-1][1] = entry["before"]
            else:
                periods.append([entry["t"], entry["before"]])
            previous = entry
    return [(start, end) for start, end in periods if start < end]


class History:
    def __init__(self, record):
        self.writes = {}  # By id: the calls to create and update that were not refused.
        self.writers = {}  # By id.
        self.deletions = defaultdict(list)  # By tag: the calls to delete that were not refused.
        self.tenures = defaultdict(list)  # By id.
        self._absences = {}  # By process: when it was stopped or not active, latest first.
        for process in record.with_role("owner", "member"):
            self._add(process)
            stops = [(stop.first, stop.last) for stop in process.stops]
            periods = itertools.chain(stops, role_periods(process, active=False))
            self._absences[process] = sorted(periods, reverse=True)

    def _add(self, process):
        held = {}
        ended = min([process.exited, *(call["end"] for call in process.calls("close bus"))])

        def release(tags, t):
            for tag in tags & held.keys():
                held.pop(tag).end = min(t, ended)

        def hold(tag, value, t):
            held[tag] = Tenure(process, t, ended)
            self.tenures[value["write"]].append(held[tag])

        for entry in process.entries:
            if entry["did"] in ("active", "standby"):
                release(set(held), entry["t"])
                # The library takes objects over before the program can log that it has.
                stops = [one for one in process.stops if 0 < entry["t"] - one.last < REACTION_S]
                start = min([entry["t"], *(stop.earliest for stop in stops)]) - REACTION_S
                for tag, value in entry.get("objects", {}).items():
                    hold(tag, value, start)
            elif entry.get("what") in WRITES and not entry["error"]:
                release({entry["tag"]}, entry["end"])
                if entry["what"] == "delete":
                    self.deletions[entry["tag"]].append(entry)
                else:
                    hold(entry["tag"], entry["value"], entry["t"])
                    self.writes[entry["value"]["write"]] = entry
                    self.writers[entry["value"]["write"]] = process

    def is_written(self, tag, value):
        write = self.writes.get(value.get("write"))
        return write is not None and (write["tag"], write["value"]) == (tag, value)

    def last_owned(self, write, t):
        """The last moment up to `t` at which a running, active owner may have had this value."""
        moments = [-inf]
        for tenure in self.tenures[write]:
            if tenure.start <= t:
                moment = min(t, tenure.end)
                for start, end in self._absences[tenure.process]:
                    if start < moment <= end:
                        moment = start
                moments.append(max(moment, tenure.start))
        return max(moments)

    def reached_daemon(self, record, process, call):
        """Whether the daemon surely got a write, which the client may hold back for a moment."""
        return (
            has_returned(call)
            and call["connected"]
            and record.was_served(process, call["t"], call["end"] + REACTION_S)
        )
