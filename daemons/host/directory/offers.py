"""The directory: which servants, listeners and standby members are alive, and where.

Each host puts the changes to its own offers in its stream. It sends all of them, with the listeners
that it has stored, when another host joins or requests them. A host with no offers and no listeners
sends nothing unless requested. A host requests offers only after it has missed data, or once one of
its clients needs the directory.
"""

from dataclasses import dataclass, field
from typing import Any

from msgspec import UNSET, convert
from msgspec.structs import asdict, replace

from odsbus._errors import DecodeError
from odsbus._protocol import kinds
from odsbus._protocol.channel_specs import MAX_METHODS_BYTES
from odsbus._protocol.messages.directory import OfferList, OfferTerms
from odsbus._protocol.messages.name_checks import checked_name, checked_patterns
from odsbus._protocol.records import Cursor
from odsbus._protocol.subject_trie import Trie
from odsbus.daemons.host.directory.listener_registry import ListenerRegistry
from odsbus.daemons.host.hosts.source_host import HostState, SourceHost
from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem
from odsbus.daemons.host.subsystem_callbacks import Callbacks

SERVANT, LISTENER, MEMBER, RESERVATION = "servant", "listener", "member", "reservation"
MAX_OFFERS = 20_000  # On one host. Each pattern of a servant counts.


@dataclass(slots=True, eq=False)
class Offer:
    """One live servant, listener or standby member, on any host."""

    source: SourceHost
    id: int
    kind: str
    name: str  # A servant's client's, a listener's, or a group's.
    patterns: list[str] = field(default_factory=list)
    active: bool = False  # A servant replies, a listener holds its name, or a member is active.
    weight: int = 0
    epoch: int = 0
    warm: bool = False  # A member that has had its group's objects.
    methods: str = ""  # Of a servant, for discovery.

    def terms(self) -> OfferTerms:
        terms = convert(self, OfferTerms, from_attributes=True)
        return replace(terms, methods=self.methods or UNSET)


class Directory(Subsystem):
    """Indexes all hosts' offers, and announces this host's."""

    def __init__(self, shared: SharedServices, registry: ListenerRegistry) -> None:
        super().__init__(shared)
        self.listener_changed = Callbacks[str]()  # The offers for that listener's name.
        self.withdrawn = Callbacks[Offer]()
        self._registry = registry
        self._by_source: dict[SourceHost, dict[int, Offer]] = {}
        self._by_name: dict[tuple[str, str], dict[Offer, None]] = {}
        self._servants = Trie()
        self._known: set[SourceHost] = set()  # The hosts whose offers are all known here.
        self._requested_at: dict[SourceHost, float] = {}
        self._needed = self._complete = self._all_due = False
        self._request_at = self._all_sent_at = -float("inf")
        self._unsent: dict[int, Offer | None] = {}

    def named(self, kind: str, name: str) -> list[Offer]:
        return list(self._by_name.get((kind, name), ()))

    def servants(self, subject: bytes) -> list[Offer]:
        return self._servants.match(subject)

    def all_servants(self) -> list[Offer]:
        offers = (one for some in self._by_source.values() for one in some.values())
        return [one for one in offers if one.kind == SERVANT]

    def has_offers_of(self, source: SourceHost) -> bool:
        return source in self._known

    def has_servant_on(self, route: int) -> bool:
        return any(
            source.route and source.route.id == route and offer.kind == SERVANT
            for source, offers in self._by_source.items()
            for offer in offers.values()
        )

    def is_complete(self) -> bool:
        """Whether every host has said what it offers, or has had a lease to do so."""
        if not self._needed:
            self._needed = True
            self._clock.wake()
        return self._complete

    # This host's offers.

    def offer(self, kind: str, name: str, **terms: Any) -> Offer:
        offer = Offer(self._roster.own, self._rng.getrandbits(62) + 1, kind, name, **terms)
        self._insert(offer)
        self.announce(offer)
        return offer

    def announce(self, offer: Offer) -> None:
        self._unsent[offer.id] = offer
        self._note_change(offer)

    def withdraw(self, offer: Offer) -> None:
        self._remove(offer)
        self._unsent[offer.id] = None

    # Other hosts.

    def handle_host_state(self, source: SourceHost, after_break: bool) -> None:
        """A host has come up or gone down, or some of its stream is lost."""
        self._known.discard(source)
        self._requested_at.pop(source, None)
        self._complete = False
        if not source.is_up:
            for offer in list(self._by_source.get(source, {}).values()):
                self._remove(offer)
        else:
            self._all_due |= self._roster.own in self._by_source or not self._registry.is_empty
            if after_break:
                self._request_offers(source)
        self._clock.wake()

    def handle_offers_request(self, source: SourceHost, record: Cursor) -> None:
        incarnations = record.value()
        if type(incarnations) is list and self._roster.own.incarnation in incarnations:
            self._all_due = True
            self._clock.wake()

    def handle_offers(self, source: SourceHost, news: OfferList) -> None:
        if source is self._roster.own:
            return
        if news.all:
            self._registry.merge(news.stored(), is_second_hand=True)
        if not source.is_up:
            return
        offers = [_read_offer(source, one) for one in news.offers]
        held = self._by_source.get(source, {})
        gone = set(news.withdrawn)
        if news.all:
            gone = held.keys() - {offer.id for offer in offers}
            self._known.add(source)
            self._requested_at.pop(source, None)
            self._clock.wake()
        for number in sorted(gone & held.keys()):
            self._remove(held[number])
        for offer in offers:
            self._engine.see_epoch(offer.epoch)
            if known := held.get(offer.id):
                known.active, known.warm = offer.active, offer.warm
                self._note_change(known)
            elif len(self._by_source.get(source, ())) < MAX_OFFERS:
                self._insert(offer)

    def review(self, ready: bool) -> None:
        if self._needed:
            self._complete = self._gather() and ready
        if self._requested_at and self._clock.now >= self._request_at:
            self._request_at = self._clock.now + self._lease_s / 3
            incarnations = [source.incarnation for source in self._requested_at]
            self._stream.add(kinds.OFFERS_REQUEST, incarnations)
        if self._requested_at:
            self._clock.wake(self._request_at)

    def send_news(self, ready: bool) -> None:
        """A restarted daemon must not send its full list before it is `ready`, when its clients are
        back."""
        all_at = max(self._all_sent_at + self._roster.spacing_s, self._roster.recovery_paused_until)
        if self._all_due and ready and self._clock.now >= all_at:
            self._all_due, self._all_sent_at = False, self._clock.now
            offers = [one.terms() for one in self._by_source.get(self._roster.own, {}).values()]
            news = OfferList(True, offers, [], *self._registry.stored())
            self._stream.add_message(kinds.OFFERS, news)
            self._unsent.clear()
        self.send_changes()
        if self._all_due and ready:
            self._clock.wake(all_at)

    def send_changes(self) -> None:
        if self._unsent:
            offers = [offer.terms() for offer in self._unsent.values() if offer]
            withdrawn = [number for number, offer in self._unsent.items() if not offer]
            self._stream.add_message(kinds.OFFERS, OfferList(False, offers, withdrawn))
            self._unsent.clear()

    def _gather(self) -> bool:
        complete = True
        long_ago = self._clock.now - self._lease_s
        for source in self._roster.sources.values():
            if source.state is HostState.EXPECTED:
                complete = False
            elif source.is_up and source is not self._roster.own:
                if source not in self._known and source not in self._requested_at:
                    self._request_offers(source)
                complete &= self._requested_at.get(source, long_ago) <= long_ago
        return complete and all(
            one.live_since <= long_ago for one in self._engine.members.unjoined()
        )

    def _request_offers(self, source: SourceHost) -> None:
        now = self._requested_at[source] = self._clock.now
        request_at = max(now + self._roster.spacing_s, self._roster.recovery_paused_until)
        self._request_at = min(self._request_at, request_at)

    def _insert(self, offer: Offer) -> None:
        self._by_source.setdefault(offer.source, {})[offer.id] = offer
        self._by_name.setdefault((offer.kind, offer.name), {})[offer] = None
        for pattern in offer.patterns:
            self._servants.add(pattern.encode(), offer)
        self._note_change(offer)

    def _remove(self, offer: Offer) -> None:
        key = (offer.kind, offer.name)
        del self._by_source[offer.source][offer.id], self._by_name[key][offer]
        if not self._by_source[offer.source]:
            del self._by_source[offer.source]
        if not self._by_name[key]:
            del self._by_name[key]
        for pattern in offer.patterns:
            self._servants.remove(pattern.encode(), offer)
        self._note_change(offer)
        self.withdrawn.emit(offer)

    def _note_change(self, offer: Offer) -> None:
        if offer.kind == LISTENER:
            self.listener_changed.emit(offer.name)
        self._clock.wake()


def _read_offer(source: SourceHost, terms: OfferTerms) -> Offer:
    if terms.patterns and terms.kind != SERVANT:
        raise DecodeError("only a servant has patterns")
    checked_name(terms.name)
    patterns, methods = checked_patterns(terms.patterns), (terms.methods or "")[:MAX_METHODS_BYTES]
    return Offer(source, **asdict(replace(terms, patterns=patterns, methods=methods)))
