"""Which hosts the bus is expected to have. Every host saves this, and tells the others.

A host is expected once it has been heard, once another host tells of it, or if the configuration
names it. One that has owned objects or has a member of a standby group stays expected until an
operator forgets it. Any other is forgotten when it leaves, or after `remember_s` of silence, unless
a standby group needs it as a witness.

A host can be forgotten and come back many times, and the news of either can arrive late. So each
host has a generation, which rises by one at each such change, and the higher generation holds.
"""

import hashlib
import json
import math
from collections.abc import Iterable
from dataclasses import InitVar, dataclass
from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import asdict

from odsbus._protocol import kinds
from odsbus._protocol.messages.hosts import ForgottenHost, HostDescription, HostList
from odsbus._protocol.messages.name_checks import checked_name
from odsbus.daemons.host.hosts.host_facts import HostFacts, facts_of
from odsbus.daemons.host.hosts.source_host import MAX_SOURCES, HostState, SourceHost, spacing_s
from odsbus.daemons.host.saved_state import SavedForgottenHost, SavedHost, SavedState, WriteQueue
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.stream import Stream
from odsbus.daemons.host.subsystem_callbacks import Callbacks
from odsbus.transports.pgm.engine import Engine

_MAX_FORGOTTEN = 1000
# On a large bus only the hosts with the lowest ids list those that are up, and not all of them.
_FULL_LISTERS = 8
_LEAST_HOSTS_WITH_A_GROUP = 3  # Fewer have no witness.
_SPREAD = 0.1  # Of the lease. By then every host in reach has heard of a new one.


class Cause(StrEnum):
    """Why a host was forgotten."""

    IDLE = "idle"  # It had nothing that a display could miss.
    REPLACED = "replaced"  # It has come back under a new id.
    OPERATOR = "operator"


class Forgotten(NamedTuple):
    """Why a host is no longer expected, and since which generation."""

    generation: int
    cause: Cause


def placeholder_id(name: str) -> int:
    """Stands for a host that is known only by its name."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) >> 1 or 1


@dataclass(eq=False)
class ExpectedHosts:
    """Adds, forgets and saves expected hosts, and merges in the lists of other hosts."""

    own: SourceHost
    _engine: Engine
    _stream: Stream
    _disk: WriteQueue
    _settings: Settings
    saved_state: InitVar[SavedState]

    def __post_init__(self, saved_state: SavedState) -> None:
        self.sources = {self.own.host: self.own}
        self.forgotten: dict[int, Forgotten] = {}
        self.has_changed = False  # Since this was last reset.
        self.due_at = math.inf  # When to call `send`.
        self.forgot = Callbacks[SourceHost]()
        self._configured: set[str] = set()
        self._sent_at = -math.inf
        self._is_list_due = False
        self._load(saved_state, now=self.own.since)

    def configure(self, names: Iterable[str], now: float) -> None:
        self._configured = set(names)
        for name in sorted(self._configured - {one.name for one in self.sources.values()}):
            if (host := placeholder_id(name)) not in self.forgotten:
                self._add(host, name, HostState.EXPECTED, now, now).facts.any_domain = True
                self.sources[host].has_objects = True

    @property
    def awaits_an_owner(self) -> bool:
        """Whether a host is away that may come back with objects, or with an active member."""
        away = [one for one in self.sources.values() if one.name and not one.is_up]
        return any(one.has_objects or one.facts.groups for one in away)

    # What this host finds out by itself.

    def handle_up(self, source: SourceHost, reports_domains: bool) -> None:
        if gone := self.forgotten.pop(source.host, None):
            source.generation = gone.generation + 1
        if source.is_near and not reports_domains:
            source.facts.any_domain = True
        elif source.is_near and not source.facts.revision:
            source.facts.any_domain, source.has_objects = False, bool(source.facts.domains)
        self._disk.write("host_up", source.host, source.name)
        self.save(source)
        self._drop_placeholder(source)
        self.send_list_soon()

    def note_domains(self, source: SourceHost, domains: list[str] | None) -> None:
        source.has_objects |= bool(domains)
        if source.facts.add_domains(domains):
            self.save(source)

    def change_own_facts(self) -> None:
        """Call after changing this host's groups or terms."""
        self.own.facts.revision += 1
        self.save(self.own)
        self._stream.add_message(kinds.HOSTS, HostList([self._describe(self.own, 0.0)], []))

    def save(self, source: SourceHost) -> None:
        self.has_changed = True
        if source.name:
            saved = SavedHost(
                **asdict(source.facts.listed()),
                generation=source.generation,
                is_voter=source.is_voter,
                has_objects=source.has_objects,
            )
            self._disk.write("host_facts", source.host, json.dumps(saved.as_dict()))

    def may_forget(self, source: SourceHost) -> bool:
        """Whether a host may be forgotten without an operator. A standby group must keep its
        witnesses."""
        if self._must_keep(source):
            return False
        near = [one for one in self.sources.values() if one.is_near]
        if not (source.is_near and any(one.facts.groups for one in near)):
            return True
        return len(near) > _LEAST_HOSTS_WITH_A_GROUP and self._members_heard_at() > source.since

    def admit_voters(self, now: float) -> None:
        """A host that appears during a partition has no vote, or each side could be a majority."""
        new = [one for one in self.sources.values() if one.is_near and not one.is_voter]
        heard_at = min(now, self._members_heard_at()) if new else now
        for source in new:
            if heard_at > source.known_at + self._settings.lease_s * _SPREAD:
                source.is_voter = True
                self.save(source)

    def _members_heard_at(self) -> float:
        """Up to when all other hosts with a member of a standby group have been heard."""
        others = [one for one in self.sources.values() if one.facts.groups and one is not self.own]
        peers = [self._engine.members.peers.get(one.incarnation) for one in others]
        times = [peer.lease.current_at if peer else -math.inf for peer in peers]
        return min(times, default=math.inf)

    def forget(self, source: SourceHost, cause: Cause) -> None:
        if cause is Cause.OPERATOR and source.is_near:  # Or a configuration would bring it back.
            self._note_forgotten(placeholder_id(source.name), Forgotten(1, cause))
        self._apply_forgotten(source.host, Forgotten(source.generation + 1, cause))
        if cause is not Cause.IDLE:
            self.send_list_soon()

    # Telling the others.

    def send_list_soon(self) -> None:
        self._is_list_due = True
        self.due_at = self._sent_at + spacing_s(len(self.sources))

    def send(self, now: float) -> None:
        """Send the list if it is due. A host must have it before its first snapshot ends."""
        if not self._is_list_due:
            return
        self._is_list_due, self.due_at, self._sent_at = False, math.inf, now
        named = [one for one in self.sources.values() if one.name]
        up = [one.host for one in named if one.is_near and one.is_up]
        if sum(host < self.own.host for host in up) >= _FULL_LISTERS:
            named = [one for one in named if one is self.own or not one.is_up]
        forgotten = [
            ForgottenHost(host, one.generation, one.cause.value)
            for host, one in self.forgotten.items()
            if one.cause is not Cause.IDLE or len(named) >= len(up)
        ]
        hosts = [self._describe(one, now) for one in named]
        self._stream.add_message(kinds.HOSTS, HostList(hosts, forgotten))

    def handle_list(self, sender: SourceHost, value: object, now: float) -> None:
        if sender is self.own or not sender.is_near:
            return
        listed = HostList.read(value)
        for forgotten in listed.forgotten:
            self._hear_forgotten(forgotten.host, _read_forgotten(forgotten))
        for one in listed.hosts:
            self._hear_of(one, now)

    def _describe(self, source: SourceHost, now: float) -> HostDescription:
        is_missing = source.state in (HostState.SILENT, HostState.GONE)
        missing_s = float(now - source.since) if is_missing else -1.0
        facts = asdict(source.facts.listed())
        return HostDescription(
            source.host, source.name, source.generation, missing_s, source.has_objects, **facts
        )

    def _hear_of(self, news: HostDescription, now: float) -> None:
        host, generation = news.host, news.generation
        source, gone = self.sources.get(host), self.forgotten.get(host)
        if gone and gone.generation > generation:
            return
        facts = facts_of(news)
        if source is self.own:  # This host's last writes to its disk may have been lost.
            source.generation = max(source.generation, generation)
            self.note_domains(source, sorted(facts.domains))
            return
        if not (source and source.name):
            if (source := self._learn(host, news, now)) is None:
                return
            source.facts.any_domain = facts.any_domain
        before = (source.generation, source.has_objects)
        source.generation = max(source.generation, generation)
        # A third host's guess must not override what the host has said about itself.
        if facts.revision or not (source.facts.revision or source.is_up):
            source.has_objects |= news.has_objects
        if source.facts.merge(facts) or before != (source.generation, source.has_objects):
            self.save(source)

    def _learn(self, host: int, news: HostDescription, now: float) -> SourceHost | None:
        name, missing_s = checked_name(news.name), news.missing_s
        is_placeholder = host == placeholder_id(name)
        if is_placeholder and any(one.name == name for one in self.sources.values()):
            return None
        if not host or (host not in self.sources and len(self.sources) >= MAX_SOURCES):
            return None
        self.forgotten.pop(host, None)
        state = HostState.SILENT if missing_s >= 0 else HostState.EXPECTED
        silent_s = min(missing_s, self._settings.remember_s) if missing_s >= 0 else 0.0
        source = self._add(host, name, state, now - silent_s, now)
        self._drop_placeholder(source)
        return source

    def _hear_forgotten(self, host: int, gone: Forgotten) -> None:
        source, known = self.sources.get(host), self.forgotten.get(host)
        generation = max(source.generation if source else -1, known.generation if known else -1)
        if gone.generation <= generation:
            return
        is_idle = gone.cause is Cause.IDLE
        is_kept = source and source.name and is_idle and self._must_keep(source)
        if source and (source.is_up or is_kept):
            source.generation = gone.generation + 1
            self.save(source)
            self.send_list_soon()
        elif not (source and source.name and is_idle) or self.may_forget(source):
            self._apply_forgotten(host, gone)

    def _must_keep(self, source: SourceHost) -> bool:
        has_members = source.facts.groups or source.had_member_at
        return bool(source.has_objects or has_members or source.name in self._configured)

    def _add(self, host: int, name: str, state: HostState, since: float, now: float) -> SourceHost:
        source = self.sources.setdefault(host, SourceHost(host, name, state, since))
        source.name, source.state, source.since = name, state, since
        source.known_at, source.expected_until = now, now + self._settings.lease_s
        self._disk.write("host_up", host, name)
        self._disk.write("host_silent", host)
        self.has_changed = True
        return source

    def _drop_placeholder(self, source: SourceHost) -> None:
        placeholder = self.sources.get(placeholder_id(source.name))
        if placeholder and placeholder is not source and placeholder.name:
            self._remove(placeholder)

    def _apply_forgotten(self, host: int, gone: Forgotten) -> None:
        if (source := self.sources.get(host)) and source.name:
            self._remove(source)
        self._note_forgotten(host, gone)

    def _remove(self, source: SourceHost) -> None:
        self._disk.write("forget_host", source.host)
        self._disk.write("forget_facts", source.host)
        self.forgot.emit(source)
        source.facts, source.has_objects, self.has_changed = HostFacts(), False, True
        source.is_voter = False

    def _note_forgotten(self, host: int, gone: Forgotten) -> None:
        self.forgotten[host] = gone
        saved = SavedForgottenHost(gone.generation, gone.cause.value).as_dict()
        self._disk.write("host_facts", host, json.dumps(saved))
        if len(self.forgotten) > _MAX_FORGOTTEN:
            idle = (one for one, its in self.forgotten.items() if its.cause is Cause.IDLE)
            oldest = next(idle, next(iter(self.forgotten)))
            del self.forgotten[oldest]
            self._disk.write("forget_facts", oldest)

    def _load(self, saved_state: SavedState, now: float) -> None:
        for host, (name, silent_s) in saved_state.roster.items():
            source = self.sources[host] = SourceHost(host, name, HostState.EXPECTED, now - silent_s)
            source.known_at, source.expected_until = now, now + self._settings.lease_s
            source.has_objects = source.facts.any_domain = True  # Unless more was saved.
        for host, text in saved_state.facts.items():
            try:
                if known := self.sources.get(host):
                    saved = SavedHost.read(json.loads(text))
                    known.facts, known.generation = facts_of(saved), saved.generation
                    known.has_objects, known.is_voter = saved.has_objects, saved.is_voter
                else:
                    gone = SavedForgottenHost.read(json.loads(text))
                    self.forgotten[host] = _read_forgotten(gone)
            except ValueError:  # It is damaged. The host then counts for every domain.
                continue
        self.own.facts.groups, self.own.facts.revision = set(), saved_state.starts << 31 | 1


def _read_forgotten(host: ForgottenHost | SavedForgottenHost) -> Forgotten:
    cause = Cause(host.cause) if host.cause in tuple(Cause) else Cause.IDLE
    return Forgotten(host.generation, cause)
