"""Rules for batches: no display and no successor has part of one, and `more` marks their ends.

Every batch writes all the flights of its set and one token. So the objects that are read together
must all name one batch, with the exceptions that docs/objects.md and docs/watches.md give.
"""

from collections import defaultdict

from tests.checker.batch_writers import GROUP, set_of
from tests.checker.plan import LEASE_S
from tests.checker.record import DISPLAY_ROLES, Violation
from tests.checker.watch_rules import Fold

_NOT_APPLIED = ("NotOwner", "Conflict", "Refused")
_LOGGING_S = 0.5  # Another thread logs a view some time after it has read it.


def batches_of(record):
    """By id: the call, with its process as `writer`."""
    return {
        call["value"]["write"]: call | {"writer": process}
        for process in record.with_role("owner", "member")
        for call in process.calls("batch")
    }


def half_batches(record, history):
    batches = batches_of(record)
    for display in record.with_role(*DISPLAY_ROLES):
        changes = defaultdict(list)
        for event in display.all("batch event"):
            if event["kind"] in ("gap", "synced"):
                changes[event["watch"]].append(event)
        for view in display.all("view"):
            values = {tag: one["value"] for tag, one in view["objects"].items()}
            stale = {tag for tag, one in view["objects"].items() if one["stale"]}
            is_synced = _is_synced(changes[view["watch"]], view)
            text = _unwritten(batches, values) or _half(
                batches, values if is_synced else _of("FLIGHT", values), stale, is_synced, is_synced
            )
            if text:
                text = f"watch {view['watch']}, read by its {view['reader']}: {text}"
                yield Violation("half batch", display.name, view["t"], text)


def _is_synced(changes, view):
    """Otherwise a batch's creations and deletions can come apart from its changes."""
    since = view["t"] - (_LOGGING_S if view["reader"] == "thread" else 0)
    before = [one for one in changes if one["t"] <= since][-1:]
    during = [one for one in changes if since < one["t"] <= view["t"]]
    return bool(before) and all(
        one["kind"] == "synced" and not one["missing"] for one in before + during
    )


def half_inherited_batches(record, history):
    batches = batches_of(record)
    for member in record.with_role("member"):
        term = None
        for event in member.all("inherited"):
            # Within a term, an Active brings what was written beyond a partition, object by object.
            is_merge, term = term and term == event.get("term"), event.get("term")
            values, conflicts = event["objects"], _conflicts_around(member, event["t"])
            text = _unwritten(batches, values)
            if not text:
                # An Active that was queued before the member's own batch has the token before it.
                writers = {
                    batches[one["write"]]["writer"] for one in _of("FLIGHT", values).values()
                }
                needs_token = member not in writers and not is_merge
                judged = values if needs_token else _of("FLIGHT", values)
                text = _half(batches, judged, conflicts, needs_token)
            if text:
                yield Violation("half inherited", member.name, event["t"], text)


def _conflicts_around(member, start):
    """The other version of an object that both sides wrote can come after the takeover."""
    events = [one for one in member.all("inherited") if start <= one["t"] < start + LEASE_S]
    return {tag for event in events for tag in event["conflicts"]}


def inheritances(record):
    """How often a member became active with a batch of another member."""
    return sum(
        any(not one["write"].startswith(f"{member.name}:") for one in flights.values())
        for member in record.with_role("member")
        for flights in (_of("FLIGHT", event["objects"]) for event in member.all("inherited"))
    )


def _of(kind, by_tag):
    return {tag: one for tag, one in by_tag.items() if tag.startswith(kind)}


def _unwritten(batches, values):
    for tag, value in values.items():
        batch = batches.get(value.get("write"))
        if batch and batch["error"] in _NOT_APPLIED:
            return f"{tag} is {value['write']}, which raised {batch['error']}"
        is_written = batch and tag in batch["tags"] and value == batch["value"]
        if not is_written and not tag.startswith("STAND"):
            return f"{tag} is {value}, which no batch wrote"
    return None


def _half(batches, values, stale, needs_token=True, needs_flights=True):
    """Describes an object that lacks a batch which another object has, if there is one."""
    shown = {tag: batches[one["write"]] for tag, one in values.items() if "STAND" not in tag}
    for tag, batch in shown.items():
        is_token = tag.startswith("TOKEN")
        for other in dict.fromkeys([*batch["tags"], *batch["deleted"], *shown]):
            theirs = shown.get(other)
            if theirs is batch:
                continue
            if theirs is None:
                if other.startswith("FLIGHT"):
                    # A token can outlast its writer, whose successor's flights may be filtered out.
                    is_excused = is_token and _has_other_writer(batches, batch, other)
                    is_wrong = needs_flights and not is_excused
                else:
                    # A stale object may lack the batch that deleted its token.
                    is_excused = tag in stale and (
                        set_of(tag) == GROUP or _is_deleted_by_any(batches, other)
                    )
                    is_wrong = needs_token and not is_excused and other in batch["tags"]
            elif theirs["writer"] is batch["writer"]:
                # A stale object may be older than a live one, or than a token that the next batch
                # created. A deleted token may stay, as stale.
                has_token = is_token or other.startswith("TOKEN")
                is_excused = other in stale and (tag not in stale or has_token)
                # What a member created beyond a partition is stale until it is merged.
                is_excused |= is_token and tag in stale and set_of(tag) == GROUP
                is_wrong = theirs["t"] < batch["t"] and not is_excused
            else:
                # Another writer's token is left over, unless this batch deleted that version of it.
                is_deleted = other in batch["deleted"] and _had(batch["writer"], values[other])
                is_replaced = is_deleted or (other in batch["tags"] and not is_token)
                is_wrong = is_replaced and not stale & {tag, other}
            if is_wrong:
                state = values[other]["write"] if theirs else "absent"
                return f"{tag} is {values[tag]['write']}, but {other} is {state}"
    return None


def _is_deleted_by_any(batches, tag):
    return any(tag in one["deleted"] for one in batches.values())


def _had(member, value):
    return any(value in event["objects"].values() for event in member.all("inherited"))


def _has_other_writer(batches, batch, tag):
    return any(
        tag in one["tags"] and one["writer"] is not batch["writer"] for one in batches.values()
    )


def wrong_batch_ends(record, history):
    """At each event, `watch.objects` is what the events add up to when `more` is next false."""
    for display in record.with_role(*DISPLAY_ROLES):
        folds, views, since_end = defaultdict(Fold), defaultdict(dict), defaultdict(list)
        for entry in display.entries:
            number = entry.get("watch")
            if entry["did"] == "view" and entry["reader"] == "events":
                kept = {
                    tag: one for tag, one in views[number].items() if set_of(tag) != entry["set"]
                }
                views[number] = kept | {tag: one["value"] for tag, one in entry["objects"].items()}
            elif entry["did"] == "batch event" and "tag" in entry:
                since_end[number].append(views[number])
                text = None
                if not folds[number].apply(entry):
                    text = f"{entry['kind']} for {entry['tag']} does not fit the earlier events"
                elif not entry["more"]:
                    text = _difference(folds[number].values, since_end.pop(number))
                if text:
                    yield Violation(
                        "wrong more", display.name, entry["t"], f"watch {number}: {text}"
                    )


def _difference(folded, views):
    for view in views:
        if view != folded:
            tag = min(tag for tag in view | folded if view.get(tag) != folded.get(tag))
            return f"objects had {tag} as {view.get(tag)}, and the events give {folded.get(tag)}"
    return None
