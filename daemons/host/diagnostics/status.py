"""The daemon's view of the bus, as `odsbus status` and `Bus.status()` give it."""

from collections import Counter
from collections.abc import Generator
from dataclasses import asdict
from typing import Any

from odsbus._protocol.channel_specs import Spec
from odsbus._protocol.edits import edited_session
from odsbus._version import __version__
from odsbus.daemons.host.clients.channel import ClientChannel
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.diagnostics.inspected_subsystems import InspectedState
from odsbus.daemons.host.diagnostics.lag import allowed_lag_s, lag_s
from odsbus.daemons.host.hosts.source_host import HostState, SourceHost
from odsbus.daemons.host.jobs import slices
from odsbus.transports.pgm.control_packets import address_text

_CHANNELS_AT_ONCE = 1000


def describe(host: InspectedState) -> dict[str, Any]:
    clients: list[dict[str, Any]] = []
    for _ in describe_clients(host, clients):
        pass
    return describe_daemon(host) | {"clients": clients}


def describe_daemon(host: InspectedState) -> dict[str, Any]:
    """The status without the list of clients."""
    own, now, engine = host.roster.own, host.clock.now, host.engine
    others = [one for one in host.roster.sources.values() if one is not own and one.name]
    others.sort(key=lambda source: source.name)
    absent = {source.name for source in others if source.state is not HostState.UP}
    absent.update(host.roster.missing(now).names)
    unjoined, conditions = engine.members.unjoined(), host.advisories.conditions.values()
    return {
        "host": own.name,
        "host_id": f"{own.host:016x}",
        "run": f"{own.incarnation:016x}",
        "version": __version__,
        "uptime_s": round(now - host.engine.started_at, 3),
        "lease_s": float(host.settings.lease_s),
        "socket_buffer_bytes": host.settings.socket_buffer_bytes,
        **host.network,
        "hosts": [_describe_host(host, source, now) for source in others],
        "routes": [
            {"site": site, "relay": one.relay.name, "hops": one.hops, "late": one.is_late}
            for site, one in sorted(host.routes.items())
        ],
        "joining": sum(not one.is_one_way for one in unjoined),
        "unjoined": sorted(one.identity.name for one in unjoined if one.is_one_way),
        "missing": sorted(absent),
        "troubles": [advisory.text for advisory in conditions],
        "conditions": [
            {"topic": one.topic, "text": one.text}
            | {name: one.fields.get(name) for name in ("host", "key")}
            for one in conditions
        ],
        "loss": host.loss.describe(),
        "advisories": dict(host.advisories.counts),
        "objects": len(host.owners.table),
        "watched_objects": len(host.publishers.table),
        "repair_window_bytes": engine.sender.window.size_bytes,
        "queued_packets": engine.sender.queued_end - engine.sender.window.end,
        "ledger_in_use": host.ledger_queue.in_use,
        "counters": asdict(engine.counters)
        | {
            "records_published": host.from_clients.messages,
            "gaps": host.registration.backlogs.gaps,
            "state_answers": host.snapshot_server.rounds,
        },
    }


def _describe_host(host: InspectedState, source: SourceHost, now: float) -> dict[str, Any]:
    peer = host.engine.members.peers.get(source.incarnation)
    heard = peer is not None and now - peer.heard_at <= host.settings.lease_s
    return {
        "name": source.name,
        "host_id": f"{source.host:016x}",
        "run": f"{source.incarnation:016x}",
        "site": source.name.partition("@")[2] or None,
        "state": source.state.value,
        "for_s": round(now - source.since, 1),
        "address": address_text(peer.address) if peer else None,
        "heard": heard,
        "hears_us": not peer.is_one_way if peer and heard else None,
        "in_pace": bool(peer and peer.flow.is_flow_controlled),
        "packets_missed": peer.window.gaps.found if peer else 0,
        "loss_percent": host.loss.percent_from(peer),
        "packets_awaited": peer.window.end - peer.window.next if peer else 0,
        "packets_unacknowledged": host.engine.sender.window.end - peer.flow.have if peer else 0,
    }


def describe_clients(
    host: InspectedState, described: list[dict[str, Any]]
) -> Generator[float, None, None]:
    """Fills the list, and yields after each slice of the work."""
    work = 0
    for connection in [one for one in host.connections.values() if one.name]:
        totals: Counter[str] = Counter()
        worst_s = None if connection.unread is None else 0.0
        for channels in slices(list(connection.channels.values()), _CHANNELS_AT_ONCE):
            for channel in channels:
                totals[purpose_of(channel.spec)] += 1
                totals["delivered"] += channel.credited_records + channel.backlog_records
                totals["gaps"] += channel.overflows
                totals["slow"] += channel.slow
                if (lag := describe_lag(host, channel))["lag_s"]:
                    worst_s = max(worst_s or 0.0, lag["lag_s"])
                    totals["lagging"] += lag["lagging"]
            work += len(channels)
            if work >= _CHANNELS_AT_ONCE:
                work = 0
                yield 0.0
        described.append(_describe_client(host, connection, totals) | {"lag_s": worst_s})
        work += 10
        if work >= _CHANNELS_AT_ONCE:
            work = 0
            yield 0.0


def describe_lag(host: InspectedState, channel: ClientChannel) -> dict[str, Any]:
    seconds = lag_s(channel, host.clock.now, host.settings)
    is_lagging = bool(seconds and seconds >= allowed_lag_s(channel, host.settings))
    return {"lag_s": seconds and round(seconds, 1), "lagging": is_lagging}


def purpose_of(spec: Spec) -> str:
    """The registration's kind, or "lookup" or "edit" for those that the client library opens to
    find an owner and to take edits."""
    if spec["kind"] == "serve" and edited_session(spec["pattern"].encode()) is not None:
        return "edit"
    return "lookup" if "lookup" in spec else str(spec["kind"])


def _describe_client(
    host: InspectedState, connection: Connection, totals: Counter[str]
) -> dict[str, Any]:
    return {
        "name": connection.name,
        "named": connection.named,
        "pid": connection.pid,
        "connection": connection.number,
        "subscriptions": totals["subscribe"],
        "watches": totals["watch"],
        "servants": totals["serve"],
        "lookups": totals["lookup"],
        "takes_edits": bool(totals["edit"]),
        "objects": host.owners.count_for(connection),
        "published": connection.published,
        "backlog_bytes": connection.backlog_bytes,
        "silent": host.clock.now - connection.heard_at >= host.settings.lease_s,
        "delivered": totals["delivered"],
        "gaps": totals["gaps"],
        "slow": bool(totals["slow"]),
        "lagging": bool(totals["lagging"]),
    }
