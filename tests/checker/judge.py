"""The verdict on a round. The rules are in the modules that this one imports."""

import itertools
from collections import Counter

from tests.checker import call_rules, convergence, message_rules, standby_rules, watch_rules
from tests.checker.history import History
from tests.checker.record import DISPLAY_ROLES, Violation, has_returned


def failed_processes(record, history):
    for process in record.processes.values():
        last_line = process.errors.strip().rpartition("\n")[2]
        if process.exited < process.signalled:
            text = f"it ended by itself with status {process.status}: {last_line}"
            yield Violation("crash", process.name, process.exited, text)
        elif "Traceback" in process.errors:
            yield Violation("crash", process.name, process.started, "its stderr has a traceback")


RULES = (
    failed_processes,
    watch_rules.old_values,
    watch_rules.old_values_in_events,
    watch_rules.wrong_events,
    watch_rules.lacking_objects,
    standby_rules.undone_writes,
    standby_rules.two_active_members,
    standby_rules.wrong_terms,
    message_rules.disordered_certified_messages,
    call_rules.overdue_calls,
    call_rules.wrongly_run_calls,
)


def unsettled(record):
    """The violations that more time could still cure."""
    yield from call_rules.outstanding_calls(record)
    yield from message_rules.lost_certified_messages(record)
    yield from convergence.differences(record, History(record))
    yield from message_rules.lost_plain_messages(record)


def violations(record):
    history = History(record)
    found = itertools.chain(unsettled(record), *(rule(record, history) for rule in RULES))
    return sorted(found, key=lambda violation: violation.t)


def summary(violations):
    """The first violation of each rule in each process, and how many more there are."""
    counts, lines = Counter((one.rule, one.process) for one in violations), []
    for one in violations:
        if count := counts.pop((one.rule, one.process), 0):
            lines.append(f"  {one}" + (f" (and {count - 1} more)" if count > 1 else ""))
    return "\n".join(lines)


def evidence(record):
    """How much there was to judge. A round with nothing in its logs would pass most rules."""

    def entries(did, *roles):
        return [entry for process in record.with_role(*roles) for entry in process.all(did)]

    samples, activations = entries("sample", *DISPLAY_ROLES), entries("active", "member")
    calls = [call for call in entries("begin", "member") if "tag" in call]
    return {
        "hosts": len(record.hosts),
        "faults": record.faults,
        "live values": sum(len(sample["live"]) for sample in samples),
        "stale values": sum(len(sample["stale"]) for sample in samples),
        "synced samples": sum(sample["synced"] for sample in samples),
        "group writes": sum(map(has_returned, calls)),
        "activations": len(activations),
        "conflicts": sum(len(event["conflicts"]) for event in activations),
        "certified messages": len(entries("certified", "listener")),
        "remote calls": len(entries("served", "owner", "member")),
    }


def extent(record):
    return ", ".join(f"{count} {name}" for name, count in evidence(record).items())
