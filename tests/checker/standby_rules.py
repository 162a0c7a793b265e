"""Rules for a standby group: no write is undone without a report, and one member acts at a time."""

import itertools
from collections import defaultdict

from tests.checker.history import WRITES, role_periods
from tests.checker.plan import LEASE_S
from tests.checker.record import REACTION_S, Violation, has_returned


def active_members(record):
    roles = {one: record.current(one, "role") for one in record.survivors("member")}
    return [member for member, role in roles.items() if role and role["active"]]


def undone_writes(record, history):
    members, active = record.with_role("member"), active_members(record)
    if len(active) != 1 or not (final := record.current(active[0], "owns")):
        return  # There is no final state, which is a violation of its own.
    reports = defaultdict(list)  # By tag: the time, and a write's id or None for a deletion.
    for event in (event for member in members for event in member.all("active")):
        for tag, versions in event["conflicts"].items():
            reports[tag] += [(event["t"], version and version["write"]) for version in versions]
    calls = [(member, call) for member in members for call in member.calls(*WRITES)]
    superseded = {call["parent"] for _, call in calls if "parent" in call and not call["error"]}
    for member, call in calls:
        tag, write = call["tag"], call.get("value", {}).get("write")
        outcome = final["objects"].get(tag, {}).get("write")
        is_reported = any(t > call["t"] and version == write for t, version in reports[tag])
        if not has_returned(call) or write in superseded or is_reported:
            continue
        if write is None and outcome is None:
            # The object may have come back and then been deleted a second time.
            later = (one for one in member.all("active") if one["t"] > call["end"])
            if back := next((one for one in later if tag in one["owned"]), None):
                text = f"it deleted {tag}, and was given it again at {back['t']:.2f} with no report"
                yield Violation("undone", member.name, call["t"], text)
        elif outcome != write:
            holders = _holders(record, history, member, call)
            if survivors := sorted(one.name for one in holders if one.survives):
                text = (
                    f"{write or 'the deletion'} of {tag} gave way to {outcome or 'a deletion'} "
                    f"with no report, although {' and '.join(survivors)} had it or could get it"
                )
                yield Violation("undone", member.name, call["t"], text)


def _holders(record, history, writer, call):
    """The processes that surely had a write or a deletion. It may be lost only with all of them."""
    members, holders = record.with_role("member"), {writer}
    if history.reached_daemon(record, writer, call):
        holders.add(record.daemon_of(writer, call["t"]))
    if "value" in call:
        tenures = history.tenures[call["value"]["write"]]
        holders |= {tenure.process for tenure in tenures}
    # It is passed on in any second that follows a lease without faults between the two members.
    for second in range(int(record.latest - call["end"])):
        start, end = call["end"] + second - LEASE_S, call["end"] + second + REACTION_S
        if record.network_was_whole(start, end):
            reachable = {
                member
                for member in members
                if record.was_served(member, start, end) and _joined_at(member) < start
            }
            if holders & reachable:
                holders |= reachable
    return holders


def _joined_at(member):
    events = member.all("active") + member.all("standby")
    return min((event["t"] for event in events), default=member.exited)


def two_active_members(record, history):
    if len(record.hosts) < 3:
        return  # There is no majority to ask.
    members = record.with_role("member")
    # A member that joins during a partition may not know of the members on the other side.
    excused = [
        (member.started, end + LEASE_S)
        for member in members
        for start, end in record.network_faults
        if member.started < end and start < _joined_at(member)
    ]
    periods = {member: role_periods(member, active=True) for member in members}
    for one, other in itertools.combinations(members, 2):
        for first, second in itertools.product(periods[one], periods[other]):
            start, end = max(first[0], second[0]), min(first[1], second[1])
            if start < end and not any(a <= start and end <= b for a, b in excused):
                text = f"{other.name} was active too, for {end - start:.2f} s"
                yield Violation("two active", one.name, start, text)


def wrong_terms(record, history):
    """A takeover's term is above that of each write that it inherits from another member."""
    for member in record.with_role("member"):
        least, is_active = 0, False
        for event in member.entries:
            if event["did"] == "active":
                for write in (value["write"] for value in event["objects"].values()):
                    if not is_active and history.writers.get(write, member) is not member:
                        least = max(least, history.writes[write]["term"] + 1)
                if event["term"] < least:
                    text = f"its term is {event['term']}, and should be at least {least}"
                    yield Violation("wrong term", member.name, event["t"], text)
                least = event["term"]
            if event["did"] in ("active", "standby"):
                is_active = event["did"] == "active"
