"""Rules for batches: no display and no successor has part of one, and `more` marks their ends.

`whole_batches` says what part of a batch is.
"""

from collections import defaultdict

from odsbus._protocol.subjects import covers
from tests.checker.batch_writers import set_of
from tests.checker.record import DISPLAY_ROLES, Violation
from tests.checker.watch_rules import Fold
from tests.checker.whole_batches import Batch, Batches

_NOT_APPLIED = ("NotOwner", "Conflict", "Refused")


def batches_of(record):
    """By id: the call, with its process as `writer`."""
    return {
        call["value"]["write"]: call | {"writer": process}
        for process in record.with_role("owner", "member")
        for call in process.calls("batch")
    }


def _applied(calls):
    """Those that were applied, or may have been."""
    batches, written_by = Batches(), defaultdict(dict)
    for write, call in calls.items():
        if call["error"] in _NOT_APPLIED:
            continue
        writer, is_of_group = call["writer"], call["writer"].role == "member"
        # An owner that creates a lost object again still replaces its own earlier write.
        own = call["had"] if is_of_group else written_by[writer.name] | call["had"]
        had = {tag: [one] for tag, one in own.items()}
        # A write settles no conflict that is reported again after it.
        later = [one["conflicts"] for one in writer.all("inherited") if one["t"] > call["t"]][:1]
        for tag, versions in call["conflicts"].items():
            if tag in had and not any({*one.get(tag, ())} & {*versions[1:]} for one in later):
                had[tag] += versions
        is_hidden = not call["value"].get("is_shown", True)
        batches[write] = Batch(
            writer.name, call["tags"], call["deleted"], had, is_of_group, is_hidden
        )
        flights = [tag for tag in call["tags"] if tag.startswith("FLIGHT")]
        written_by[writer.name] = dict.fromkeys(flights, write)
    return batches


def half_batches(record, history):
    calls = batches_of(record)
    batches = _applied(calls)
    for display in record.with_role(*DISPLAY_ROLES):
        options = {one["watch"]: one["options"] for one in display.calls("watch batches")}
        for view in display.all("view"):
            values = {tag: one["value"] for tag, one in view["objects"].items()}
            stale = {tag for tag, one in view["objects"].items() if one["stale"]}
            asked = options[view["watch"]]
            text = _unwritten(calls, values) or batches.half(
                _writes(values), stale, _matcher(asked["tags"]), "where" in asked
            )
            if text:
                text = f"watch {view['watch']}, read by its {view['reader']}: {text}"
                yield Violation("half batch", display.name, view["t"], text)


def half_inherited_batches(record, history):
    calls = batches_of(record)
    batches = _applied(calls)
    for member in record.with_role("member"):
        for event in member.all("inherited"):
            values = event["objects"]
            text = _unwritten(calls, values) or batches.half(_writes(values), event["conflicts"])
            if text:
                yield Violation("half inherited", member.name, event["t"], text)


def _writes(values):
    return {tag: one["write"] for tag, one in values.items() if not tag.startswith("STAND")}


def _matcher(tags):
    patterns = [tags] if isinstance(tags, str) else tags
    return lambda tag: any(covers(one.encode(), tag.encode()) for one in patterns)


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
