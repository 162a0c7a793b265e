"""Certified delivery on the listener's host: holding a name, and feeding its channel in order.

A listener takes new messages as they are multicast, as long as it has had all before them and has
room. Otherwise it is behind, and fetches from the ledger until it has caught up.
"""

from dataclasses import dataclass, field
from functools import partial

from odsbus._protocol import frames, kinds
from odsbus._protocol.messages.certified import Feed, FetchRequest, LastOwed
from odsbus._protocol.records import Cursor
from odsbus.daemons.host.certified import delivery
from odsbus.daemons.host.certified.publisher import holder_of
from odsbus.daemons.host.clients.channel import Channel
from odsbus.daemons.host.clients.subscriptions import Subscriptions
from odsbus.daemons.host.clock import Clock
from odsbus.daemons.host.directory.listener_registry import Done, ListenerRegistry
from odsbus.daemons.host.directory.offers import LISTENER, Directory, Offer
from odsbus.daemons.host.hosts.roster import Roster
from odsbus.daemons.host.hosts.source import HostState, Source
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.signals import Signal
from odsbus.daemons.host.stream import Stream
from odsbus.transports.certified.envelope import Envelope, read_envelope
from odsbus.transports.certified.listener_records import MAX_LISTENERS
from odsbus.transports.certified.ranges import flattened
from odsbus.transports.pgm.engine import Engine

# With one more envelope, this is still short of where a channel would hold publishers back.
_AHEAD_RECORDS = 2 * frames.UNCREDITED_RECORDS
_AHEAD_BYTES = 1024 * 1024


@dataclass(slots=True)
class _Position:
    ledger: int
    incarnation: int  # Of the ledger's daemon.
    upto: int = 0  # All that it is owed up to here is in its channel.
    behind: bool = False
    fetch_at: float = 0.0
    stalled: str = ""


@dataclass(slots=True, eq=False)
class _Subscription:
    channel: Channel
    name: str
    opened: Done | None
    offer: Offer | None = None
    positions: dict[int, _Position] = field(default_factory=dict)  # By the ledger's host.
    is_announced: bool = False  # Every host in reach shows it as connected.
    overflows: int = 0
    fed_until: int = 0  # Where in its channel the last certified message is.

    @property
    def has_room(self) -> bool:
        """Plain messages alone never use it up, or they could keep certified ones out for ever."""
        if self.channel.credited_records >= self.fed_until:
            return True
        records, size = int(self.channel.backlog_records), int(self.channel.backlog_bytes)
        return records < _AHEAD_RECORDS and size < _AHEAD_BYTES


class DurableSubscriptions:
    def __init__(
        self,
        clock: Clock,
        settings: Settings,
        engine: Engine,
        stream: Stream,
        roster: Roster,
        directory: Directory,
        registry: ListenerRegistry,
        subscriptions: Subscriptions,
        servants: Subscriptions,
    ) -> None:
        self._clock = clock
        self._settings = settings
        self._engine = engine
        self._stream = stream
        self._roster = roster
        self.ledgers: dict[int, int] = {}  # By host.
        self._directory = directory
        self._registry = registry
        self._subscriptions = subscriptions
        self._servants = servants
        self.refused = Signal[Channel, str]()  # The channel must be closed, for that reason.
        self._holdings: dict[Channel, _Subscription] = {}
        self._by_holder: dict[int, _Subscription] = {}

    def open(self, channel: Channel, opened: Done) -> None:
        self._holdings[channel] = _Subscription(channel, channel.spec["durable"], opened)
        self._clock.wake()

    def close(self, channel: Channel) -> None:
        if holding := self._holdings.pop(channel, None):
            self._let_go(holding)

    def handle_credit(self, channel: Channel) -> None:
        holding = self._holdings.get(channel)
        if holding and any(position.behind for position in holding.positions.values()):
            self._clock.wake()

    def handle_owed(self, source: Source, owed: LastOwed) -> None:
        ledger = self.ledgers[source.host] = owed.ledger
        for holder, sequence in zip(owed.holders, owed.last, strict=False):
            if holding := self._by_holder.get(holder):
                position = self._position(holding, source, ledger)
                if sequence > position.upto:
                    position.behind = True
                    self._clock.wake()

    def review(self) -> None:
        for host in self.ledgers.keys() - self._roster.sources.keys():
            del self.ledgers[host]

    def handle_certified(self, source: Source, record: Cursor) -> None:
        envelope = read_envelope(record)
        if envelope.live:
            source.has_published = True
            subscriptions = source.route.subscriptions if source.route else self._subscriptions
            delivery.deliver_as_plain(envelope.records, subscriptions, self._servants)
        self.ledgers[source.host] = envelope.ledger
        for feed in envelope.feeds:
            if holding := self._by_holder.get(feed.holder):
                position = self._position(holding, source, envelope.ledger)
                self._feed(holding, position, envelope, feed)
                if feed.stalled and feed.stalled != position.stalled:
                    text = f"{feed.stalled} in the ledger on {source.name}: later ones wait for it"
                    holding.channel.add(kinds.GAP, kinds.STALLED, text)
                if not envelope.live:
                    position.stalled = feed.stalled
                if position.behind:
                    self._clock.wake()

    def step(self) -> None:
        for holding in list(self._holdings.values()):
            # A client cannot feed its watchdog while it waits in `subscribe`.
            connection = holding.channel.connection
            may_hold = connection.is_responsive if holding.opened else connection.is_fit
            if not may_hold(self._clock.now):
                self._let_go(holding)
            elif holding.offer is None:
                self._apply(holding)
            elif holding.offer.active and self._keeps_name(holding):
                self._fetch(holding, holding.offer)
                self._finish_opening(holding)

    # Getting the name: offer, hear every host out, store the registration, and then hold it.

    def _apply(self, holding: _Subscription) -> None:
        if self._directory.is_complete():
            offer = self._directory.offer(LISTENER, holding.name, epoch=self._engine.next_epoch())
            holding.offer = offer
            self._registry.roll_call(partial(self._handle_heard, holding, offer))

    def _handle_heard(self, holding: _Subscription, offer: Offer, _: str | None) -> None:
        if holding.offer is not offer or not self._keeps_name(holding):
            return
        spec = holding.channel.spec
        if self._registry.has_room_for(holding.name):
            stored = partial(self._handle_stored, holding, offer)
            self._registry.enrol(
                holding.name, spec["pattern"].split(), spec["kind"] == "serve", stored
            )
        else:
            self.refused.emit(
                holding.channel, f"the bus has its {MAX_LISTENERS} listeners: retire some"
            )

    def _handle_stored(self, holding: _Subscription, offer: Offer, problem: str | None) -> None:
        if holding.offer is not offer:
            return
        if problem and not self._registry.is_stored(holding.name):
            self.refused.emit(holding.channel, f"{holding.name} cannot be registered: {problem}")
            return
        offer.active, self._by_holder[offer.id] = True, holding
        self._directory.announce(offer)
        if holding.opened:
            self._registry.roll_call(partial(self._handle_announced, holding, offer))

    def _handle_announced(self, holding: _Subscription, offer: Offer, _: str | None) -> None:
        if holding.offer is offer:
            holding.is_announced = True
            self._finish_opening(holding)

    def _finish_opening(self, holding: _Subscription) -> None:
        """A host that was just cut off has not heard of the listener, and retains messages for it
        only once it notices the cut. That can be a heartbeat later than here, so wait for two."""
        opened = holding.opened
        if opened is None or not holding.is_announced:
            return
        sources = self._roster.sources.values()
        cut_at = [one.since for one in sources if one.state is HostState.SILENT]
        safe_at = max(cut_at, default=-float("inf")) + 2 * self._settings.heartbeat_s
        if self._clock.now < safe_at:
            self._clock.wake(safe_at)
        else:
            holding.opened = None
            opened(None)

    def _keeps_name(self, holding: _Subscription) -> bool:
        holder = holder_of(self._directory, holding.name)
        if holder and holder is not holding.offer:
            text = f"the listener name {holding.name!r} is held by a client on {holder.source.name}"
            self.refused.emit(holding.channel, text)
            return False
        return True

    def _let_go(self, holding: _Subscription) -> None:
        if offer := holding.offer:
            self._directory.withdraw(offer)
            self._by_holder.pop(offer.id, None)
            holding.offer, holding.positions, holding.is_announced = None, {}, False

    # Feeding.

    def _position(self, holding: _Subscription, source: Source, ledger: int) -> _Position:
        self._notice_overflow(holding)
        position = holding.positions.get(source.host)
        # A restarted daemon may have a ledger from a backup, which owes earlier messages again.
        # So all that it owes is fetched anew, and the client acknowledges what it has had.
        if position is None or (position.ledger, position.incarnation) != (
            ledger,
            source.incarnation,
        ):
            position = holding.positions[source.host] = _Position(ledger, source.incarnation)
        return position

    def _notice_overflow(self, holding: _Subscription) -> bool:
        """Its channel has dropped what waited. The client skips what it has had."""
        if holding.overflows == holding.channel.overflows:
            return False
        holding.overflows, holding.fed_until = holding.channel.overflows, 0
        for position in holding.positions.values():
            position.upto, position.behind = 0, True
        return True

    def _feed(
        self, holding: _Subscription, position: _Position, envelope: Envelope, feed: Feed
    ) -> None:
        if not envelope.live and not feed.stalled:
            position.fetch_at = 0.0
        if feed.after > position.upto or (envelope.live and not holding.has_room):
            position.behind = True
            return
        if not delivery.feed(holding.channel, envelope, feed, position.upto):
            self._notice_overflow(holding)
            return
        channel = holding.channel
        holding.fed_until = (
            channel.credited_records + channel.backlog_records + len(envelope.sequences)
        )
        position.upto = max(position.upto, feed.upto)
        if not envelope.live:
            position.behind = feed.more

    def _fetch(self, holding: _Subscription, offer: Offer) -> None:
        """One request at a time. If it goes unanswered, the ledger's next OWED brings another."""
        self._notice_overflow(holding)
        for position in holding.positions.values() if holding.has_room else ():
            if position.behind and self._clock.now >= position.fetch_at:
                position.behind, position.fetch_at = (
                    False,
                    self._clock.now + self._settings.lease_s / 3,
                )
                acked = self._registry.acks.get((holding.name, position.ledger), [])
                request = FetchRequest(
                    position.ledger, holding.name, offer.id, position.upto, flattened(acked)
                )
                self._stream.add_message(kinds.FETCH, request)
