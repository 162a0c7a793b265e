"""The state that a round must reach after its last fault has healed."""

from tests.checker.displays import DOMAINS
from tests.checker.history import WRITES
from tests.checker.record import DISPLAY_ROLES, Violation
from tests.checker.standby_rules import active_members
from tests.checker.watch_rules import folds_of

WATCHES = range(len(DOMAINS))


def differences(record, history):
    for process, text in _differences(record, history):
        yield Violation("not converged", process, record.latest, text)


def _differences(record, history):
    active = active_members(record)
    if len(active) != 1:
        yield "the group", f"the active members are {[member.name for member in active]}"
        return
    owned = {}
    for owner in (*record.survivors("owner"), *active):
        if not (report := record.current(owner, "owns")):
            yield owner.name, "it does not report its objects"
            return
        owned |= report["objects"]
    for display in record.survivors(*DISPLAY_ROLES):
        for text in _display_differences(record, history, display, owned):
            yield display.name, text
    samples = [one for display in record.survivors(*DISPLAY_ROLES) for one in _samples(display)]
    live = {tag for sample in samples for tag in sample["live"]}
    for tag in sorted(live & {tag for sample in samples for tag in sample["stale"]}):
        yield "the displays", f"{tag} is live on some and stale on others"
    for caller in record.survivors("caller"):
        if (record.current(caller, "answered") or {}).get("servant") != active[0].name:
            yield caller.name, f"{active[0].name} does not answer its calls"
    for publisher in record.survivors("publisher"):
        if not publisher.all("finished"):
            yield publisher.name, "its last certified message is not accepted"


def _samples(display):
    """The last sample of each watch that the display keeps open."""
    samples = {one["watch"]: one for one in display.all("sample") if one["watch"] in WATCHES}
    return list(samples.values())


def _display_differences(record, history, display, owned):
    samples = _samples(display)
    if not record.current(display, "sample") or len(samples) < len(WATCHES):
        yield "it does not sample its watches"
        return
    live, stale, folds = {}, {}, folds_of(display)
    for sample in samples:
        number = sample["watch"]
        fold = folds[number]
        live, stale = live | sample["live"], stale | sample["stale"]
        if not sample["synced"] or sample["missing"]:
            yield f"watch {number} has synced={sample['synced']}, missing={sample['missing']}"
        if (fold.live(), fold.values.keys() - fold.live()) != (
            sample["live"],
            set(sample["stale"]),
        ):
            yield f"the events of watch {number} do not add up to its objects"
    for tag in sorted(owned.keys() | live.keys() | stale.keys()):
        if tag in stale and tag not in owned:
            if not _is_orphan(record, history, tag, stale[tag]):
                yield f"{tag} is stale as {stale[tag]}, and its owner does not have it"
        elif tag in stale:
            if not _is_inherited(history, owned[tag], stale[tag]):
                yield f"{tag} is stale as {stale[tag]}, and its owner has {owned[tag]['write']}"
        elif live.get(tag) != owned.get(tag):
            yield f"{tag} is shown as {live.get(tag)}, and its owner has {owned.get(tag)}"


def _is_orphan(record, history, tag, write):
    """A crash is not a deletion, so the objects of an owner that has ended stay, as stale."""
    owner = history.writers.get(write)
    if owner is None:
        return False
    if owner.role == "member":
        # The active member takes over whatever a daemon still has. If all who had an object were
        # lost, only displays remember it.
        holders = {tenure.process for tenure in history.tenures[write]}
        daemon = record.daemon_of(owner, history.writes[write]["t"])
        return not daemon.survives and not any(one.survives for one in holders)
    last = [call for call in owner.calls(*WRITES) if call["tag"] == tag][-1]
    is_known_as_deleted = (
        last["what"] == "delete"
        and history.reached_daemon(record, owner, last)
        and record.daemon_of(owner, last["t"]).survives
    )
    return not owner.survives and not is_known_as_deleted


def _is_inherited(history, value, shown):
    """A member may take an object over as stale. It then stays so until the member writes it."""
    tenures = history.tenures[value["write"]]
    return shown == value["write"] and len(tenures) > 1
