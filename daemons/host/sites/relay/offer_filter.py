"""Filters and renames offers and listeners' registrations as they leave or enter a site.

At any site but its own, a listener is called `name@site`. So each site has its own names, and no
site can take or acknowledge what is kept for another's listener. Standby groups stay in their site.
"""

from collections.abc import Callable
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from odsbus._protocol.channel_specs import MAX_PATTERNS
from odsbus._protocol.messages.certified import AckedRanges
from odsbus._protocol.messages.directory import ListenerFacts, ListenerRecord, OfferList, OfferTerms
from odsbus._protocol.messages.name_checks import checked_name, checked_patterns
from odsbus._protocol.subjects import MAX_NAME_BYTES, narrowed
from odsbus.daemons.host.directory.offers import LISTENER, SERVANT
from odsbus.daemons.host.hosts.routed_patterns import RouteScope
from odsbus.daemons.host.sites.relay.circuit_state import CircuitState
from odsbus.transports.certified.listener_wire_form import Acks, checked_listener, read_acks

_NOTHING = "_"  # Matches nothing that can be published. No pattern at all would retire it.

Rename = Callable[[str], str | None]


def own_name(name: str) -> str | None:
    return None if "@" in name else name


def far_name(site: str, name: str) -> str | None:
    renamed = f"{name}@{site}"
    return renamed if own_name(name) and len(renamed.encode()) <= MAX_NAME_BYTES else None


def renamed_acks(listed: list[AckedRanges], rename: Rename) -> Acks:
    acks = read_acks(listed).items()
    return {(new, ledger): ranges for (name, ledger), ranges in acks if (new := rename(name))}


def routed_offers(news: OfferList, scope: RouteScope, rename: Rename) -> dict[int, OfferTerms]:
    """The offers that are routed, by their index. `scope` is what may reach the servants."""
    offers = {}
    for index, terms in enumerate(news.offers):
        if terms.kind == SERVANT and (patterns := _within(checked_patterns(terms.patterns), scope)):
            offers[index] = replace(terms, patterns=patterns)
        elif terms.kind == LISTENER and (name := rename(checked_name(terms.name))):
            offers[index] = replace(terms, name=name)
    return offers


def rewritten(
    value: Any, news: OfferList, routed: dict[int, OfferTerms], facts: ListenerFacts | None
) -> dict[str, Any]:
    """The OFFERS to send on. `news` was read from `value`, whose offers keep any fields that only a
    later release knows."""
    offers = [value["offers"][index] | terms.as_dict() for index, terms in routed.items()]
    listeners, acks = facts or (UNSET, UNSET)
    return OfferList(news.all, [], news.withdrawn, listeners, acks).as_dict() | {"offers": offers}


def routed_listeners(
    listeners: list[ListenerRecord], scope: RouteScope, rename: Rename
) -> list[ListenerRecord]:
    routed = []
    for one in map(checked_listener, listeners):
        if name := rename(one.name):
            patterns = one.patterns and (_within(one.patterns, scope) or [_NOTHING])
            routed.append(replace(one, name=name, patterns=patterns))
    return routed


def to_be_stored(state: CircuitState, record: ListenerRecord) -> ListenerRecord | None:
    known = state.local.registry.records.get(record.name)
    if known is None:
        return record if record.patterns not in ([], [_NOTHING]) else None
    if known.epoch > record.epoch or not (known.patterns and record.patterns):
        return record
    # A detour may be narrower than the usual way, and then the rest must still be kept.
    wider = known.patterns if state.hops > 1 else []
    kept = [one for one in wider if one not in _within([one], state.exports)]
    patterns = [one for one in dict.fromkeys(kept + record.patterns) if one != _NOTHING]
    patterns = patterns[:MAX_PATTERNS] or [_NOTHING]
    if known.epoch < record.epoch:
        return replace(record, patterns=patterns)
    if set(patterns) == set(known.patterns):
        return known
    # The same registration, through other import and export patterns.
    return replace(record, patterns=patterns, host=(known.host + 1) % (1 << 63))


def _within(patterns: list[str], scope: RouteScope) -> list[str]:
    return [one.decode() for one in narrowed([one.encode() for one in patterns], scope.subjects)]
