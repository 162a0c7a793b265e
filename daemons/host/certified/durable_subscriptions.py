"""Certified delivery on the listener's host: holding a name, and feeding its channel in order.

A listener takes new messages as they are multicast, as long as it has had all earlier ones and its
channel has room. Otherwise it is behind, and fetches from the ledger until it has caught up.
"""

from dataclasses import dataclass, field
from functools import partial

from odsbus._protocol import frames, kinds
from odsbus._protocol.messages.certified import FetchRequest, LastOwed, ListenerFeed
from odsbus._protocol.records import Cursor
from odsbus.daemons.host.callbacks import Callbacks
from odsbus.daemons.host.certified import delivery
from odsbus.daemons.host.certified.publisher import holder_of
from odsbus.daemons.host.clients.channel import ClientChannel
from odsbus.daemons.host.clients.subscriptions import Subscriptions
from odsbus.daemons.host.clock import Clock
from odsbus.daemons.host.directory.listener_registry import Done, ListenerRegistry
from odsbus.daemons.host.directory.offers import LISTENER, Directory, Offer
from odsbus.daemons.host.hosts.roster import Roster
from odsbus.daemons.host.hosts.source import HostState, SourceHost
from odsbus.daemons.host.settings import Settings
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
    """How far a listener has got in one ledger."""

    ledger: int
    incarnation: int  # Of the ledger's daemon.
    upto: int = 0  # Every owed message up to this number is in the channel.
    behind: bool = False
    fetch_at: float = 0.0
    stalled: str = ""


@dataclass(slots=True, eq=False)
class _Subscription:
    """A durable channel, its offer for the listener's name, and its positions in the ledgers."""

    channel: ClientChannel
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
    """Gets each durable channel its listener's name, and feeds it from all hosts' ledgers."""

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
        self.refused = Callbacks[
            ClientChannel, str
        ]()  # The channel must be closed, for that reason.
        self._by_channel: dict[ClientChannel, _Subscription] = {}
        self._by_holder: dict[int, _Subscription] = {}

    def open(self, channel: ClientChannel, opened: Done) -> None:
        self._by_channel[channel] = _Subscription(channel, channel.spec["durable"], opened)
        self._clock.wake()

    def close(self, channel: ClientChannel) -> None:
        if subscription := self._by_channel.pop(channel, None):
            self._release_name(subscription)

    def handle_credit(self, channel: ClientChannel) -> None:
        subscription = self._by_channel.get(channel)
        if subscription and any(position.behind for position in subscription.positions.values()):
            self._clock.wake()

    def handle_owed(self, source: SourceHost, owed: LastOwed) -> None:
        ledger = self.ledgers[source.host] = owed.ledger
        for holder, sequence in zip(owed.holders, owed.last, strict=False):
            if subscription := self._by_holder.get(holder):
                position = self._position(subscription, source, ledger)
                if sequence > position.upto:
                    position.behind = True
                    self._clock.wake()

    def review(self) -> None:
        for host in self.ledgers.keys() - self._roster.sources.keys():
            del self.ledgers[host]

    def handle_certified(self, source: SourceHost, record: Cursor) -> None:
        envelope = read_envelope(record)
        if envelope.live:
            source.has_published = True
            subscriptions = source.route.subscriptions if source.route else self._subscriptions
            delivery.deliver_as_plain(envelope.records, subscriptions, self._servants)
        self.ledgers[source.host] = envelope.ledger
        for feed in envelope.feeds:
            if subscription := self._by_holder.get(feed.holder):
                position = self._position(subscription, source, envelope.ledger)
                self._feed(subscription, position, envelope, feed)
                if feed.stalled and feed.stalled != position.stalled:
                    text = f"{feed.stalled} in the ledger on {source.name}: later ones wait for it"
                    subscription.channel.add(kinds.GAP, kinds.STALLED, text)
                if not envelope.live:
                    position.stalled = feed.stalled
                if position.behind:
                    self._clock.wake()

    def step(self) -> None:
        for subscription in list(self._by_channel.values()):
            # A client cannot feed its watchdog while it waits in `subscribe`.
            connection = subscription.channel.connection
            may_hold = connection.is_responsive if subscription.opened else connection.is_healthy
            if not may_hold(self._clock.now):
                self._release_name(subscription)
            elif subscription.offer is None:
                self._request_name(subscription)
            elif subscription.offer.active and self._keeps_name(subscription):
                self._fetch(subscription, subscription.offer)
                self._finish_opening(subscription)

    # A name is taken in steps: offer it, pass a barrier to learn of other holders, store the
    # registration, and then mark the offer active.

    def _request_name(self, subscription: _Subscription) -> None:
        if self._directory.is_complete():
            offer = self._directory.offer(
                LISTENER, subscription.name, epoch=self._engine.next_epoch()
            )
            subscription.offer = offer
            self._registry.barrier(partial(self._handle_barrier, subscription, offer))

    def _handle_barrier(self, subscription: _Subscription, offer: Offer, _: str | None) -> None:
        if subscription.offer is not offer or not self._keeps_name(subscription):
            return
        spec = subscription.channel.spec
        if self._registry.has_room_for(subscription.name):
            stored = partial(self._handle_stored, subscription, offer)
            self._registry.register(
                subscription.name, spec["pattern"].split(), spec["kind"] == "serve", stored
            )
        else:
            self.refused.emit(
                subscription.channel, f"the bus has its {MAX_LISTENERS} listeners: retire some"
            )

    def _handle_stored(
        self, subscription: _Subscription, offer: Offer, problem: str | None
    ) -> None:
        if subscription.offer is not offer:
            return
        if problem and not self._registry.is_stored(subscription.name):
            self.refused.emit(
                subscription.channel, f"{subscription.name} cannot be registered: {problem}"
            )
            return
        offer.active, self._by_holder[offer.id] = True, subscription
        self._directory.announce(offer)
        if subscription.opened:
            self._registry.barrier(partial(self._handle_announced, subscription, offer))

    def _handle_announced(self, subscription: _Subscription, offer: Offer, _: str | None) -> None:
        if subscription.offer is offer:
            subscription.is_announced = True
            self._finish_opening(subscription)

    def _finish_opening(self, subscription: _Subscription) -> None:
        """A host that was just cut off has not heard of the listener, and retains messages for it
        only once it notices the cut. That can be a heartbeat later than here, so wait for two."""
        opened = subscription.opened
        if opened is None or not subscription.is_announced:
            return
        sources = self._roster.sources.values()
        cut_at = [one.since for one in sources if one.state is HostState.SILENT]
        safe_at = max(cut_at, default=-float("inf")) + 2 * self._settings.heartbeat_s
        if self._clock.now < safe_at:
            self._clock.wake(safe_at)
        else:
            subscription.opened = None
            opened(None)

    def _keeps_name(self, subscription: _Subscription) -> bool:
        holder = holder_of(self._directory, subscription.name)
        if holder and holder is not subscription.offer:
            where = f"a client on {holder.source.name}"
            text = f"the listener name {subscription.name!r} is held by {where}"
            self.refused.emit(subscription.channel, text)
            return False
        return True

    def _release_name(self, subscription: _Subscription) -> None:
        if offer := subscription.offer:
            self._directory.withdraw(offer)
            self._by_holder.pop(offer.id, None)
            subscription.offer, subscription.positions, subscription.is_announced = None, {}, False

    # Feeding.

    def _position(self, subscription: _Subscription, source: SourceHost, ledger: int) -> _Position:
        self._notice_overflow(subscription)
        position = subscription.positions.get(source.host)
        # A restarted daemon may have a ledger from a backup, which owes earlier messages again.
        # So all that it owes is fetched anew, and the client acknowledges what it has had.
        if position is None or (position.ledger, position.incarnation) != (
            ledger,
            source.incarnation,
        ):
            position = subscription.positions[source.host] = _Position(ledger, source.incarnation)
        return position

    def _notice_overflow(self, subscription: _Subscription) -> bool:
        """If the channel dropped its backlog, fetch everything again. The client skips repeats."""
        if subscription.overflows == subscription.channel.overflows:
            return False
        subscription.overflows, subscription.fed_until = subscription.channel.overflows, 0
        for position in subscription.positions.values():
            position.upto, position.behind = 0, True
        return True

    def _feed(
        self,
        subscription: _Subscription,
        position: _Position,
        envelope: Envelope,
        feed: ListenerFeed,
    ) -> None:
        if not envelope.live and not feed.stalled:
            position.fetch_at = 0.0
        if feed.after > position.upto or (envelope.live and not subscription.has_room):
            position.behind = True
            return
        if not delivery.feed(subscription.channel, envelope, feed, position.upto):
            self._notice_overflow(subscription)
            return
        channel = subscription.channel
        subscription.fed_until = (
            channel.credited_records + channel.backlog_records + len(envelope.sequences)
        )
        position.upto = max(position.upto, feed.upto)
        if not envelope.live:
            position.behind = feed.more

    def _fetch(self, subscription: _Subscription, offer: Offer) -> None:
        """Send one request at a time. If it is lost, the ledger's next LAST_OWED causes another."""
        self._notice_overflow(subscription)
        for position in subscription.positions.values() if subscription.has_room else ():
            if position.behind and self._clock.now >= position.fetch_at:
                position.behind, position.fetch_at = (
                    False,
                    self._clock.now + self._settings.lease_s / 3,
                )
                acked = self._registry.acks.get((subscription.name, position.ledger), [])
                request = FetchRequest(
                    position.ledger, subscription.name, offer.id, position.upto, flattened(acked)
                )
                self._stream.add_message(kinds.FETCH, request)
