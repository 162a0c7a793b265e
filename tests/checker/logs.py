"""Builds small logs, for the tests of the rules."""

import itertools

from tests.checker.history import History
from tests.checker.record import Record


class Logs:
    """Three hosts, and processes that all start at time 0. A process's name is its role."""

    def __init__(self, hosts="abc"):
        self.record = Record()
        self._calls = itertools.count()
        self.checker(0, "round", hosts=list(hosts))
        for host in hosts:
            self.start(0, f"daemon {host}", host)
        for name in ("owner", "member 1", "publisher", "caller"):
            self.start(0, name, "a")
        for name in ("callback", "member 2", "listener"):
            self.start(0, name, "b")

    def checker(self, t, did, **fields):
        self.record.add_of_checker({"t": t, "did": did, **fields})

    def start(self, t, name, host):
        self.checker(t, "start", process=name, role=name.split()[0], host=host)

    def kill(self, t, name):
        self.checker(t, "signal", process=name)
        self.checker(t, "exit", process=name, status=-9)

    def stop(self, start, end, name):
        self.checker(start, "stop", process=name, before=start)
        self.checker(end, "resume", process=name, before=end)

    def partition(self, start, end):
        self.checker(start, "network faulty")
        self.checker(end, "network whole")

    def log(self, t, name, did, **fields):
        self.record.add(name, {"t": t, "did": did, **fields})

    def call(self, t, name, what, took=0.01, error=None, connected=True, result=None, **fields):
        """With `took=None`, it never returns."""
        number = next(self._calls)
        self.log(t, name, "begin", call=number, what=what, **fields)
        if took is not None:
            outcome = {"error": error, "connected": connected} | (result or {})
            self.log(t + took, name, "end", call=number, **outcome)

    def write(self, t, name, write, parent=None, **fields):
        """Of the object X: a creation if it has no parent, and a deletion if it is None."""
        what = "delete" if write is None else "update" if parent else "create"
        fields |= {"value": {"write": write}} if write else {}
        fields |= {"parent": parent} if parent else {"domain": "FRA"}
        self.call(t, name, what, tag="X", term=1, **fields)

    def sample(self, t, live=None, stale=None, **fields):
        defaults = {"before": t, "watch": 0, "domain": "FRA", "synced": True, "missing": []}
        shown = {"live": objects(live), "stale": {"X": stale} if stale else {}}
        self.log(t, "callback", "sample", **(defaults | shown | fields))

    def event(self, t, kind, write=None, **fields):
        fields |= {} if kind in ("gap", "synced") else {"tag": "X"}
        fields |= {"value": {"write": write}} if write else {}
        self.log(t, "callback", "event", watch=0, kind=kind, **fields)

    def active(self, t, name, write=None, versions=(), term=1):
        conflicts = {"X": [one and {"write": one} for one in versions]} if versions else {}
        given = objects(write)
        self.log(t, name, "active", term=term, objects=given, owned=[*given], conflicts=conflicts)

    def role(self, start, end, name, active=True):
        for tick in range(round(start * 10), round(end * 10) + 1):
            self.log(tick / 10, name, "role", before=tick / 10, active=active)

    def ends_active(self, name, write):
        self.role(59, 60, name)
        self.log(60, name, "owns", objects=objects(write))

    def broken(self, rule):
        return [violation.rule for violation in rule(self.record, History(self.record))]

    def unsettled(self, rule):
        return [violation.rule for violation in rule(self.record)]


def objects(write):
    return {"X": {"write": write}} if write else {}
