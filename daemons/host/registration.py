"""Registration: where clients open and close subscriptions and watches, and watches get Synced."""

from collections import Counter
from collections.abc import Callable

from odsbus._client.specs import Spec, max_age_s
from odsbus._codec import kinds
from odsbus._codec.kinds import Claim
from odsbus._subjects import covers
from odsbus.daemons.host.channels import Backlogs, Channel
from odsbus.daemons.host.connection import Connection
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
        self.unsettled: dict[Watch, None] = {}  # Owed a Synced, or one with fewer hosts missing.
        self.visiting: dict[Watch, None] = {}
        self.merging: dict[Watch, None] = {}
        self.report_slow = backlogs.report_slow
        self._publishers = publishers
        self._asks = asks
        self._backlogs = backlogs
        self._settings = settings

    def open(self, connection: Connection, number: int, spec: Spec, seeded: bool) -> Channel:
        age_s = max_age_s(spec, self._settings.lease_s)
        channel = Channel(number, connection, spec, age_s, self._backlogs)
        connection.channels[number] = channel
        if spec["kind"] == "subscribe":
            self.subscriptions.add(channel)
            return channel
        watch = self.watches[channel] = Watch(channel, self.merging)
        # The RealPublishers of a wider watch already hold, or are about to hold, all it needs.
        others = self._publishers.watches.match(watch.pattern)
        wider = next((other for other in others if covers(other.pattern, watch.pattern)), None)
        watch.ask = wider.ask if wider else self._asks.want(watch.pattern, self._backlogs.now)
        self._publishers.watches.add(watch.pattern, watch)
        self.patterns[watch.pattern] += 1
        self.unsettled[watch] = None
        if not seeded:
            self._start(watch)
        return channel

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
        watch = self.watches.pop(channel, None)
        if watch is None:
            self.subscriptions.remove(channel)
            return
        watch.closed = True
        for waiting in (self.unsettled, self.visiting, self.merging):
            waiting.pop(watch, None)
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
            self.unsettled[watch] = None

    def run_slice(self, now: float) -> bool:
        """Returns whether a watch has got the last of its initial state."""
        finished, budget = False, 8
        for watch in list(self.visiting):
            if watch.can_visit and budget:
                budget -= 1
                watch.visit(self._publishers.table)
            if not watch.unvisited:
                del self.visiting[watch]
                finished = True
        for watch in [one for one in self.merging if one.release_at <= now]:
            del self.merging[watch]
            watch.release_merged(now)
        return finished

    def poll_deadline(self) -> float:
        if any(watch.can_visit or not watch.unvisited for watch in self.visiting):
            return 0.0
        return min([watch.release_at for watch in self.merging], default=float("inf"))

    def settle(self, missing_for: Callable[[int], list[str] | None]) -> None:
        """Send Synced to each watch that has all it can get."""
        for watch in list(self.unsettled):
            if watch.unvisited is None or watch.unvisited:
                continue
            missing = missing_for(watch.ask)
            if missing is None:
                continue
            if watch.missing is None or not set(watch.missing) <= set(missing):
                watch.missing, watch.in_gap = missing, False
                watch.channel.add(kinds.SYNCED, b"", missing)
            if not watch.missing:
                del self.unsettled[watch]

    def _start(self, watch: Watch) -> None:
        watch.start(self._publishers.table)
        self.visiting[watch] = None
