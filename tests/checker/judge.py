"""The verdict on a round. The rules are in the modules that this one imports."""

import itertools
from collections import Counter

from tests.checker import (
    batch_rules,
    call_rules,
    convergence,
    edit_rules,
    message_rules,
    standby_rules,
    watch_rules,
)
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
    batch_rules.half_batches,
    batch_rules.half_inherited_batches,
    batch_rules.wrong_batch_ends,
    edit_rules.two_winners,
    edit_rules.no_winner,
    edit_rules.wrong_answers,
    edit_rules.reused_revisions,
)


def unsettled(record):
    """The violations that more time could still cure."""
    yield from call_rules.outstanding_calls(record)
    yield from message_rules.lost_certified_messages(record)
    yield from convergence.differences(record, History(record))
    yield from message_rules.lost_plain_messages(record)
    yield from lacking_evidence(record)


def lacking_evidence(record):
    for name, count in _evidence_of_batches_and_edits(record).items():
        if not count:
            yield Violation("nothing to judge", "the round", record.latest, f"it has no {name}")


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
    } | _evidence_of_batches_and_edits(record)


def _evidence_of_batches_and_edits(record):
    displays, batches = record.with_role(*DISPLAY_ROLES), batch_rules.batches_of(record)
    writers = Counter(one["writer"].role for one in batches.values() if has_returned(one))
    views = [view for one in displays for view in one.all("view") if len(view["objects"]) > 1]
    readers = Counter(view["reader"] for view in views)
    edits = edit_rules.edits_of(record).values()
    return {
        "owner batches": writers["owner"],
        "group batches": writers["member"],
        "views at events": readers["events"],
        "views from threads": readers["thread"],
        "events with more": sum(e["more"] for one in displays for e in one.all("batch event")),
        "inherited batches": batch_rules.inheritances(record),
        "applied edits": sum(map(has_returned, edits)),
        "rejected edits": sum(edit["error"] in edit_rules.NOT_APPLIED for edit in edits),
        "edit races": edit_rules.races(record),
    }


def extent(record):
    return ", ".join(f"{count} {name}" for name, count in evidence(record).items())
