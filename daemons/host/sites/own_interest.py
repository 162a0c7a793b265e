"""This host's interest in the subjects and objects of other sites."""

from odsbus._protocol import kinds
from odsbus._protocol.messages.sites import InterestChange
from odsbus.daemons.host.clients.channel import ClientChannel
from odsbus.daemons.host.hosts.source_host import Route
from odsbus.daemons.host.objects.registration import Registration
from odsbus.daemons.host.sites.interest_patterns import MESSAGES, OBJECTS, InterestCounter, written
from odsbus.daemons.host.subsystem_base import SharedServices, Subsystem
from odsbus.daemons.host.subsystem_callbacks import Action


class HostInterest(Subsystem):
    """Sends the patterns of this host's subscriptions and watches to the relays, and records when
    each relay has applied them."""

    def __init__(self, shared: SharedServices, registration: Registration) -> None:
        super().__init__(shared)
        self.number = 0
        self._registration = registration
        self.routes: dict[str, Route] = {}  # By site: those that this host follows.
        self._counter = InterestCounter(linger_s=0)
        self._patterns: dict[ClientChannel, list[bytes]] = {}
        self._unopened: set[ClientChannel] = set()  # Not yet confirmed, so owed no gap.
        self._opening: dict[ClientChannel, tuple[Action, float]] = {}
        self._is_awaited = False
        self._repeat_at = 0.0

    def then(self, channel: ClientChannel, done: Action) -> None:
        """Call `done` once other sites send what the channel subscribes to, or after a lease."""
        if self._must_wait(channel):
            self._opening[channel] = (done, self._clock.now + self._lease_s)
        else:
            self._unopened.discard(channel)
            done()

    def handle_followed(self, route: Route) -> None:
        for channel in self._registration.subscriptions.channels:
            self._enqueue(route, channel)
        self._repeat_at = 0.0
        self._clock.wake()

    def handle_confirmed(self, route: Route, number: int) -> None:
        route.confirmed = max(route.confirmed, number)
        for channel in [one for one, needs in route.waiting.items() if needs <= number]:
            del route.waiting[channel]
            route.subscriptions.add(channel)
            if channel not in self._unopened:
                reason = f"{route.site} has come within reach: what it sent before is missing"
                channel.add(kinds.GAP, b"", reason)
        self._clock.wake()

    def step(self) -> None:
        for channel, (done, until) in list(self._opening.items()):
            if self._clock.now >= until or not self._must_wait(channel):
                del self._opening[channel]
                self._unopened.discard(channel)
                done()
        if not self.routes:
            return
        # A closed watch's objects may yet be handed to a new one, so they must be kept current.
        added, removed = self._counter.poll(self._clock.now, not self._registration.is_sweeping)
        is_unheard = any(route.confirmed < self.number for route in self.routes.values())
        if not self._repeat_at or (is_unheard and self._clock.now >= self._repeat_at):
            self._tell(True, list(self._counter.sent), [])
        elif added or removed or self._is_awaited:
            self._tell(False, added, removed, keep_timer=is_unheard)

    def _tell(
        self, is_all: bool, added: list[bytes], removed: list[bytes], keep_timer: bool = False
    ) -> None:
        self.number, self._is_awaited = self.number + 1, False
        if not keep_timer:
            self._repeat_at = self._clock.now + self._lease_s / 3
        change = InterestChange(self.number, is_all, written(added), written(removed))
        self._stream.add_message(kinds.INTEREST, change)

    def handle_opened(self, channel: ClientChannel) -> None:
        if watch := self._registration.watches.get(channel):
            patterns = [OBJECTS + one for one in watch.patterns]
        elif channel.spec["kind"] == "subscribe" and not channel.spec["pattern"].startswith("_"):
            patterns = [MESSAGES + channel.spec["pattern"].encode()]
        else:
            return
        self._patterns[channel] = patterns
        self._unopened.add(channel)
        for pattern in patterns:
            self._counter.add(pattern)
        for route in self.routes.values():
            self._enqueue(route, channel)
            self._clock.wake()

    def handle_closed(self, channel: ClientChannel) -> None:
        if patterns := self._patterns.pop(channel, None):
            for pattern in patterns:
                self._counter.remove(pattern)
            self._unopened.discard(channel)
            for route in self.routes.values():
                route.waiting.pop(channel, None)
                if channel in route.subscriptions.channels:
                    route.subscriptions.remove(channel)

    def _enqueue(self, route: Route, channel: ClientChannel) -> None:
        pattern = self._patterns.get(channel, [b""])[0]
        if pattern.startswith(MESSAGES) and route.imports.meets_subjects(pattern[1:]):
            route.waiting[channel], self._is_awaited = self.number + 1, True

    def _must_wait(self, channel: ClientChannel) -> bool:
        return any(channel in one.waiting and not one.is_late for one in self.routes.values())
