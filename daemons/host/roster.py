"""What a change in another host's standing means for objects, subscribers and operators."""

from collections.abc import Callable, Iterable

from odsbus._codec import kinds
from odsbus.daemons.host.advisories import Advisories
from odsbus.daemons.host.memory import Disk, Remembered
from odsbus.daemons.host.publishers import RealPublishers
from odsbus.daemons.host.registration import Registration
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.sources import Asks, Source, Standing
from odsbus.transports.pgm.control import Identity
from odsbus.transports.pgm.engine import Engine
from odsbus.transports.pgm.events import Change

_ALONE = "alone"


class Roster:
    def __init__(
        self,
        sources: dict[int, Source],
        remembered: Remembered,
        engine: Engine,
        asks: Asks,
        publishers: RealPublishers,
        registration: Registration,
        advisories: Advisories,
        disk: Disk,
        settings: Settings,
        now: float,
    ) -> None:
        own = engine.identity
        self.sources = sources
        self.own = sources[own.host] = Source(own.host, own.name, Standing.UP, now, own.run)
        self.fatal: str | None = None
        # Told when a host comes up or goes down, and whether some of its stream was missed.
        self.on_standing: Callable[[Source, bool], None] = lambda *_: None
        # Told of the same, by its cause. None means that the host is forgotten.
        self.on_change: Callable[[Source, Change | None], None] = lambda *_: None
        self._engine = engine
        self._asks = asks
        self._publishers = publishers
        self._registration = registration
        self._advisories = advisories
        self._disk = disk
        self._settings = settings
        self._expected_names: set[str] = set()
        self._needs_peer = False
        self._expected_until = now + settings.lease_s
        for host, (name, silent_s) in remembered.roster.items():
            sources[host] = Source(host, name, Standing.EXPECTED, now - silent_s, has_objects=True)

    def expect(self, names: Iterable[str], needs_peer: bool) -> None:
        """The configured hosts. With `needs_peer`, the bus has some other host, named or not."""
        self._expected_names, self._needs_peer = set(names), needs_peer

    @property
    def hears_all_hosts(self) -> bool:
        """False while some host that may be running is not heard, or none has been heard yet."""
        others = [one for one in self.sources.values() if one.name and one is not self.own]
        if self._needs_peer and not others:
            return False
        unheard = self._expected_names - {one.name for one in self.sources.values()}
        is_out = any(one.standing in (Standing.EXPECTED, Standing.SILENT) for one in others)
        return not (unheard or is_out or self._engine.members.unjoined())

    def source_for(self, host: int, now: float) -> Source:
        if host not in self.sources:
            self.sources[host] = Source(host, "", Standing.GONE, now)
        return self.sources[host]

    def others_missing(self) -> bool:
        return any(one.standing is not Standing.UP and one.is_near for one in self.sources.values())

    def missing_at(self, now: float) -> Callable[[int], list[str] | None]:
        """By ask: the hosts that a Synced must name, or None if it is too early to send one."""
        known: dict[int, list[str] | None] = {}

        def missing(ask: int) -> list[str] | None:
            if ask not in known:
                known[ask] = self._missing(ask, now)
            return known[ask]

        return missing

    def _missing(self, ask: int, now: float) -> list[str] | None:
        names = self._asks.missing(ask, now)
        if names is None:
            return None
        for stranger in self._engine.members.unjoined():
            if now - stranger.met_at < self._settings.lease_s:
                return None
            names.append(stranger.identity.name)
        return sorted(set(names))

    def handle_change(self, peer: Identity, change: Change, now: float) -> None:
        name = peer.name
        if change is Change.OLDER_TWIN:
            self.fatal = (
                f"the daemon on {name} has the same host id as this one: their state folders are "
                "copies. Delete this one's state folder, and start it again"
            )
        elif change is Change.JOINED:
            self._handle_joined(self.source_for(peer.host, now), peer, now)
        elif change in (Change.LOST, Change.LAPSED, Change.REVIVED, Change.LEFT, Change.ENDED):
            source = self.sources.get(peer.host)
            if source and source.run == peer.run:
                self._handle_break(source, change, now)
        else:
            self._advise(peer, change)

    def meet_far(self, source: Source, peer: Identity, is_up: bool, now: float) -> None:
        """A route says how a host of its site stands. What that sent before may be missing."""
        if source.standing is Standing.UP and not (is_up and source.run == peer.run):
            self._handle_break(source, Change.ENDED if is_up else Change.LAPSED, now)
        if source.run != peer.run:
            self._begin_run(source, peer)
        if not source.name:
            source.since = now
        source.name = peer.name
        if not is_up:
            source.standing = Standing.SILENT
        elif source.standing is not Standing.UP:
            self._come_up(source, True, now)

    def cut_off(self, source: Source, now: float) -> None:
        """The route to a far host has failed. That is told once, for its whole site."""
        source.standing, source.since = Standing.SILENT, now
        source.missed_changes |= source.has_objects and bool(self._registration.watches)
        self._disk.write("host_silent", source.host)
        self._go_down(source, kinds.SITE_LOST)

    def handle_undecodable(self, source: Source, now: float) -> None:
        # Asking again at once could bring the same bytes, without end.
        self._asks.paused_until = now + self._settings.heartbeat_s
        self._handle_loss(source, now)

    def _handle_loss(self, source: Source, now: float) -> None:
        reason = f"data from {source.name} was lost"
        self._advisories.tell("data.lost", reason, host=source.name)
        self._registration.subscriptions_for(source).report_gap(reason)
        self.on_change(source, Change.LOST)
        if source.standing is Standing.UP:
            self._registration.report_gap_to_watches(reason)
            self._publishers.doubt(source, kinds.DATA_LOST)
            self._resync(source, True, now)
        else:
            source.missed_changes = True

    def review(self, now: float) -> None:
        for source in list(self.sources.values()):
            if source.standing is Standing.EXPECTED and now >= self._expected_until:
                source.standing = Standing.SILENT
                self._disk.write("host_silent", source.host)
                self._tell_down(source, "has not been heard since this daemon started")
            forgotten = now - source.since > self._settings.remember_s or not source.name
            if source.standing in (Standing.SILENT, Standing.GONE) and forgotten:
                self.forget(source)

    def forget(self, source: Source) -> None:
        """It is no longer expected, or named as missing."""
        if source.name:
            self.on_change(source, None)
            self._disk.write("forget_host", source.host)
        source.name = ""
        if not source.objects and source.run not in self._engine.members.peers:
            del self.sources[source.host]
        if not self.others_missing():
            self._advisories.troubles.pop(_ALONE, None)

    def _handle_joined(self, source: Source, peer: Identity, now: float) -> None:
        if source.route and source.standing is Standing.UP:
            self.cut_off(source, now)
        was_far, source.route = source.is_far, None
        self._begin_run(source, peer)
        self._come_up(source, was_far, now)

    def _begin_run(self, source: Source, peer: Identity) -> None:
        source.run, source.name = peer.run, peer.name
        source.restored = set()
        source.trusted_from = 0
        source.has_published = False

    def _come_up(self, source: Source, after_break: bool, now: float) -> None:
        source.standing, source.since = Standing.UP, now
        if source.missed_changes:
            self._registration.report_gap_to_watches(f"{source.name} was out of reach")
            source.missed_changes = False
        self._disk.write("host_up", source.host, source.name)
        self._advisories.tell("host.up", f"{source.name} is up", host=source.name)
        if source.is_near:
            self._needs_peer = False
            self._advisories.end(_ALONE, "multicast.restored", "other hosts are heard again")
        self.on_change(source, Change.JOINED)
        self._resync(source, after_break, now)

    def _resync(self, source: Source, after_break: bool, now: float) -> None:
        self.on_standing(source, after_break)
        self._asks.resync(source, list(self._registration.patterns), after_break, now)

    def _handle_break(self, source: Source, change: Change, now: float) -> None:
        if change is Change.LOST:
            self._handle_loss(source, now)
            return
        if change is Change.REVIVED:
            source.name = self._engine.members.peers[source.run].identity.name
            self._come_up(source, True, now)
            return
        was_up = source.standing is Standing.UP
        status, words = {
            Change.LAPSED: (kinds.HOST_SILENT, "is silent"),
            Change.LEFT: (kinds.HOST_LEFT, "has left"),
            Change.ENDED: (kinds.HOST_RESTARTED, "has restarted"),
        }[change]
        source.standing = Standing.SILENT if change is Change.LAPSED else Standing.GONE
        self.on_change(source, change)
        self._go_down(source, status)
        if was_up:
            source.since = now
            self._disk.write("host_silent", source.host)
            self._tell_down(source, words, suspicious=change is Change.LAPSED)
        if change is not Change.LEFT and self._may_have_lost_messages(source, was_up):
            reason = f"{source.name or 'a host'} {words}: its last messages may be missing"
            self._registration.subscriptions_for(source).report_gap(reason)
        if change is Change.LEFT and not source.has_objects:
            self.forget(source)

    def _go_down(self, source: Source, status: int) -> None:
        source.pending.clear()
        self.on_standing(source, True)
        for trouble in (f"pace of {source.host}", f"hearing of {source.host}"):
            self._advisories.troubles.pop(trouble, None)
        self._publishers.doubt(source, status)

    def has_sent_messages(self, source: Source) -> bool:
        """Or something that has not come, and may be one."""
        peer = self._engine.members.peers.get(source.run)
        return source.has_published or (peer is not None and peer.window.next < peer.window.end)

    def _may_have_lost_messages(self, source: Source, was_up: bool) -> bool:
        """A host that only ever listened costs nobody a gap, unless its run ended out of reach."""
        on_objects = source.has_objects and self._registration.subscriptions.on_objects > 0
        return not was_up or self.has_sent_messages(source) or on_objects

    def _tell_down(self, source: Source, words: str, suspicious: bool = True) -> None:
        self._advisories.tell("host.down", f"{source.name} {words}", host=source.name)
        near = sum(one.standing is Standing.UP and one.is_near for one in self.sources.values())
        if suspicious and source.is_near and near == 1:
            text = (
                "no other host is heard: they are down, or multicast is blocked on the way here. "
                "Check the firewall, and IGMP snooping on the switches; on NATS, that the cluster "
                "is whole. Rejoining the group"
            )
            self._advisories.begin(_ALONE, "multicast.blocked", text)

    def _advise(self, peer: Identity, change: Change) -> None:
        name, advisories = peer.name, self._advisories
        pace, hearing = f"pace of {peer.host}", f"hearing of {peer.host}"
        if change in (Change.SLOW, Change.LOSSY):
            why = "keeps losing packets" if change is Change.LOSSY else "does not keep up"
            text = f"{name} {why}: it no longer holds the pace, and its repairs are rate-capped"
            advisories.begin(pace, "host.slow", text, host=name)
        elif change is Change.RECOVERED:
            advisories.end(pace, "host.recovered", f"{name} holds the pace again", host=name)
        elif change is Change.DEAF:
            text = f"multicast is one-way: {name} is heard here, but does not hear this host"
            advisories.begin(hearing, "multicast.one_way", text, host=name)
        elif change is Change.HEARING:
            advisories.end(hearing, "multicast.restored", f"{name} hears this host", host=name)
        elif change is Change.VANISHED:
            advisories.troubles.pop(hearing, None)
        elif change is Change.REFUSED:
            text = f"a host cannot join: the bus has its {self._settings.max_hosts} (max_hosts)"
            advisories.begin("full", "host.refused", text, host=name)
