"""Keeps the daemon on a NATS cluster, and tells of the servers that fail it."""

import contextlib
import ipaddress
import queue
from dataclasses import dataclass
from typing import TYPE_CHECKING

import trio

from odsbus._clock import boottime
from odsbus._extras import check_installed, needs_extra
from odsbus.daemons.host.io.event_loop import EventLoop
from odsbus.transports.carrier import window_for
from odsbus.transports.nats.cluster import Cluster
from odsbus.transports.nats.login import read_login
from odsbus.transports.pgm.control_packets import NetworkPath

if TYPE_CHECKING:
    from odsbus.transports.nats.carrier import CarrierState

_PATH = NetworkPath(
    address=bytes(4), group=bytes(4), port=7500, packet_bytes=8000, window_packets=64
)
_NATS = "nats"
_CHECK_S = 0.5


@dataclass(frozen=True, slots=True)
class NatsNetwork:
    """A bus whose datagrams travel through a NATS cluster."""

    cluster: Cluster
    exposure = "the NATS cluster"  # Even a server on this machine may pass the traffic on.
    first_path = _PATH

    def __post_init__(self) -> None:
        """Raises ValueError for what can be found wrong without a server."""
        with needs_extra("nats", "a NATS group", ValueError):
            check_installed("nats")
        read_login(self.cluster)

    def describe(self, protection: str | None) -> str:
        return f"group {self.cluster}, {protection or 'no key (insecure)'}"

    def attach(self, event_loop: EventLoop) -> "NatsAttachment":
        return NatsAttachment(self.cluster, event_loop)


class NatsAttachment:
    """Reports the NATS carrier's state, and changes server when no other host is heard.

    `maintain` runs under trio, and the other methods on the event loop's thread.
    """

    def __init__(self, cluster: Cluster, event_loop: EventLoop) -> None:
        self._cluster = cluster
        self._event_loop = event_loop
        self._news: queue.SimpleQueue[CarrierState] = queue.SimpleQueue()
        self._connections = 0

    def start(self) -> None:
        """Call before the event loop runs. Waits until a server is connected, or each was tried."""
        # Imported here, since it is an extra.
        from odsbus.transports.nats.carrier import NatsCarrier

        host = self._event_loop.host
        settings, buffer_bytes = host.settings, host.settings.socket_buffer_bytes
        window = window_for(_PATH.packet_bytes, settings.window_packets, buffer_bytes)
        self._carrier = NatsCarrier(
            self._cluster,
            host.roster.own.name,
            _PATH._replace(window_packets=window),
            settings,
            buffer_bytes,
            host.engine.counters,
            self._hand_over,
        )
        self._event_loop.use_carrier(self._carrier)
        host.network |= {
            "carrier": "nats",
            "group": str(self._cluster),
            "local_only": False,
            "mtu": None,
            "packet_bytes": _PATH.packet_bytes,
            "receive_buffer_bytes": None,
            "carrier_drops": 0,
        }
        while (carrier_state := self._news.get()).is_searching:
            pass
        self._follow(carrier_state)
        # Discovery starts now, or `Synced` could be sent before any host could have been heard.
        host.ready_at = boottime() + settings.discovery_s

    async def maintain(self) -> None:
        while True:
            await trio.sleep(_CHECK_S)
            self._event_loop.call(self._check)

    def _hand_over(self, carrier_state: "CarrierState") -> None:
        """Runs on the carrier's thread."""
        self._news.put(carrier_state)
        self._event_loop.call(self._read_news)

    def _read_news(self) -> None:
        while not self._news.empty():
            self._follow(self._news.get())

    def _follow(self, carrier_state: "CarrierState") -> None:
        host, server = self._event_loop.host, carrier_state.server
        # Trying every server can take longer than a lease, and a standby must not take over then.
        host.roster.link_is_up = server is not None
        if carrier_state.is_searching:
            return
        self._connections += bool(server)
        host.network |= {
            "server": server,
            "address": carrier_state.own_address,
            "server_changes": max(0, self._connections - 1),
        }
        problems = "; ".join(f"{one}: {problem}" for one, problem in carrier_state.problems)
        if server is None:
            text = f"no NATS server can be used ({problems}). Local delivery goes on"
            host.advisories.begin(_NATS, "nats.down", text)
            return
        with contextlib.suppress(ValueError):
            address = ipaddress.ip_address(carrier_state.own_address or "").packed
            host.engine.path = host.engine.path._replace(address=address)
        if _NATS in host.advisories.conditions:
            host.advisories.end(_NATS, "nats.up", f"using the NATS server {server}", server=server)
        elif problems:
            text = f"using the NATS server {server} in place of {problems}"
            host.advisories.tell("nats.moved", text, server=server)

    def _check(self) -> None:
        host, carrier = self._event_loop.host, self._carrier
        host.network["carrier_drops"] = carrier.dropped
        # A server that is cut off from its cluster answers as if all were well.
        alone = boottime() - carrier.heard_at > host.settings.lease_s
        if alone and host.roster.others_missing() and len(self._cluster.servers) > 1:
            carrier.switch_server()
