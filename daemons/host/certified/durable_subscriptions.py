"""Certified delivery on the listener's host: holding a name, and feeding its channel in order.

A listener takes new messages as they are multicast, as long as it has had all earlier ones and its
channel has room. Otherwise it is behind, and fetches from the ledger until it has caught up.
"""

from dataclasses import dataclass, field
from functools import partial

from odsbus._protocol import frames, kinds
from odsbus._protocol.messages.certified import FetchRequest, LastOwed, ListenerFeed
from odsbus._protocol.records import Cursor
from odsbus._protocol.seen_once import SeenOnce
from odsbus.daemons.host.certified import delivery
from odsbus.daemons.host.certified.publisher import holder_of
from odsbus.daemons.host.clients.channel import ClientChannel
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.clients.subscriptions import Subscriptions
from odsbus.daemons.host.directory.listener_registry import Done, ListenerRegistry
from odsbus.daemons.host.directory.offers import LISTENER, Directory, Offer
from odsbus.daemons.host.hosts.source_host import HostState, SourceHost
from odsbus.daemons.host.subsystem_base import Subsystem
from odsbus.daemons.host.subsystem_callbacks import Callbacks
from odsbus.transports.certified.envelope import Envelope, read_envelope
from odsbus.transports.certified.listener_wire_form import MAX_LISTENERS
from odsbus.transports.certified.ranges import flattened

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
class _Listener:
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
    def is_behind(self) -> bool:
        return any(position.behind for position in self.positions.values())

    @property
    def has_room(self) -> bool:
        """Plain messages alone never use it up, or they could keep certified ones out for ever."""
        if self.channel.credited_records >= self.fed_until:
            return True
        records, size = int(self.channel.backlog_records), int(self.channel.backlog_bytes)
        return records < _AHEAD_RECORDS and size < _AHEAD_BYTES


_Listeners = dict[_Listener, None]


@dataclass(eq=False)
class DurableSubscriptions(Subsystem):
    """Gets each durable channel its listener's name, and feeds it from all hosts' ledgers."""

    _directory: Directory
    _registry: ListenerRegistry
    _subscriptions: Subscriptions
    _servants: Subscriptions
    # The channel must be closed, with that reason and error code.
    refused: Callbacks[ClientChannel, str, str | None] = field(default_factory=Callbacks)
    _ledgers: dict[int, int] = field(default_factory=dict)  # By host.
    _seen_once: SeenOnce = field(default_factory=SeenOnce)
    _by_channel: dict[ClientChannel, _Listener] = field(default_factory=dict)
    _by_holder: dict[int, _Listener] = field(default_factory=dict)
    _by_name: dict[str, _Listeners] = field(default_factory=dict)
    _by_connection: dict[Connection, _Listeners] = field(default_factory=dict)
    # Those that may have something to do. The others hold their name, and are up to date.
    _due: _Listeners = field(default_factory=dict)

    def open(self, channel: ClientChannel, opened: Done) -> None:
        listener = self._by_channel[channel] = _Listener(channel, channel.spec["durable"], opened)
        self._by_name.setdefault(listener.name, {})[listener] = None
        self._by_connection.setdefault(channel.connection, {})[listener] = None
        self._wake(listener)

    def close(self, channel: ClientChannel) -> None:
        if listener := self._by_channel.pop(channel, None):
            name, connection = listener.name, channel.connection
            del self._by_name[name][listener], self._by_connection[connection][listener]
            if not self._by_name[name]:
                del self._by_name[name]
            if not self._by_connection[connection]:
                del self._by_connection[connection]
            self._due.pop(listener, None)
            self._release_name(listener)

    def handle_listener_changed(self, name: str) -> None:
        self._due.update(self._by_name.get(name, {}))

    def hosts_of(self, ledger: int) -> list[SourceHost]:
        """The known hosts that have said that they have that ledger."""
        sources, ledgers = self._roster.sources, self._ledgers
        return [sources[host] for host in ledgers if ledgers[host] == ledger and host in sources]

    def handle_credit(self, channel: ClientChannel) -> None:
        listener = self._by_channel.get(channel)
        if listener and (self._notice_overflow(listener) or listener.is_behind):
            self._wake(listener)

    def handle_last_owed(self, source: SourceHost, owed: LastOwed) -> None:
        ledger = self._ledgers[source.host] = owed.ledger
        for holder, sequence in zip(owed.holders, owed.last, strict=False):
            if listener := self._by_holder.get(holder):
                position = self._position(listener, source, ledger)
                if sequence > position.upto:
                    position.behind = True
                    self._wake(listener)

    def review(self) -> None:
        for host in self._ledgers.keys() - self._roster.sources.keys():
            del self._ledgers[host]

    def handle_certified(self, source: SourceHost, record: Cursor) -> None:
        envelope = read_envelope(record)
        if envelope.live:
            source.has_published = True
            subscriptions = source.route.subscriptions if source.route else self._subscriptions
            delivery.deliver_as_plain(
                envelope.records, subscriptions, self._servants, self._seen_once
            )
        self._ledgers[source.host] = envelope.ledger
        for feed in envelope.feeds:
            if listener := self._by_holder.get(feed.holder):
                position = self._position(listener, source, envelope.ledger)
                self._feed(listener, position, envelope, feed)
                if feed.stalled and feed.stalled != position.stalled:
                    text = f"{feed.stalled} in the ledger on {source.name}: later ones wait for it"
                    listener.channel.add(kinds.GAP, kinds.STALLED, text)
                if not envelope.live:
                    position.stalled = feed.stalled
                if position.behind:
                    self._wake(listener)

    def step(self) -> None:
        for connection, listeners in self._by_connection.items():
            if not connection.is_healthy(self._clock.now):
                self._due.update(listeners)
        for listener in list(self._due):
            if listener not in self._due:  # It was closed with an earlier one's client.
                continue
            # A client cannot feed its watchdog while it waits in `subscribe`.
            connection = listener.channel.connection
            may_hold = connection.is_responsive if listener.opened else connection.is_healthy
            if not may_hold(self._clock.now):
                self._release_name(listener)
            elif listener.offer is None:
                self._request_name(listener)
            elif listener.offer.active and self._keeps_name(listener):
                self._fetch(listener, listener.offer)
                self._finish_opening(listener)
                if not (listener.opened or listener.is_behind):
                    self._due.pop(listener, None)

    def _wake(self, listener: _Listener) -> None:
        self._due[listener] = None
        self._clock.wake()

    # A name is taken in steps: offer it, pass a barrier to learn of other holders, store the
    # registration, and then mark the offer active.

    def _request_name(self, listener: _Listener) -> None:
        if self._directory.is_complete():
            epoch = self._engine.next_epoch()
            offer = listener.offer = self._directory.offer(LISTENER, listener.name, epoch=epoch)
            self._registry.barrier(partial(self._handle_barrier, listener, offer))

    def _handle_barrier(self, listener: _Listener, offer: Offer, _: str | None) -> None:
        if listener.offer is not offer or not self._keeps_name(listener):
            return
        name, channel = listener.name, listener.channel
        if self._registry.has_room_for(name):
            patterns, takes_calls = channel.spec["pattern"].split(), channel.spec["kind"] == "serve"
            stored = partial(self._handle_stored, listener, offer)
            self._registry.register(name, patterns, takes_calls, stored, "bounded" in channel.spec)
        else:
            text = f"the bus has its {MAX_LISTENERS} listeners: retire some"
            self._refusals.report_limit(channel.connection, text)
            self.refused.emit(channel, text, None)

    def _handle_stored(self, listener: _Listener, offer: Offer, problem: str | None) -> None:
        if listener.offer is not offer:
            return
        if problem and not self._registry.is_stored(listener.name):
            text = f"{listener.name} cannot be registered: {problem}"
            self.refused.emit(listener.channel, text, None)
            return
        offer.active, self._by_holder[offer.id] = True, listener
        self._directory.announce(offer)
        if listener.opened:
            self._registry.barrier(partial(self._handle_announced, listener, offer))

    def _handle_announced(self, listener: _Listener, offer: Offer, _: str | None) -> None:
        if listener.offer is offer:
            listener.is_announced = True
            self._finish_opening(listener)

    def _finish_opening(self, listener: _Listener) -> None:
        """A host that was just cut off has not heard of the listener, and retains messages for it
        only once it notices the cut. That can be a heartbeat later than here, so wait for two."""
        opened = listener.opened
        if opened is None or not listener.is_announced:
            return
        sources = self._roster.sources.values()
        cut_at = [one.since for one in sources if one.state is HostState.SILENT]
        safe_at = max(cut_at, default=-float("inf")) + 2 * self._settings.heartbeat_s
        if self._clock.now < safe_at:
            self._clock.wake(safe_at)
        else:
            listener.opened = None
            opened(None)

    def _keeps_name(self, listener: _Listener) -> bool:
        holder = holder_of(self._directory, listener.name)
        if holder and holder is not listener.offer:
            where = f"a client on {holder.source.name}"
            text = f"the listener name {listener.name!r} is held by {where}"
            self.refused.emit(listener.channel, text, "name_held")
            return False
        return True

    def _release_name(self, listener: _Listener) -> None:
        if offer := listener.offer:
            self._directory.withdraw(offer)
            self._by_holder.pop(offer.id, None)
            listener.offer, listener.positions, listener.is_announced = None, {}, False

    # Feeding.

    def _position(self, listener: _Listener, source: SourceHost, ledger: int) -> _Position:
        self._notice_overflow(listener)
        position = listener.positions.get(source.host)
        # A restarted daemon may have a ledger from a backup, which owes earlier messages again.
        # So all that it owes is fetched anew, and the client acknowledges what it has had.
        if not position or position.ledger != ledger or position.incarnation != source.incarnation:
            position = listener.positions[source.host] = _Position(ledger, source.incarnation)
        return position

    def _notice_overflow(self, listener: _Listener) -> bool:
        """If the channel dropped its backlog, fetch everything again. The client skips repeats."""
        if listener.overflows == listener.channel.overflows:
            return False
        listener.overflows, listener.fed_until = listener.channel.overflows, 0
        for position in listener.positions.values():
            position.upto, position.behind = 0, True
        self._due[listener] = None
        return True

    def _feed(
        self, listener: _Listener, position: _Position, envelope: Envelope, feed: ListenerFeed
    ) -> None:
        if not envelope.live and not feed.stalled:
            position.fetch_at = 0.0
        if feed.after > position.upto or (envelope.live and not listener.has_room):
            position.behind = True
            return
        if not delivery.feed(listener.channel, envelope, feed, position.upto):
            self._notice_overflow(listener)
            return
        in_channel = listener.channel.credited_records + listener.channel.backlog_records
        listener.fed_until = in_channel + len(envelope.sequences)
        position.upto = max(position.upto, feed.upto)
        if not envelope.live:
            position.behind = feed.more

    def _fetch(self, listener: _Listener, offer: Offer) -> None:
        """Send one request at a time. If it is lost, the ledger's next LAST_OWED causes another."""
        self._notice_overflow(listener)
        for position in listener.positions.values() if listener.has_room else ():
            if position.behind and self._clock.now >= position.fetch_at:
                position.behind, position.fetch_at = False, self._clock.now + self._lease_s / 3
                name, ledger = listener.name, position.ledger
                acked = flattened(self._registry.acks.get((name, ledger), []))
                request = FetchRequest(ledger, name, offer.id, position.upto, acked)
                self._stream.add_message(kinds.FETCH, request)
