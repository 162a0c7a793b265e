"""Rules for watches: a live value is under a lease old, and a synced watch lacks no object."""

from collections import defaultdict
from math import inf

from tests.checker.plan import LEASE_S
from tests.checker.record import DISPLAY_ROLES, REACTION_S, SLACK_S, Violation, has_returned


class Fold:
    """What a display knows from the events of one watch alone."""

    def __init__(self):
        self.values = {}
        self.stale = set()
        self.doubtful = set()  # Not heard of since a Gap.

    def apply(self, event):
        """Returns False if the event makes no sense after the earlier ones."""
        kind, tag = event["kind"], event.get("tag")
        if kind in ("gap", "synced"):
            self.doubtful = set(self.values) if kind == "gap" else set()
        elif (kind == "created") == (tag in self.values):
            return False
        elif kind == "changed":
            merged, removed = self.values[tag] | event["value"], event.get("removed", ())
            self.values[tag] = {name: one for name, one in merged.items() if name not in removed}
        elif kind == "stale":
            self.stale.add(tag)
        elif kind == "deleted":
            del self.values[tag]
        else:
            self.values[tag] = event["value"]
            self.doubtful.discard(tag)
            (self.stale.add if event.get("stale") else self.stale.discard)(tag)
        return True

    def live(self):
        unsure = self.stale | self.doubtful
        return {tag: value for tag, value in self.values.items() if tag not in unsure}


def folds_of(display):
    folds = defaultdict(Fold)
    for event in display.all("event"):
        folds[event["watch"]].apply(event)
    return folds


def _wrong_values(history, values, sample, limit_s):
    for tag, value in values.items():
        if not history.is_written(tag, value):
            yield f"{tag} is live as {value}, which nobody wrote"
        elif (age := sample["before"] - history.last_owned(value["write"], sample["t"])) > limit_s:
            yield f"{tag} is live as {value['write']}, which was its owner's value {age:.2f} s ago"


def old_values(record, history):
    for display in record.with_role(*DISPLAY_ROLES):
        for sample in display.all("sample"):
            for text in _wrong_values(history, sample["live"], sample, LEASE_S + SLACK_S):
                yield Violation("old value", display.name, sample["before"], _in(sample, text))


def old_values_in_events(record, history):
    """A sample shows that the display was running, so its events are judged at those moments."""
    for display in record.with_role(*DISPLAY_ROLES):
        folds = defaultdict(Fold)
        # Threads can write their entries in another order than they read the clock.
        for entry in sorted(display.entries, key=lambda entry: entry["t"]):
            if entry["did"] == "event":
                folds[entry["watch"]].apply(entry)
            elif entry["did"] == "sample" and display.ran_throughout(
                max(display.started, entry["before"] - REACTION_S), entry["t"]
            ):
                live = folds[entry["watch"]].live()
                for text in _wrong_values(history, live, entry, LEASE_S + REACTION_S):
                    yield Violation("old event", display.name, entry["before"], _in(entry, text))


def wrong_events(record, history):
    """Events fit together, a plain owner's values never go back, and only owners delete."""
    for display in record.with_role(*DISPLAY_ROLES):
        folds = defaultdict(Fold)
        for event in display.all("event"):
            fold, tag, text = folds[event["watch"]], event.get("tag"), None
            old = fold.values.get(tag, {}).get("write")
            if not fold.apply(event):
                text = f"{event['kind']} for {tag}, which it {'has' if old else 'does not have'}"
            elif event["kind"] == "deleted":
                if not any(call["t"] < event["t"] for call in history.deletions[tag]):
                    text = f"{tag} is {event['reason']}, but nobody deleted it"
            elif _goes_back(history, old, new := event.get("value", {}).get("write")):
                text = f"{tag} went back from {old} to {new}"
            if text:
                yield Violation("wrong event", display.name, event["t"], _in(event, text))


def _goes_back(history, old, new):
    writer = history.writers.get(old)
    if writer is None or writer.role != "owner" or writer is not history.writers.get(new):
        return False
    return history.writes[new]["t"] < history.writes[old]["t"]


def _required_objects(record, history):
    """Each creation, with its owner and the period in which a synced watch must have the object."""
    for owner in record.with_role("owner", "member"):
        for call in owner.calls("create"):
            if not (has_returned(call) and call["connected"]):
                continue
            ends = [owner.signalled, owner.exited, record.daemon_of(owner, call["t"]).signalled]
            deletions = history.deletions[call["tag"]]
            if owner.role == "member":  # It is the owner only until another member takes over.
                others = [one for one in record.with_role("member") if one is not owner]
                events = owner.all("standby") + [e for one in others for e in one.all("active")]
                ends += [one["t"] for one in events if one["t"] > call["t"]]
                ends += [one["t"] for one in deletions]
            else:
                ends += [one["t"] for one in deletions if one["t"] > call["t"]]
            yield call, owner, call["end"] + LEASE_S + SLACK_S, min(ends, default=inf)


def lacking_objects(record, history):
    required = list(_required_objects(record, history))
    for display in record.with_role(*DISPLAY_ROLES):
        # By watch: the missing hosts that had no object in it. When such a host returns, its first
        # objects arrive just before the Synced that ends its absence.
        newcomers = defaultdict(set)
        for sample in display.all("sample"):
            newcomers[sample["watch"]] &= set(sample["missing"])
            if not sample["synced"]:
                continue
            shown = sample["stale"] | {tag: one.get("write") for tag, one in sample["live"].items()}
            texts = [
                f"it is synced without {call['tag']}, created at {call['end']:.2f} on {owner.host}"
                for call, owner, start, end in required
                if start < sample["before"]
                and sample["t"] < end
                and call["domain"] == sample["domain"]
                and call["tag"] not in shown
                and owner.host not in sample["missing"]
            ]
            writers = [history.writers.get(write) for write in shown.values()]
            hosts = {one.host for one in writers if one and one.role == "owner"}
            newcomers[sample["watch"]] |= set(sample["missing"]) - hosts
            texts += [
                f"it is synced although {host}, whose objects it shows, is missing"
                for host in hosts.intersection(sample["missing"]) - newcomers[sample["watch"]]
            ]
            for text in texts:
                yield Violation("incomplete", display.name, sample["before"], _in(sample, text))


def _in(entry, text):
    return f"watch {entry['watch']}: {text}"
