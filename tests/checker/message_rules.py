"""Rules for messages: a certified one arrives, and a plain one arrives or a Gap is given."""

from tests.checker.record import DISPLAY_ROLES, Violation, has_returned


def lost_certified_messages(record):
    arrived = {
        (entry["publisher"], entry["number"])
        for listener in record.with_role("listener")
        for entry in listener.all("certified")
    }
    for publisher in record.with_role("publisher"):
        for call in publisher.calls("publish certified"):
            if has_returned(call) and (publisher.name, call["number"]) not in arrived:
                text = f"message {call['number']} was accepted, and never arrived"
                yield Violation("certified lost", publisher.name, call["t"], text)


def disordered_certified_messages(record, history):
    """On one subscription, each publisher's messages come once and in order."""
    for listener in record.with_role("listener"):
        last = {}
        for entry in listener.entries:
            if entry["did"] == "ready":
                last = {}
            elif entry["did"] == "certified":
                publisher, number = entry["publisher"], entry["number"]
                if number <= last.get(publisher, 0):
                    text = f"message {number} of {publisher} came after {last[publisher]}"
                    yield Violation("certified order", listener.name, entry["t"], text)
                last[publisher] = number


def lost_plain_messages(record):
    for display in record.with_role(*DISPLAY_ROLES):
        news = [entry for entry in display.entries if entry["did"] in ("news", "news gap")]
        for subscribing in display.calls("subscribe"):
            for owner in record.with_role("owner"):
                for t, text in _losses(record, display, news, owner, subscribing["end"]):
                    yield Violation("silent loss", display.name, t, text)


def _losses(record, display, news, owner, subscribed_at):
    # What a publisher buffers while its daemon is away dies with it, unknown to anyone else.
    owed = [
        call["number"]
        for call in owner.calls("publish")
        if call["t"] > subscribed_at
        and has_returned(call)
        and (call["connected"] or owner.survives)
    ]
    last, has_gap = 0, False
    for entry in news:
        if entry["did"] == "news gap":
            has_gap = True
        elif entry["publisher"] == owner.name:
            number = entry["number"]
            follows_on = number == last + 1 or (not last and not (owed and owed[0] < number))
            if number <= last or not (follows_on or has_gap):
                yield entry["t"], f"message {number} of {owner.name} came after {last}"
            last, has_gap = number, False
    if display.survives and owed and last < owed[-1] and not has_gap:
        yield record.latest, f"{owner.name} sent {owed[-1]} messages, and no Gap followed {last}"
