"""`odsbus why`: explains why a subject does or does not reach its subscribers."""

from collections.abc import Iterator
from typing import Any

import click

import odsbus
from odsbus._cli import one_json_option, seconds_option, socket_option, usage_errors
from odsbus._cli.text import counted, duration, listed, print_line, size
from odsbus._protocol.subjects import check_subject, create_subject, object_key
from odsbus._protocol.values.json_form import plain, to_json
from odsbus.daemons._survey import reports
from odsbus.daemons._survey.load import reader_state

_MAX_LISTEN_S = 60
_MAX_SIMILAR = 10
_WILDCARD_REFUSAL_S = 600
_VERBS = {"subscribe": "subscribes to", "watch": "watches", "serve": "serves"}

_Fields = dict[str, Any]


@click.command()
@click.argument("subject")
@click.option("--domain", metavar="DOMAIN", help="SUBJECT is the tag of an object in this domain.")
@seconds_option(
    "--seconds",
    "listen_s",
    default="2",
    show_default=True,
    help="How long every host counts what passes.",
)
@one_json_option
@socket_option
def why(
    subject: str, domain: str | None, listen_s: float, as_json: bool, socket: str | None
) -> None:
    """Show who publishes SUBJECT, who gets it, and what was refused or dropped."""
    if "*" in subject or ">" in subject:
        raise click.UsageError(f"bad subject {subject!r}: give one subject, without wildcards")
    with usage_errors():
        asked = create_subject(object_key(domain, subject)) if domain else check_subject(subject)
    if listen_s > _MAX_LISTEN_S:
        raise click.UsageError(f"--seconds may be at most {_MAX_LISTEN_S}")
    with odsbus.connect(socket=socket) as bus:
        answers = reports.run_survey(bus, "subject", asked.decode(), listen_s)
    found = {"subject": asked.decode(), "seconds": listen_s} | _gather(answers)
    found["verdict"] = _verdict(found)
    print_line(to_json(found) if as_json else "\n".join(_lines(found)))


def _gather(answers: reports.Survey) -> _Fields:
    reports, status = answers.reports, answers.status

    def of_all(name: str) -> list[_Fields]:
        return [{"host": report["host"]} | one for report in reports for one in report[name]]

    seen = of_all("seen")
    counts = {(one["host"], one["client"]): one["count"] for one in seen}
    publishers = [
        one | {"count": counts.get((one["host"], one["client"]), 0)} for one in of_all("publishers")
    ]
    # A publisher that has exited, or is at another site, is known only from its messages.
    for name in sorted({one["client"] for one in seen} - {one["client"] for one in publishers}):
        count = max(one["count"] for one in seen if one["client"] == name)
        publishers.append({"host": None, "client": name, "pid": None, "count": count})
    arrived = {one["host"]: sum(each["count"] for each in one["seen"]) for one in reports}
    far = [host["name"] for host in status["hosts"] if host["site"]]
    owners = of_all("owners")
    for name in sorted({report["far_owner"] for report in reports} - {""}):
        owners.append({"host": name, "client": "a client", "state": "live"})
    takers = [one | {"arrived": arrived[one["host"]]} for one in of_all("takers")]
    # Data that was lost from a host matters only if that host may have sent this subject.
    senders = {one["host"] for one in (*publishers, *owners)}
    events = [
        one
        for one in of_all("events")
        if not one["sender"] or one["sender"] in senders or None in senders or not senders
    ]
    return {
        "owners": owners,
        "publishers": publishers,
        "takers": takers,
        "similar": [] if senders else of_all("similar")[:_MAX_SIMILAR],
        "similar_takers": [] if takers else of_all("similar_takers")[:_MAX_SIMILAR],
        "away": sorted({name for report in reports for name in report["away"]}),
        "stale": [{"host": one["host"], "reason": one["stale"]} for one in reports if one["stale"]],
        "events": sorted(events, key=lambda event: -event["ago_s"]),
        "stopped_early": any(report["stopped_early"] for report in reports),
        "left_out": sum(report["left_out"] for report in reports),
        "unanswered": sorted({*answers.unanswered, *status["missing"]} - set(far)),
        "not_asked": far,
    }


def _verdict(found: _Fields) -> str:
    """Names the first step that fails on the way from owner or publisher to receiver."""
    takers, window = found["takers"], f"in {found['seconds']:g} s"
    sent = sum(one["count"] for one in found["publishers"])
    live = [one for one in found["owners"] if one["state"] == "live"]
    receivers = [one for one in takers if not (one["filtered"] or one["excluded"])]
    lagging = [one for one in receivers if reader_state(one) != "up"]
    not_sent, not_taken = _refusal(found, "publish"), _refusal(found, "subscribe", "serve")
    hint = ""
    if found["unanswered"]:
        hint += f". Nothing is known of {listed(found['unanswered'])}: run `odsbus doctor`"
    if found["not_asked"] and not (sent and receivers):
        hint += ". Other sites were not asked: run this there too"
    groups = sorted({one["group"] for one in takers if one["group"]})
    if groups and not (live or any(one["active"] for one in takers)):
        hint = (not_sent or not_taken) + hint
        return f"no member of the standby group {listed(groups)} is known to be active{hint}"
    if found["owners"] and not live:
        return f"its object is stale: {plain(found['owners'][0]['state'])}{not_sent}{hint}"
    if found["stale"]:
        hosts, reason = (one["host"] for one in found["stale"]), found["stale"][0]["reason"]
        return f"its object is shown as stale on {listed(hosts)}: {plain(reason)}{hint}"
    if not (found["publishers"] or live):
        hint = not_sent + hint
        if similar := _meant(found):
            hint += f". Did you mean {' or '.join(similar[:3])}?"
        if found["subject"].startswith("ODS.") and not found["not_asked"]:
            return f"nobody owns such an object{hint}"
        return f"nobody publishes it: none {window}, and none before from a connected client{hint}"
    if not receivers:
        hint = not_taken + hint
        if found["away"]:
            return f"nobody gets it now: {listed(found['away'])} away{hint}"
        what = "object" if any(one["excluded"] for one in takers) else "attribute"
        but = f" (the watches leave this {what} out)" if takers else ""
        if near := found["similar_takers"]:
            but += f", but {_similar_taker(near[0])}"
        return f"nobody gets it{but}{hint}"
    if lagging:
        names = listed(dict.fromkeys(one["client"] for one in lagging))
        lag_s = max(one["lag_s"] or 0 for one in lagging)
        behind = f", {'up to ' * (len(lagging) > 1)}{duration(lag_s)} behind" if lag_s >= 1 else ""
        return f"it is not being read in time by {names}{behind}{hint}"
    if not sent:
        return f"nothing was published {window}{not_sent}{hint}"
    if not_reached := sorted({one["host"] for one in receivers if not one["arrived"]}):
        return f"it was published, but nothing arrived on {listed(not_reached)} {window}{hint}"
    clients = {(one["host"], one["client"]) for one in receivers}
    count = f"at least {sent}" if found["stopped_early"] else sent
    return f"it flows: {count} published {window}, for {counted(len(clients), 'client')}{hint}"


def _refusal(found: _Fields, *actions: str) -> str:
    """A hint, if a rule has refused one of those actions. A refused wildcard may have been meant
    for any subject, so it counts only while it is recent."""
    for event in found["events"]:
        is_wide = "*" in event["refused"] or ">" in event["refused"]
        is_timely = not is_wide or event["ago_s"] < _WILDCARD_REFUSAL_S
        # An earlier release does not give the action.
        if event["topic"] == "access.refused" and event["action"] in ("", *actions) and is_timely:
            return ". An access rule has refused it: see below"
    return ""


def _meant(found: _Fields) -> list[str]:
    """Similar subjects that are published, or else that are served or subscribed to by name."""
    taken = [one["pattern"] for one in found["similar_takers"] if one["kind"] != "watch"]
    subjects = [one["subject"] for one in found["similar"]]
    subjects = subjects or [one for one in taken if "*" not in one and ">" not in one]
    return list(dict.fromkeys(map(_as_typed, subjects)))


def _lines(found: _Fields) -> Iterator[str]:
    yield f"{plain(found['subject'])}: {found['verdict']}"
    sections = {
        "owned by": [f"{_who(one)}: {plain(one['state'])}" for one in found["owners"]],
        "published by": [f"{_who(one)}: {_sent(one, found)}" for one in found["publishers"]],
        "goes to": [
            *map(_receiver_line, found["takers"]),
            *(f"the listener {plain(name)} is AWAY" for name in found["away"]),
        ],
        "similar": [
            *(f"{_who(one)} has {_as_typed(one['subject'])}" for one in found["similar"]),
            *map(_similar_taker, found["similar_takers"]),
        ],
        "stale": [f"on {plain(one['host'])}: {plain(one['reason'])}" for one in found["stale"]],
        "refused or dropped": [_event(event) for event in found["events"]],
        "not known": [
            *([f"{listed(found['unanswered'])} did not answer"] if found["unanswered"] else []),
            *([f"{listed(found['not_asked'])}: other sites"] if found["not_asked"] else []),
            *([f"{found['left_out']} more clients were not listed"] if found["left_out"] else []),
        ],
    }
    for title, lines in sections.items():
        if lines:
            yield f"\n{title}"
            yield from (f"  {line}" for line in lines)
    is_known = found["publishers"] or found["takers"] or _meant(found)
    if not (is_known or found["subject"].startswith("ODS.")):
        yield "\nSubjects are case-sensitive. For the tag of an object, add --domain."


def _who(one: _Fields) -> str:
    where = f"on {plain(one['host'])}" if one["host"] else "(not connected at this site now)"
    return f"{plain(one['client'])} {where}"


def _as_typed(subject: str) -> str:
    """As the arguments of this command."""
    match subject.split(".", 3):
        case ["ODS", domain, "create", tag]:
            return f"{plain(tag)} --domain {plain(domain)}"
    return plain(subject)


def _similar_taker(one: _Fields) -> str:
    domain, _, tags = one["pattern"].partition(".")
    what = f"{tags} in {domain}" if one["kind"] == "watch" else one["pattern"]
    return f"{_who(one)} {_VERBS.get(one['kind'], 'takes')} {plain(what)}"


def _sent(publisher: _Fields, found: _Fields) -> str:
    least = "at least " * found["stopped_early"]
    count = f"{least}{publisher['count']}" if publisher["count"] else "earlier, but none"
    return f"{count} in {found['seconds']:g} s"


def _receiver_line(one: _Fields) -> str:
    durable = f" as {plain(one['durable'])}" if one["durable"] else ""
    notes = ["NOT THIS ATTRIBUTE" if one["filtered"] else f"{one['arrived']} reached its host"]
    if one["excluded"]:
        notes = ["NOT THIS OBJECT, which does not meet its `where`"]
    elif one["deadband"]:
        notes.append("with a deadband")
    state = reader_state(one)
    if state in ("silent", "slow"):
        notes.append(f"{state.upper()} with {size(one['backlog_bytes'])} unread")
    if state == "lagging" or (one["lag_s"] or 0) >= 1:
        notes.append(f"{'LAGGING ' * (state == 'lagging')}{duration(one['lag_s'] or 0)} behind")
    notes += [counted(one["gaps"], "gap")] if one["gaps"] else []
    if one["group"]:
        notes.insert(0, f"{'active' if one['active'] else 'standing by'} in {plain(one['group'])}")
    what = f"{_VERBS.get(one['kind'], 'takes')} {plain(one['pattern'])}{durable}"
    return f"{_who(one)} {what}: {', '.join(notes)}"


def _event(event: _Fields) -> str:
    times = f" ({event['times']} times)" if event["times"] > 1 else ""
    ago = duration(event["ago_s"])
    return f"{ago} ago on {plain(event['host'])}: {plain(event['text'])}{times}"
