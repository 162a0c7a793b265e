"""What the daemons have yet to do before they agree with each other and with the network."""

from collections.abc import Iterator

from odsbus.daemons.host.hosts.source_host import HostState
from odsbus.daemons.host.testbed.daemon import SETTINGS, Daemon
from odsbus.daemons.host.testbed.site import Site
from odsbus.transports.pgm.packets import signed_distance

# No subsystem puts off its answer to a record for longer, beyond the roster's spacing and pause.
_ANSWER_S = 0.02
# But an election also waits for the echoes in the next heartbeats.
_ELECTION_S = SETTINGS.heartbeat_s * 1.2


def unfinished_work(site: Site) -> Iterator[str]:
    """In words. All of it gets done as time passes, without any help from clients."""
    daemons = site.daemons.values()
    has_members = any(one.host.roster.own.facts.groups for one in daemons)
    for daemon in daemons:
        roster = daemon.host.roster
        quiet_since = max(site.last_data_at, roster.recovery_paused_until)
        quiet_s = roster.spacing_s + (_ELECTION_S if has_members else _ANSWER_S)
        if daemon.deadline <= site.now or site.now < quiet_since + quiet_s:
            yield "the daemons are still sending"
    for daemon in daemons:
        yield from _between_hosts(daemon, site.peers_of(daemon.name))
        yield from _within_host(daemon)


def _between_hosts(daemon: Daemon, peers: list[Daemon]) -> Iterator[str]:
    name, engine = daemon.name, daemon.host.engine
    for other in peers:
        sender = other.host.engine
        peer = engine.members.peers.get(sender.identity.incarnation)
        source = daemon.host.roster.sources.get(sender.identity.host)
        if not (peer and source and source.is_up):
            yield f"{name} does not hear {other.name}"
        elif signed_distance(sender.sender.queued_end, peer.window.next):
            yield f"{name} lacks some of what {other.name} has sent"
    in_reach = {name, *(one.name for one in peers)}
    for source in daemon.host.roster.near:
        if source.name not in in_reach and source.state in (HostState.UP, HostState.EXPECTED):
            yield f"{name} has not noticed that {source.name} is out of reach"
        if source.is_up and source.pending:
            yield f"{name} waits for a snapshot from {source.name}"
    if engine.acknowledged() < engine.sender.queued_end:
        yield f"{name} waits for acknowledgements"


def _within_host(daemon: Daemon) -> Iterator[str]:
    name, host, parts = daemon.name, daemon.host, daemon.host.subsystems
    if not host.ready:
        yield f"{name} is starting"
    if host.from_clients.waiting or host.from_clients.flushing:
        yield f"{name} has not passed on all that its clients have sent"
    if not parts.is_idle:
        yield f"{name} has certified messages or acknowledgements to store"
    if parts.registration.merging:
        yield f"{name} holds back changes for a watch's max_rate"
    if any(
        one.is_visited and one.last_synced is None for one in parts.registration.watches.values()
    ):
        yield f"{name} owes a watch its Synced"
