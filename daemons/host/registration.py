"""Registration: where clients open and close subscriptions and watches, and watches get Synced."""

from collections import Counter, OrderedDict
from collections.abc import Callable

from odsbus._client.specs import Spec, max_age_s
from odsbus._codec import kinds
from odsbus._codec.kinds import Claim
from odsbus._subjects import covers
from odsbus.daemons.host.channels import Backlogs, Channel
from odsbus.daemons.host.connection import Connection
from odsbus.daemons.host.jobs import SLICE_ITEMS
from odsbus.daemons.host.publishers import RealPublishers
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.sources import Asks, Source
from odsbus.daemons.host.subscriptions import Subscriptions
from odsbus.daemons.host.watches import Watch


class Registration:
    def __init__(
        self, publishers: RealPublishers, asks: Asks, backlogs: Backlogs, settings: Settings
    ) -> None:
        self.subscriptions = Subscriptions()
        self.watches: dict[Channel, Watch] = {}
        self.patterns: Counter[bytes] = Counter()
        # A watch goes from visiting, by way of stalled while its client has no room, to unsettled,
        # where it is owed a Synced, and on to partial if that names missing hosts.
        self.visiting: OrderedDict[Watch, None] = OrderedDict()
        self._stalled: dict[Watch, None] = {}
        self._unsettled: dict[int, dict[Watch, None]] = {}  # By the ask that they wait for.
        self._partial: dict[Watch, None] = {}
        self._named_missing: set[str] = set()
        self._partial_ask = 0
        self.merging: dict[Watch, None] = {}
        self.report_slow = backlogs.report_slow
        self.on_opened: Callable[[Channel], None] = lambda _: None
        self.on_closed: Callable[[Channel], None] = lambda _: None
        self._publishers = publishers
        self._asks = asks
        self._backlogs = backlogs
        self._settings = settings

    @property
    def is_sweeping(self) -> bool:
        """Whether objects that no watch wants may still be in the table."""
        return bool(self._publishers.chores.queue)

    def subscriptions_for(self, source: Source) -> Subscriptions:
        return source.route.subscriptions if source.route else self.subscriptions

    def open(self, connection: Connection, number: int, spec: Spec, seeded: bool) -> Channel:
        age_s = max_age_s(spec, self._settings.lease_s)
        channel = Channel(number, connection, spec, age_s, self._backlogs)
        connection.channels[number] = channel
        if spec["kind"] == "subscribe":
            self.subscriptions.add(channel)
        elif spec["kind"] == "watch":
            self._open_watch(channel, seeded)
        self.on_opened(channel)
        return channel

    def _open_watch(self, channel: Channel, seeded: bool) -> None:
        watch = self.watches[channel] = Watch(channel, self.merging)
        # The RealPublishers of a wider watch already hold, or are about to hold, all it needs.
        others = self._publishers.watches.match(watch.pattern)
        wider = next((other for other in others if covers(other.pattern, watch.pattern)), None)
        watch.ask = wider.ask if wider else self._asks.want(watch.pattern, self._backlogs.now)
        self._publishers.watches.add(watch.pattern, watch)
        self.patterns[watch.pattern] += 1
        if not seeded:
            self._start(watch)

    def seed(self, watch: Watch, known: list[tuple[bytes, Claim, Source]], last: bool) -> None:
        asks, unknown = self._asks, False
        for key, claim, source in known:
            if covers(watch.pattern, key):
                watch.seeds[key] = None
                unknown |= self._publishers.seed(key, claim, source, asks.next_number)
        watch.has_unknown_seeds |= unknown
        if last:
            if watch.has_unknown_seeds:
                watch.ask = asks.want(watch.pattern, self._backlogs.now)
            self._start(watch)

    def close(self, channel: Channel) -> None:
        del channel.connection.channels[channel.number]
        channel.close()
        self.on_closed(channel)
        watch = self.watches.pop(channel, None)
        if channel.spec["kind"] == "subscribe":
            self.subscriptions.remove(channel)
        if watch is None:
            return
        watch.closed = True
        for waiting in (self.visiting, self._stalled, self._partial, self.merging):
            waiting.pop(watch, None)
        self._unsettled.get(watch.ask, {}).pop(watch, None)
        self._publishers.watches.remove(watch.pattern, watch)
        self.patterns[watch.pattern] -= 1
        if not self.patterns[watch.pattern]:
            del self.patterns[watch.pattern]
        self._publishers.release(watch)

    def report_gap_to_watches(self, reason: str) -> None:
        for channel, watch in self.watches.items():
            if not watch.in_gap:
                channel.add(kinds.GAP, b"", reason)
            watch.missing, watch.in_gap = None, True
            if watch.unvisited is not None and not watch.unvisited:
                self._owe_synced(watch)

    def handle_credit(self, channel: Channel) -> None:
        watch = self.watches.get(channel)
        if watch and watch in self._stalled:
            del self._stalled[watch]
            self.visiting[watch] = None

    def run_slice(self, now: float) -> bool:
        """Returns whether a watch has got the last of its initial state."""
        finished, work = False, 0
        while self.visiting and work < SLICE_ITEMS:
            watch, _ = self.visiting.popitem(last=False)
            work += watch.visit(self._publishers.table)
            if not watch.unvisited:
                self._owe_synced(watch)
                finished = True
            else:
                (self.visiting if watch.has_room else self._stalled)[watch] = None
        for watch in [one for one in self.merging if one.release_at <= now]:
            del self.merging[watch]
            watch.release_merged(now)
        return finished

    def poll_deadline(self) -> float:
        if self.visiting:
            return 0.0
        return min([watch.release_at for watch in self.merging], default=float("inf"))

    def settle(self, missing_for: Callable[[int], list[str] | None]) -> None:
        """Send Synced to each watch that has all it can get, and again when a host has answered."""
        missing = missing_for(self._partial_ask) if self._partial else None
        if missing is not None and not self._named_missing <= set(missing):
            watches, self._partial, self._named_missing = self._partial, {}, set()
            self._tell(watches, missing)
        for ask in list(self._unsettled):
            if (missing := missing_for(ask)) is not None:
                self._tell(self._unsettled.pop(ask), missing)

    def _tell(self, watches: dict[Watch, None], missing: list[str]) -> None:
        for watch in watches:
            if watch.missing is None or not set(watch.missing) <= set(missing):
                watch.missing, watch.in_gap = missing, False
                watch.channel.add(kinds.SYNCED, b"", missing)
            if watch.missing:
                self._partial[watch] = None
                self._named_missing.update(watch.missing)
                self._partial_ask = max(self._partial_ask, watch.ask)

    def _owe_synced(self, watch: Watch) -> None:
        self._partial.pop(watch, None)
        self._unsettled.setdefault(watch.ask, {})[watch] = None

    def _start(self, watch: Watch) -> None:
        watch.started = True
        self.visiting[watch] = None
