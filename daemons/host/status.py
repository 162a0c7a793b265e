"""The daemon's view of the bus, as `odsbus status` and `Bus.status()` give it."""

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from odsbus._version import __version__
from odsbus.daemons.host.connection import Connection
from odsbus.daemons.host.sources import Source, Standing

if TYPE_CHECKING:
    from odsbus.daemons.host.core import Host


def describe(host: "Host") -> dict[str, Any]:
    own, now = host.roster.own, host.backlogs.now
    others = [
        source for source in host.roster.sources.values() if source is not own and source.name
    ]
    others.sort(key=lambda source: source.name)
    absent = {source.name for source in others if source.standing is not Standing.UP}
    for stranger in host.engine.members.unjoined():
        if now - stranger.met_at >= host.settings.lease_s:
            absent.add(stranger.identity.name)
    return {
        "host": own.name,
        "host_id": f"{own.host:016x}",
        "version": __version__,
        "uptime_s": round(now - host.started_at, 1),
        **host.network,
        "hosts": [_describe_host(host, source, now) for source in others],
        "missing": sorted(absent),
        "troubles": list(host.advisories.troubles.values()),
        "clients": [
            _describe_client(host, one) for one in host.clients.connections.values() if one.name
        ],
        "objects": len(host.owners.table),
        "watched_objects": len(host.publishers.table),
        "repair_window_bytes": host.engine.sender.ledger.size_bytes,
        "counters": asdict(host.engine.counters)
        | {"records_published": host.intake.messages, "state_answers": host.answerer.rounds},
    }


def _describe_host(host: "Host", source: Source, now: float) -> dict[str, Any]:
    peer = host.engine.members.peers.get(source.run)
    return {
        "name": source.name,
        "host_id": f"{source.host:016x}",
        "state": source.standing.value,
        "for_s": round(now - source.since, 1),
        "address": ".".join(map(str, peer.address)) if peer else None,
        "in_pace": bool(peer and peer.pace.counts),
        "packets_missed": peer.window.gaps.found if peer else 0,
    }


def _describe_client(host: "Host", connection: Connection) -> dict[str, Any]:
    channels = connection.channels.values()
    kinds = Counter(channel.spec["kind"] for channel in channels)
    return {
        "name": connection.name,
        "pid": connection.pid,
        "subscriptions": kinds["subscribe"],
        "watches": kinds["watch"],
        "servants": kinds["serve"],
        "objects": host.owners.count_for(connection),
        "backlog_bytes": connection.backlog_bytes,
        "slow": any(channel.slow for channel in channels),
    }
