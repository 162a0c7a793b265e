"""What this host knows of one subject: who sends it, who takes it, and what went wrong with it."""

import re
from collections import Counter
from collections.abc import Generator
from typing import Any, cast

from odsbus._protocol import kinds
from odsbus._protocol.records import Cursor
from odsbus._protocol.subjects import covers, create_subject, modify_prefix
from odsbus.daemons.host.advisories import Advisory
from odsbus.daemons.host.clients.access_rules import PATTERN_ACTIONS
from odsbus.daemons.host.clients.channel import ClientChannel
from odsbus.daemons.host.diagnostics import near_misses
from odsbus.daemons.host.diagnostics.inspected_subsystems import InspectedState
from odsbus.daemons.host.diagnostics.status import describe_lag, purpose_of
from odsbus.daemons.host.directory.offers import LISTENER
from odsbus.daemons.host.objects.real_publisher import RealPublisher

_MAX_LISTED = 100  # Of each kind. The report counts the rest.
_MAX_EVENTS = 20
_ENOUGH_RECORDS, _LOOK_S = 10_000, 0.02  # Counting would slow a subject that is this busy.
_OBJECT = re.compile(rb"ODS\.([^.]+)\.(?:create\.(.+)|modify\.(.+)\.([^.]+))")


class _Tap:
    """Counts a subject's records by publisher. It is subscribed like a channel, so that other
    subjects pay nothing for the counting."""

    def __init__(self, patterns: list[bytes]) -> None:
        self.spec = {"kind": "subscribe", "pattern": b" ".join(patterns).decode()}
        self.counts: Counter[bytes] = Counter()

    def copy(self, record: Cursor) -> None:
        self._count(record.publisher)

    def add(
        self, kind: int, subject: bytes, value: object, contexts: bytes = b"", name: bytes = b""
    ) -> None:
        if kind == kinds.MESSAGE:
            self._count(name)

    def _count(self, publisher: bytes) -> None:
        if publisher in self.counts or len(self.counts) < _MAX_LISTED:
            self.counts[publisher] += 1


def make(
    host: InspectedState, subject: bytes, listen_s: float
) -> Generator[float, None, dict[str, Any]]:
    """The `create` subject of an object stands for all of that object's."""
    key, attribute, patterns = None, None, [subject]
    if found := _OBJECT.fullmatch(subject):
        key = _key_of(found)
        attribute = found[4].decode() if found[4] not in (None, b"special", b"delete") else None
        patterns += [modify_prefix(key) + b"*"] if found[2] else []
    tap = _Tap(patterns)
    tables = (host.registration.subscriptions, host.registration.servants)
    tapped = [*tables, *(route.subscriptions for route in host.routes.values())]
    for table in tapped:
        table.add(tap)
    until = host.clock.now + listen_s
    while host.clock.now < until and tap.counts.total() < _ENOUGH_RECORDS:
        yield min(until, host.clock.now + _LOOK_S)
    stopped_early = host.clock.now < until
    for table in tapped:
        table.remove(tap)
    similar = yield from near_misses.sources(host, subject, key)
    similar_takers = yield from near_misses.receivers(host, subject, key)

    subjects = [subject]
    if key and subject == create_subject(key):  # An update of several attributes has its own.
        subjects.append(modify_prefix(key) + b"special")
    channels = [one for table in tables for each in subjects for one in table.find(each)]
    watches = host.publishers.watches.match(key) if key else []
    channels = list(dict.fromkeys([*channels, *(watch.channel for watch in watches)]))
    receivers = [
        one
        for one in channels
        if not isinstance(one, _Tap) and purpose_of(one.spec) not in ("lookup", "observe")
    ]
    publishers = [
        {"client": one.name, "pid": one.pid}
        for one in host.connections.values()
        if one.name and (subject in one.subjects or one.publisher in tap.counts)
    ]
    copy = host.publishers.table.get(key) if key else None
    is_stale = copy and copy.claim.status
    return {
        "seen": [
            {"client": name.decode(errors="replace"), "count": count}
            for name, count in tap.counts.items()
        ],
        "stopped_early": stopped_early,
        "publishers": publishers[:_MAX_LISTED],
        "takers": [
            _describe_receiver(host, one, key, attribute) for one in receivers[:_MAX_LISTED]
        ],
        "left_out": sum(max(0, len(some) - _MAX_LISTED) for some in (publishers, receivers)),
        "owners": _owners(host, key),
        # Surveys do not reach far hosts, so a far owner is named here.
        "far_owner": copy.source.name if copy and copy.source.is_far and not is_stale else None,
        "stale": _why_stale(copy) if copy and is_stale else None,
        "away": _listeners_away(host, subject)[:_MAX_LISTED],
        "events": _events(host, subjects, key, receivers),
        "similar": similar,
        "similar_takers": similar_takers,
    }


def _key_of(found: re.Match[bytes]) -> bytes:
    return found[1] + b"." + (found[2] or found[3])


def _describe_receiver(
    host: InspectedState, channel: ClientChannel, key: bytes | None, attribute: str | None
) -> dict[str, Any]:
    spec, connection = channel.spec, channel.connection
    wanted, role = spec.get("attributes"), connection.roles.get(channel.number)
    patterns, is_excluded = spec["pattern"].split(), False
    if key and (watch := host.registration.watches.get(channel)):
        pairs = zip(patterns, watch.patterns, strict=True)
        patterns = [tags for tags, keys in pairs if covers(keys, key)]
        is_known = "where" in spec and watch.is_visited and key in host.publishers.table
        is_excluded = bool(is_known and watch.filter and not watch.filter.is_shown(key))
    bands = spec.get("deadband", {})
    return {
        "client": connection.name,
        "kind": spec["kind"],
        "pattern": " ".join(patterns)[:1000],
        "durable": spec.get("durable"),
        "group": spec.get("group"),
        "active": bool(role and role.active_until > host.clock.now),
        "filtered": bool(attribute and wanted is not None and attribute not in wanted),
        "excluded": is_excluded,
        "deadband": attribute in bands if attribute else bool(bands),
        "backlog_bytes": channel.backlog_bytes,
        "gaps": channel.overflows,
        "slow": channel.slow,
        "silent": host.clock.now - connection.heard_at >= host.settings.lease_s,
        **describe_lag(host, channel),
    }


def _owners(host: InspectedState, key: bytes | None) -> list[dict[str, Any]]:
    entry = host.owners.table.get(key) if key else None
    if entry is None:
        return []
    state = _describe_status(host.owners.claim(entry)) if entry.status else "live"
    if entry.writer is None:
        state = "lost it to a later create()"
    return [{"client": entry.owner.connection.name, "state": state}]


def _why_stale(copy: RealPublisher) -> str:
    owner = f" (its owner was on {copy.source.name})" if copy.source.name else ""
    return _describe_status(copy.claim) + owner


def _describe_status(claim: kinds.Claim) -> str:
    """An owner's reason never stands alone, since it can be any text, even "live"."""
    words = kinds.reason(claim.status)
    if claim.status != kinds.MARKED or not claim.reason:
        return words
    if claim.reason == kinds.OVERDUE and claim.interval_s:
        return f"overdue: not written within its expect_every of {claim.interval_s:g} s"
    if claim.reason == kinds.INHERITED and claim.history:
        return "a standby member took it over as stale, and has not written it since"
    return f"{words}: {claim.reason}"


def _listeners_away(host: InspectedState, subject: bytes) -> list[str]:
    return [
        name
        for name, listener_record in host.registry.records.items()
        if any(covers(pattern.encode(), subject) for pattern in listener_record.patterns)
        and not host.directory.named(LISTENER, name)
    ]


def _events(
    host: InspectedState, subjects: list[bytes], key: bytes | None, receivers: list[ClientChannel]
) -> list[dict[str, Any]]:
    def matches(pattern: object) -> bool:
        return any(covers(one, each) for one in str(pattern).encode().split() for each in subjects)

    def concerns(advisory: Advisory) -> bool:
        fields = advisory.fields
        if advisory.topic == "access.refused" and fields.get("action") in PATTERN_ACTIONS:
            refused = str(fields.get("subject"))
            objects = _OBJECT.fullmatch(refused.encode())
            return matches(refused) or bool(key and objects and covers(_key_of(objects), key))
        if advisory.topic == "consumer.slow":
            if fields["kind"] == "watch":
                watched = cast(list[str], fields["objects"])
                return any(key and covers(one.encode(), key) for one in watched)
            return fields["kind"] != "circuit" and matches(fields["pattern"])
        if advisory.topic == "owner.conflict":
            return f"{fields.get('domain')}.{fields.get('tag')}".encode() == key
        if advisory.topic == "ledger.expired":
            listener_record = host.registry.records.get(str(fields.get("listener")))
            return bool(listener_record and matches(" ".join(listener_record.patterns)))
        return advisory.topic == "data.lost" and bool(receivers)

    return [
        {"topic": one.topic, "text": one.text, "times": one.times, "ago_s": host.clock.now - one.at}
        | {"sender": one.fields.get("host") if one.topic == "data.lost" else None}
        | {"action": one.fields.get("action"), "refused": one.fields.get("subject")}
        for one in list(filter(concerns, host.advisories.recent.values()))[-_MAX_EVENTS:]
    ]
