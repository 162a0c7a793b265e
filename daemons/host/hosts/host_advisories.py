"""The advisories about other hosts: that they are up, down, slow, or share a name."""

from collections import Counter

from odsbus.daemons.host.advisories import Advisories
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.settings import Settings
from odsbus.transports.pgm.control_packets import Identity
from odsbus.transports.pgm.events import PeerChange

_ALONE, _NO_PEER = "alone", "no peer"


class HostAdvisories:
    """Words the roster's changes for operators, and ends each condition when it is over."""

    def __init__(
        self, advisories: Advisories, settings: Settings, sources: dict[int, SourceHost]
    ) -> None:
        self._advisories = advisories
        self._settings = settings
        self._sources = sources
        self._duplicates: set[str] = set()

    def report_up(self, source: SourceHost) -> None:
        self._advisories.tell("host.up", f"{source.name} is up", host=source.name)
        if source.is_near:
            self._advisories.end(_ALONE, "multicast.restored", "other hosts are heard again")

    def report_loss(self, name: str, reason: str) -> None:
        self._advisories.tell("data.lost", reason, host=name)

    def report_no_peer(self) -> None:
        text = (
            "no other host has been heard, so no watch here is synced. `odsbus doctor` looks "
            "for the cause. If this host is meant to be alone, start its daemon with --alone"
        )
        self._advisories.begin(_NO_PEER, "host.alone", text)

    def report_change(self, peer: Identity, change: PeerChange) -> None:
        name, advisories = peer.name, self._advisories
        slow, hearing = f"slow {peer.host}", f"hearing of {peer.host}"
        if change in (PeerChange.SLOW, PeerChange.LOSSY):
            why = "keeps losing packets" if change is PeerChange.LOSSY else "does not keep up"
            effect = "it is excluded from flow control, and its repairs are rate-capped"
            advisories.begin(slow, "host.slow", f"{name} {why}: {effect}", host=name)
        elif change is PeerChange.RECOVERED:
            advisories.end(slow, "host.recovered", f"{name} is flow-controlled again", host=name)
        elif change is PeerChange.ONE_WAY:
            text = f"multicast is one-way: {name} is heard here, but does not hear this host"
            advisories.begin(hearing, "multicast.one_way", text, host=name)
        elif change is PeerChange.TWO_WAY:
            advisories.end(hearing, "multicast.restored", f"{name} hears this host", host=name)
        elif change is PeerChange.VANISHED:
            advisories.clear(hearing)
        elif change is PeerChange.REFUSED:
            text = f"a host cannot join: the bus has its {self._settings.max_hosts} (max_hosts)"
            advisories.begin("full", "host.refused", text, host=name)

    def report_down(self, source: SourceHost, words: str, suspicious: bool = True) -> None:
        self._advisories.tell("host.down", f"{source.name} {words}", host=source.name)
        near = sum(one.is_up and one.is_near for one in self._sources.values())
        if suspicious and source.is_near and near == 1:
            text = (
                "no other host is heard: they are down, or multicast is blocked on the way here. "
                "Check the firewall, and IGMP snooping on the switches; on NATS, that the cluster "
                "is whole. Rejoining the group"
            )
            self._advisories.begin(_ALONE, "multicast.blocked", text)

    def check_spelling(self, source: SourceHost) -> None:
        """A name in `expect_hosts` that differs from a real one only by case or by a domain."""
        stem = source.name.casefold().partition(".")[0]
        for other in self._sources.values():
            if other.is_up and other.name.casefold().partition(".")[0] == stem:
                text = (
                    f"{source.name} is in expect_hosts and has never been heard, but {other.name} "
                    "is up. Names must match exactly: correct it, and run "
                    f"`odsbus saved forget-host {source.name}`"
                )
                self._advisories.begin(f"name {source.name}", "host.down", text, host=source.name)

    def check_names(self, now: float) -> None:
        """A host that has lost its state folder is up twice, until its old lease runs out."""
        settled_at = now - 1.5 * self._settings.lease_s
        up = [one for one in self._sources.values() if one.is_up and one.since <= settled_at]
        counts = Counter(one.name for one in up if one.is_near)
        duplicates = {name for name, count in counts.items() if count > 1}
        for name in self._duplicates - duplicates:
            self._advisories.clear(f"duplicate {name}")
        self._duplicates = duplicates
        for name in sorted(duplicates):
            text = f"{counts[name]} hosts are called {name}: give each daemon a --name of its own"
            self._advisories.begin(f"duplicate {name}", "host.duplicate", text, host=name)

    def clear_no_peer(self) -> None:
        self._advisories.clear(_NO_PEER)

    def clear_down(self, source: SourceHost) -> None:
        self._advisories.clear(f"slow {source.host}")
        self._advisories.clear(f"hearing of {source.host}")

    def clear_forgotten(self, name: str, others_missing: bool) -> None:
        self._advisories.clear(f"name {name}")
        if not others_missing:
            self._advisories.clear(_ALONE)
