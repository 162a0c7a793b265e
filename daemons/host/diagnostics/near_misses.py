"""Finds what was probably meant, when nobody publishes a subject or nobody gets it.

A near miss differs in upper and lower case, or by one letter that is wrong, missing, added or
swapped with its neighbour. For an object it can also be the same tag in another domain.
"""

import itertools
import string
from collections.abc import Generator, Iterator
from typing import Any

from odsbus._protocol.subjects import create_subject
from odsbus.daemons.host.clients.channel import ClientChannel
from odsbus.daemons.host.diagnostics.inspected_subsystems import InspectedState
from odsbus.daemons.host.diagnostics.status import purpose_of
from odsbus.daemons.host.jobs import slices

_MAX_LISTED = 10
_MAX_CASE_VARIANTS = 1024
_MAX_EDITED_BYTES = 100  # A longer subject is only tried in other cases.
_MAX_DOMAINS = 1000
_SHORTEST_TOKEN = 3  # Shorter tokens are all within an edit or two of each other.
_AT_ONCE = 2000
_PATIENCE = 1 / 6  # Of the lease. On a large host a search then ends with what it has.
_LETTERS = [bytes([one]) for one in (string.ascii_letters + string.digits + "._-").encode()]

_Found = Generator[float, None, list[dict[str, Any]]]


def sources(host: InspectedState, subject: bytes, key: bytes | None) -> _Found:
    """The similar subjects that clients here have published, and the similar objects that they own.

    Published subjects are kept only as hashes, so each variant is looked up.
    """
    variants = list(dict.fromkeys(_variants(key or subject)))
    tag = key.partition(b".")[2] if key else subject
    elsewhere = [one + b"." + tag for one in itertools.islice(host.owners.domains, _MAX_DOMAINS)]
    found: list[tuple[bytes, str]] = []
    for some in slices([*variants, *elsewhere] if key else [subject, *elsewhere], _AT_ONCE):
        entries = filter(None, map(host.owners.table.get, some))
        found += [(create_subject(one.key), one.owner.connection.name) for one in entries]
        yield 0.0
    publishers = [one for one in host.connections.values() if one.has_sent_messages and not key]
    until = host.clock.now + host.settings.lease_s * _PATIENCE
    for some, connection in itertools.product(slices(variants, _AT_ONCE), publishers):
        found += [(one, connection.name) for one in some if one in connection.subjects]
        if host.clock.now >= until:
            break
        yield 0.0
    others = [pair for pair in dict.fromkeys(found) if pair[0] != subject]
    return [
        {"subject": similar.decode(errors="replace"), "client": client}
        for similar, client in others[:_MAX_LISTED]
    ]


def receivers(host: InspectedState, subject: bytes, key: bytes | None) -> _Found:
    """The subscriptions, watches and servants here whose pattern nearly matches."""
    registration, found = host.registration, []
    if key:
        wanted = [(channel, watch.patterns) for channel, watch in registration.watches.items()]
    else:
        wanted = [
            *registration.subscriptions.channels.items(),
            *registration.servants.channels.items(),
        ]
    until = host.clock.now + host.settings.lease_s * _PATIENCE
    for some in slices(wanted):
        for channel, patterns in some:
            near = [one for one in patterns if nearly_matches(one, key or subject)]
            if near and type(channel) is ClientChannel and purpose_of(channel.spec) != "lookup":
                pattern, client = near[0].decode(errors="replace"), channel.connection.name
                found.append({"client": client, "kind": channel.spec["kind"], "pattern": pattern})
        if len(found) >= _MAX_LISTED or host.clock.now >= until:
            break
        yield 0.0
    return found[:_MAX_LISTED]


def nearly_matches(pattern: bytes, subject: bytes) -> bool:
    """False if it does match. A last `*` where `>` was needed is a near miss too."""
    ours, theirs = pattern.split(b"."), subject.split(b".")
    pairs = [
        pair for pair in zip(ours, theirs, strict=False) if pair[0] not in (b"*", b">", pair[1])
    ]
    if len(ours) < len(theirs) and ours[-1] != b">":
        return ours[-1] == b"*" and len(ours) > 1 and not pairs
    if len(ours) > len(theirs) or not pairs:
        return False
    typos = [(one.lower(), other.lower()) for one, other in pairs if one.lower() != other.lower()]
    return not typos or (len(typos) == 1 and _differ_by_one_edit(*typos[0]))


def _differ_by_one_edit(one: bytes, other: bytes) -> bool:
    if max(len(one), len(other)) < _SHORTEST_TOKEN:
        return False
    same = sum(
        1
        for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    )
    one, other = one[same:], other[same:]
    is_swap = one[:2] == other[1::-1] and one[2:] == other[2:]
    return is_swap or one[1:] in (other, other[1:]) or one == other[1:]


def _variants(subject: bytes) -> Iterator[bytes]:
    """The likeliest first."""
    yield from (subject.upper(), subject.lower())
    cases = [
        dict.fromkeys([one, one.upper(), one.lower(), one.title()]) for one in subject.split(b".")
    ]
    yield from map(b".".join, itertools.islice(itertools.product(*cases), _MAX_CASE_VARIANTS))
    if len(subject) <= _MAX_EDITED_BYTES:
        for place in range(len(subject) + 1):
            head, tail = subject[:place], subject[place:]
            yield head + tail[1:]
            yield head + tail[1::-1] + tail[2:]
            yield from (head + letter + rest for rest in (tail[1:], tail) for letter in _LETTERS)
