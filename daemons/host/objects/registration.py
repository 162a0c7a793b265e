"""Registration: where clients open and close subscriptions and watches, and watches get Synced."""

from collections.abc import Callable
from dataclasses import dataclass, field

from odsbus._protocol import kinds
from odsbus._protocol.atomic_runs import MAX_BATCH_CHANGES
from odsbus._protocol.channel_specs import Spec
from odsbus._protocol.kinds import Claim
from odsbus._protocol.subjects import covers
from odsbus.daemons.host.clients.channel import Backlogs, ClientChannel
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.clients.subscriptions import Subscriptions
from odsbus.daemons.host.hosts.snapshot_requests import SnapshotRequests
from odsbus.daemons.host.hosts.source_host import MissingHosts, Route, SourceHost
from odsbus.daemons.host.jobs import SLICE_ITEMS
from odsbus.daemons.host.objects.real_publishers import RealPublishers
from odsbus.daemons.host.objects.watch import WatchFeed
from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem
from odsbus.daemons.host.subsystem_callbacks import Callbacks


@dataclass(eq=False)
class Registration(Subsystem):
    """The tower paper's Registration. It opens channels, writes each new watch its initial state,
    and then sends it `Synced`."""

    backlogs: Backlogs
    subscriptions: Subscriptions
    _publishers: RealPublishers
    _requests: SnapshotRequests
    servants: Subscriptions = field(default_factory=Subscriptions)  # Those that take calls now.
    watches: dict[ClientChannel, WatchFeed] = field(default_factory=dict)
    # For a watch that asks for more than this host has of a lost session's objects: the patterns
    # for which it has them all. A later, narrower watch can still be shown them.
    _given_in_part: dict[WatchFeed, dict[int, list[bytes]]] = field(default_factory=dict)
    # A watch is `visiting` while its initial state is written, or stalled while its client has no
    # room. It is then unsettled until it gets Synced, and settled after that.
    _stalled: dict[WatchFeed, None] = field(default_factory=dict)
    # By the snapshot request that they wait for.
    _unsettled: dict[int, dict[WatchFeed, None]] = field(default_factory=dict)
    _settled: dict[WatchFeed, None] = field(default_factory=dict)
    # As the settled watches know it.
    _missing: MissingHosts = field(default_factory=lambda: MissingHosts([], set()))
    opened: Callbacks[ClientChannel] = field(default_factory=Callbacks)
    closed: Callbacks[ClientChannel] = field(default_factory=Callbacks)
    refused: Callbacks[ClientChannel, str] = field(default_factory=Callbacks)  # To be closed.

    def __post_init__(self, shared: SharedServices) -> None:
        super().__post_init__(shared)
        self._sets = sets = self._publishers.watch_sets
        self.visiting, self.merging = sets.visiting, sets.merging

    @property
    def is_sweeping(self) -> bool:
        """Whether objects that no watch wants may still be in the table."""
        return bool(self._publishers.cleanup.queue)

    def report_loss(self, route: Route | None, reason: str) -> None:
        """Messages and one-way calls may have been lost, of this site or on that route."""
        (route.subscriptions if route else self.subscriptions).report_gap(reason)
        self.servants.report_gap(reason)

    def open(self, connection: Connection, number: int, spec: Spec, seeded: bool) -> ClientChannel:
        channel = ClientChannel(number, connection, spec, self.backlogs)
        connection.channels[number] = channel
        if spec["kind"] == "subscribe":
            self.subscriptions.add(channel)
        elif spec["kind"] == "watch":
            self._open_watch(channel, seeded)
        self.opened.emit(channel)
        return channel

    def _open_watch(self, channel: ClientChannel, seeded: bool) -> None:
        watch = WatchFeed(channel, self.backlogs, self._sets, self._publishers.table)
        self.watches[channel] = watch
        numbers, given = zip(*map(self._request_for, watch.patterns), strict=True)
        watch.request_number = watch.first_request_number = max(numbers)
        watch.given = set.intersection(*given)
        for pattern in watch.patterns:
            self._publishers.watches.add(pattern, watch)
            self._requests.patterns[pattern] += 1
        channel.connection.watches += 1
        if not seeded:
            self._start(watch)

    def _request_for(self, pattern: bytes) -> tuple[int, set[int]]:
        """The snapshot request that it waits for, and what other hosts have given for it."""
        # The RealPublishers of a wider watch already hold, or are about to hold, all that it needs.
        if wider := [one for one in self._publishers.watches.match(pattern) if one.covers(pattern)]:
            given = set[int]().union(*[one.given for one in wider if one.given])
            given |= {
                session
                for one in wider
                for session, whole_for in self._given_in_part.get(one, {}).items()
                if is_covered(pattern, whole_for)
            }
            return min(one.first_request_number for one in wider), given
        return self._requests.request_all(pattern, self._clock.now), set()

    def note_whole(self, session: int, keys: list[bytes], patterns: list[bytes]) -> None:
        """These are all of a lost session's batched objects that match the patterns."""
        for watch in self.watches.values():
            if all(is_covered(one, patterns) for one in watch.patterns):
                watch.given.add(session)
                if watch.seeds and any(key in watch.seeds for key in keys):
                    watch.remembered.add(session)
            else:
                self._given_in_part.setdefault(watch, {})[session] = patterns

    def seed(
        self, watch: WatchFeed, known: list[tuple[bytes, Claim, SourceHost]], last: bool
    ) -> None:
        requests = self._requests
        for key, claim, source in known:
            if watch.covers(key) and not watch.is_over_limit:
                self._publishers.seed(watch, key, claim, source, requests.next_number)
        if last and not watch.is_over_limit:
            self._publishers.drop_replaced_seeds(watch)
            for pattern in watch.patterns if watch.has_unknown_seeds else ():
                watch.request_number = requests.request_all(pattern, self._clock.now)
            self._start(watch)

    def release_held(self, only_deletions: bool = False) -> None:
        """Call when a snapshot has ended, or another host has given lost objects."""
        for watch in [
            one for one in self._sets.holding if one.holds_deletions or not only_deletions
        ]:
            if watch.is_visited and not watch.release_held():
                watch.is_visited = False
                self._settled.pop(watch, None)
                self._unsettled.get(watch.request_number, {}).pop(watch, None)
                self.visiting[watch] = None
            watch.charge()

    def close(self, channel: ClientChannel) -> None:
        del channel.connection.channels[channel.number]
        channel.close()
        self.closed.emit(channel)
        watch = self.watches.pop(channel, None)
        if channel.spec["kind"] == "subscribe":
            self.subscriptions.remove(channel)
        if watch is None:
            return
        watch.close()
        channel.connection.watches -= 1
        if not channel.connection.watches:
            channel.connection.report = {}
        for waiting in (
            self.visiting,
            self._stalled,
            self._settled,
            self.merging,
            self._sets.holding,
            self._given_in_part,
        ):
            waiting.pop(watch, None)
        self._unsettled.get(watch.request_number, {}).pop(watch, None)
        for pattern in watch.patterns:
            self._publishers.watches.remove(pattern, watch)
            self._requests.patterns[pattern] -= 1
            if not self._requests.patterns[pattern]:
                del self._requests.patterns[pattern]
        self._publishers.release(watch)

    def report_gap_to_watches(self, reason: str) -> None:
        for channel, watch in self.watches.items():
            if not watch.in_gap:
                channel.add(kinds.GAP, b"", reason)
            watch.last_synced, watch.in_gap = None, True
            if watch.is_visited:
                self._owe_synced(watch)

    def handle_credit(self, channel: ClientChannel) -> None:
        watch = self.watches.get(channel)
        if watch and watch.is_paced:
            watch.adapt_pacing(self._clock.now, self._lease_s)
        if watch and watch in self._stalled:
            del self._stalled[watch]
            self.visiting[watch] = None

    def run_slice(self, now: float) -> bool:
        """Returns whether a watch has got the last of its initial state."""
        finished, work = False, 0
        while self.visiting and work < SLICE_ITEMS:
            watch, _ = self.visiting.popitem(last=False)
            work += 0 if watch.is_over_limit else watch.visit()
            if watch.is_over_limit:
                self._refuse(watch)
            elif watch.is_visited:
                self._tell_of_deletions(watch)
                self._owe_synced(watch)
                finished = True
            else:
                (self.visiting if watch.has_room else self._stalled)[watch] = None
        for watch in [one for one in self.merging if one.release_at <= now]:
            del self.merging[watch]
            watch.release_merged(now)
        return finished

    def _tell_of_deletions(self, watch: WatchFeed) -> None:
        deletions = self._publishers.tombstones.of_group_batches() if watch.role else []
        for key, claim in [one for one in deletions if watch.covers(one[0])][-MAX_BATCH_CHANGES:]:
            if key not in self._publishers.table:
                watch.tell_member_of_deletion(key, claim)

    def _refuse(self, watch: WatchFeed) -> None:
        uid, limit = watch.channel.connection.user.uid, self._settings.user_watch_bytes
        text = f"the watches of uid {uid} may take {limit} bytes (user_watch_bytes)"
        self.refused.emit(watch.channel, text)

    def poll_deadline(self) -> float:
        if self.visiting:
            return 0.0
        return min([watch.release_at for watch in self.merging], default=float("inf"))

    def settle(self, missing: MissingHosts, are_served: Callable[[int], bool]) -> None:
        """Send Synced to each watch that has all it can get, and again when `missing` changes."""
        if missing != self._missing:
            self._missing = missing
            self.release_held()  # A host whose snapshot they wait for may have been forgotten.
            self._tell(self._settled)
        for request_number in list(filter(are_served, self._unsettled)):
            watches = self._unsettled.pop(request_number)
            self._tell(watches)
            self._settled |= watches

    def _tell(self, watches: dict[WatchFeed, None]) -> None:
        for watch in watches:
            news = (self._missing.names, not self._missing.affects(watch.channel.spec["domain"]))
            if watch.last_synced != news:
                watch.last_synced, watch.in_gap = news, False
                is_complete = news[0] and news[1]  # The flag is needed only if hosts are missing.
                watch.channel.add(kinds.SYNCED, kinds.COMPLETE if is_complete else b"", news[0])

    def _owe_synced(self, watch: WatchFeed) -> None:
        self._settled.pop(watch, None)
        self._unsettled.setdefault(watch.request_number, {})[watch] = None

    def _start(self, watch: WatchFeed) -> None:
        watch.started = True
        self.visiting[watch] = None


def is_covered(pattern: bytes, patterns: list[bytes]) -> bool:
    return any(covers(one, pattern) for one in patterns)
