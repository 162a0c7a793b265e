"""What a change in another host's standing means for objects, subscribers and operators."""

from collections.abc import Callable, Iterable

from odsbus._codec import kinds
from odsbus.daemons.host.advisories import Advisories
from odsbus.daemons.host.expected_hosts import Cause, ExpectedHosts
from odsbus.daemons.host.memory import Disk, Remembered
from odsbus.daemons.host.publishers import RealPublishers
from odsbus.daemons.host.registration import Registration
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.sources import Asks, Missing, Source, Standing
from odsbus.daemons.host.stream import Stream
from odsbus.transports.pgm.control import Identity
from odsbus.transports.pgm.engine import Engine
from odsbus.transports.pgm.events import Change

_ALONE, _NO_PEER = "alone", "no peer"
ANY_OTHER_HOST = "(any other host)"  # Is missing while no host is known.


class Roster:
    def __init__(
        self,
        sources: dict[int, Source],
        remembered: Remembered,
        engine: Engine,
        stream: Stream,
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
        self.link_is_up = True  # Set by whoever does the I/O.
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
        self._needs_peer = False
        self._lost_at = -float("inf")
        self.expected = ExpectedHosts(
            sources, self.own, remembered, stream, disk, settings, self._handle_forgotten, now
        )

    def expect(self, names: Iterable[str], needs_peer: bool) -> None:
        """The configured hosts. With `needs_peer`, the bus has some other host, named or not."""
        self._needs_peer = needs_peer
        self.expected.configure(names, self.own.since)

    @property
    def lacks_any_peer(self) -> bool:
        """It is on a network, has heard no host since it started, and knows of none."""
        return self._needs_peer and sum(one.is_near for one in self.sources.values()) == 1

    @property
    def hears_all_hosts(self) -> bool:
        """False while some host that may be running is not heard, or none has been heard yet."""
        named = [one for one in self.sources.values() if one.name]
        is_out = any(one.standing is not Standing.UP and not one.has_left for one in named)
        return not (is_out or self.lacks_any_peer or self._engine.members.unjoined())

    @property
    def recovery_paused_until(self) -> float:
        """Until when nothing that was lost is asked for again."""
        return self._asks.paused_until

    def source_for(self, host: int, now: float) -> Source:
        if host not in self.sources:
            self.sources[host] = Source(host, "", Standing.GONE, now)
        return self.sources[host]

    def others_missing(self) -> bool:
        return any(one.standing is not Standing.UP and one.is_near for one in self.sources.values())

    def are_answered(self, ask: int, now: float) -> bool:
        """Whether a watch that waits for that ask has all that it can get for now."""
        strangers = self._engine.members.unjoined()
        is_joining = any(now - one.met_at < self._settings.lease_s for one in strangers)
        return not is_joining and self._asks.are_answered(ask, now)

    def missing(self, now: float) -> Missing:
        absent = [one for one in self.sources.values() if one.name and self._is_missing(one, now)]
        names = {one.name for one in absent}
        for source in absent:
            source.was_named = source.standing is not Standing.UP
        is_unknown = self.lacks_any_peer
        if is_unknown:
            names.add(ANY_OTHER_HOST)
        for stranger in self._engine.members.unjoined():
            if now - stranger.met_at >= self._settings.lease_s:
                names.add(stranger.identity.name)
                is_unknown |= all(one.host != stranger.identity.host for one in absent)
        if is_unknown or any(one.facts.any_domain for one in absent):
            return Missing(sorted(names), None)
        return Missing(sorted(names), {domain for one in absent for domain in one.facts.domains})

    def _is_missing(self, source: Source, now: float) -> bool:
        if source.standing is Standing.UP:
            return source.is_late or self._asks.is_overdue(source, now)
        return source.standing is not Standing.EXPECTED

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
        # Recovery adds traffic, which can be lost in turn. Without a pause that would never end.
        heartbeat_s = self._settings.heartbeat_s
        if now - self._lost_at < heartbeat_s and now >= self._asks.paused_until:
            self._asks.paused_until = now + heartbeat_s / 4
        self._lost_at = now
        reason = f"data from {source.name} was lost"
        self._advisories.tell("data.lost", reason, host=source.name)
        self._registration.report_loss(source.route, reason)
        self.on_change(source, Change.LOST)
        if source.standing is Standing.UP:
            self._registration.report_gap_to_watches(reason)
            self._publishers.doubt(source, kinds.DATA_LOST)
            self._resync(source, True, now)
        else:
            source.missed_changes = True

    def review(self, now: float) -> None:
        expected, settings = self.expected, self._settings
        for source in list(self.sources.values()):
            if source.standing is Standing.EXPECTED and now >= source.expected_until:
                source.standing = Standing.SILENT
                if source.name:
                    self._disk.write("host_silent", source.host)
                    self._tell_down(source, "has not been heard since this daemon started")
            if source.standing in (Standing.UP, Standing.EXPECTED):
                continue
            if not source.name:
                self._release(source)
            elif self._is_replaced(source, now):
                expected.forget(source, Cause.REPLACED)
            elif now - source.since > settings.remember_s and expected.may_forget(source):
                expected.forget(source, Cause.IDLE)
        if not self.lacks_any_peer:
            self._advisories.troubles.pop(_NO_PEER, None)
        elif now - self.own.since >= settings.lease_s:
            text = (
                "no other host has been heard, so no watch here is synced. `odsbus doctor` looks "
                "for the cause. If this host is meant to be alone, start its daemon with --alone"
            )
            self._advisories.begin(_NO_PEER, "host.alone", text)

    def forget_by_name(self, name: str) -> bool:
        """For an operator, on every host. Returns whether a host of that name was missing."""
        sources = self.sources.values()
        absent = [one for one in sources if one.name == name and one.standing is not Standing.UP]
        absent = absent if name else []
        for source in absent:
            self.expected.forget(source, Cause.OPERATOR)
        return bool(absent)

    def _is_replaced(self, source: Source, now: float) -> bool:
        """A host of its name has started for the first time since: it lost its state folder."""
        last = self._engine.members.peers.get(source.run)
        heard_at = last.heard_at if last else source.since - self._settings.lease_s
        starts = [(self._engine.identity, self._engine.started_at)] + [
            (peer.identity, peer.started_at)
            for peer in self._engine.members.peers.values()
            if not peer.lease.lapsed
        ]
        return any(
            one.name == source.name
            and one.host != source.host
            and one.starts == 1
            and at > heard_at
            for one, at in starts
        )

    def _handle_forgotten(self, source: Source) -> None:
        self.on_change(source, None)
        source.name = ""
        if source.standing is Standing.EXPECTED:
            source.standing = Standing.GONE
        if not self.others_missing():
            self._advisories.troubles.pop(_ALONE, None)

    def _release(self, source: Source) -> None:
        """It is forgotten, or known only from the objects that a watch remembers."""
        forgotten = self.expected.forgotten.get(source.host)
        if source.objects and forgotten and forgotten.cause is Cause.OPERATOR:
            self._publishers.expire_objects_of(source)
        elif not source.objects and source.run not in self._engine.members.peers:
            del self.sources[source.host]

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
        was_missing, source.has_left = source.was_named, False
        source.standing, source.since, source.was_named = Standing.UP, now, False
        if source.missed_changes:
            self._registration.report_gap_to_watches(f"{source.name} was out of reach")
            source.missed_changes = False
        peer = self._engine.members.peers.get(source.run)
        self.expected.handle_up(source, tells_its_domains=not peer or peer.echoes is not None)
        self._advisories.tell("host.up", f"{source.name} is up", host=source.name)
        if source.is_near:
            self._needs_peer = False
            self._advisories.end(_ALONE, "multicast.restored", "other hosts are heard again")
        self.on_change(source, Change.JOINED)
        self._resync(source, after_break, now)
        if was_missing:
            source.missing_upto = source.resynced_by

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
            self._registration.report_loss(source.route, reason)
        if change is Change.LEFT and source.name:
            source.has_left = True
            source.facts.groups = set()  # No member is active without its daemon.
            self.expected.save(source)
            if self.expected.may_forget(source):
                self.expected.forget(source, Cause.IDLE)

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
