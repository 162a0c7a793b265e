"""Rules for edits: one of a revision succeeds, its answer is true, and a revision is one state."""

from collections import defaultdict
from math import inf

from tests.checker.batch_writers import GROUP, LISTED_EDITS, set_of
from tests.checker.plan import LEASE_S
from tests.checker.record import DISPLAY_ROLES, REACTION_S, Violation, has_returned

NOT_APPLIED = ("Conflict", "Refused", "RefusedByOwner", "NoServant")


def edits_of(record):
    """By id: the call, with its process as `editor`."""
    return {
        call["changes"]["write"]: call | {"editor": process}
        for process in record.processes.values()
        for call in process.calls("edit")
    }


def _by_revision(record):
    edits = defaultdict(list)
    for edit in edits_of(record).values():
        edits[edit["tag"], edit["if_revision"]].append(edit)
    return edits.values()


def _of_owners(record, did):
    return [(one, entry) for one in record.with_role("owner", "member") for entry in one.all(did)]


def races(record):
    """How often an edit succeeded while one from another host, under way too, got Conflict."""
    return sum(
        any(
            loser["error"] == "Conflict"
            and loser["editor"].host != winner["editor"].host
            and max(loser["t"], winner["t"]) < min(loser["end"], winner["end"])
            for winner in filter(has_returned, edits)
            for loser in edits
        )
        for edits in _by_revision(record)
    )


def two_winners(record, history):
    """An edit whose caller got no answer has won too, if its value was seen."""
    seen = _seen_writes(record)
    for edits in _by_revision(record):
        winners = [one for one in edits if has_returned(one) or one["changes"]["write"] in seen]
        if len(winners) > 1:
            names = " and ".join(one["changes"]["write"] for one in winners)
            text = f"{names} were applied to one revision of {edits[0]['tag']}"
            yield Violation("two winners", winners[1]["editor"].name, winners[1]["t"], text)


def no_winner(record, history):
    """An edit was turned down, although its owner still had that revision afterwards."""
    last_reports = {
        (report["tag"], report["revision"]): (owner, report)
        for owner, report in _of_owners(record, "stand")
    }
    for write, edit in edits_of(record).items():
        owner, report = last_reports.get((edit["tag"], edit["if_revision"]), (None, None))
        if edit["error"] not in NOT_APPLIED or not report or report["before"] < edit["end"]:
            continue
        if edit["error"] == "Conflict":
            is_excused = _was_contested(record, owner, edit)
        elif edit["error"] == "RefusedByOwner":
            is_excused = edit["changes"]["is_forbidden"]
        else:
            is_excused = _was_contested(record, owner, edit) or _was_disturbed(record, owner, edit)
        if not is_excused:
            text = f"{write} raised {edit['error']}, but {owner.name} still had its revision"
            yield Violation("no winner", edit["editor"].name, edit["t"], text)


def _was_contested(record, owner, edit):
    """Whether the stand was changing hands, or another process may have answered as its owner."""
    name, start, end = set_of(edit["tag"]), edit["t"] - REACTION_S, edit["end"] + REACTION_S
    if name == GROUP and not record.was_served(owner, start - LEASE_S, edit["end"]):
        return True  # A member that has not heard from its daemon does not act.
    return any(
        entry["set"] == name and start < entry["t"] < end
        for _, entry in _of_owners(record, "tenure")
    ) or any(
        process is not owner and entry["tag"] == edit["tag"] and start - LEASE_S < entry["t"] < end
        for process, entry in _of_owners(record, "stand")
    )


def _was_disturbed(record, owner, edit):
    """Whether a fault may have kept the owner out of the editor's reach."""
    start, end = edit["t"] - 2 * LEASE_S, edit["end"]
    is_served = all(record.was_served(one, start, end) for one in (owner, edit["editor"]))
    return not (is_served and record.network_was_whole(start, end))


def _states(record):
    """Each reading of an object: who read it, when, the tag, and the state as in a `view`."""
    for display in record.with_role(*DISPLAY_ROLES):
        for view in display.all("view"):
            for tag, state in view["objects"].items():
                yield display, view["t"], tag, state
    for owner, report in _of_owners(record, "stand"):
        yield owner, report["t"], report["tag"], report
    edits = edits_of(record)
    for owner, asked in _of_owners(record, "asked"):  # `on_edit` runs only if the revision fits.
        state = {"revision": edits[asked["write"]]["if_revision"], "value": asked["value"]}
        yield owner, asked["t"], asked["tag"], state


def _seen_writes(record):
    values = (state["value"] for _, _, tag, state in _states(record) if tag.startswith("STAND"))
    return {write for value in values for write in (value["write"], *value["edits"])}


def wrong_answers(record, history):
    seen = _seen_writes(record)
    writes = {(tag, one["revision"]): one["value"]["write"] for _, _, tag, one in _states(record)}
    asked = {entry["write"]: (owner, entry) for owner, entry in _of_owners(record, "asked")}
    for write, edit in edits_of(record).items():
        text = None
        if edit["error"] in NOT_APPLIED and write in seen:
            text = f"raised {edit['error']}, but was applied"
        elif edit["changes"]["is_forbidden"] and (has_returned(edit) or write in seen):
            text = "succeeded, although on_edit refuses it"
        elif has_returned(edit):
            if write not in asked:
                text = "returned, but no owner was asked"
            elif (other := writes.get((edit["tag"], edit["revision"]), write)) != write:
                text = f"returned the revision of {other}"
            elif _is_lacking(*asked[write], edit):
                text = f"returned, but {asked[write][0].name} does not have it"
        if text:
            yield Violation("wrong answer", edit["editor"].name, edit["t"], f"{write} {text}")


def _is_lacking(owner, asked, edit):
    """Whether the owner's next report lacks the edit, although it has kept the object."""
    later = [one for one in owner.all("stand") if one["before"] > edit["end"]][:2]
    # It takes its waiting events between two reports, so by the second it knows of a takeover.
    kept_until = min(
        (one["t"] for one in owner.all("tenure") if one["t"] > asked["t"]), default=inf
    )
    if len(later) < 2 or kept_until < later[1]["t"]:
        return False
    # The list is short, so an editor that was stopped can find its edit gone from a later report.
    between = [one for one in owner.all("asked") if asked["t"] < one["t"] < later[0]["t"]]
    return len(between) < LISTED_EDITS and asked["write"] not in later[0]["value"]["edits"]


def reused_revisions(record, history):
    known = defaultdict(dict)
    for process, t, tag, state in _states(record):
        first = known[tag, state["revision"]]
        for part in ("value", "times"):
            if part in state and first.setdefault(part, state[part]) != state[part]:
                text = f"{tag} has one revision with the {part} {first[part]} and {state[part]}"
                yield Violation("reused revision", process.name, t, text)
