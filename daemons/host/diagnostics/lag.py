"""How far behind each reader is: the age of the oldest event that it has not read.

Only the client knows that, since credits come in steps, so its pings report it.
"""

import math
from dataclasses import dataclass, field
from itertools import islice

from odsbus._protocol.channel_specs import max_age_s
from odsbus.daemons.host.clients.channel import ClientChannel
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.subsystem_base import Subsystem

_MAX_CONDITIONS = 20  # For the clients that are furthest behind. `status` marks all.
_MAX_SILENT_CHANNELS = 1000  # That each review looks at, of one silent client.


def lag_s(channel: ClientChannel, now: float, settings: Settings) -> float | None:
    """None for a client that does not report it, such as a router."""
    connection = channel.connection
    if connection.unread is None:
        return None
    reported_s = connection.unread.get(channel.number, 0.0)
    if now - connection.heard_at >= settings.lease_s:  # It has read nothing since it was heard.
        since = connection.heard_at - reported_s if reported_s else channel.unanswered_since
        return 0.0 if since is None else now - since
    return float(reported_s)


def allowed_lag_s(channel: ClientChannel, settings: Settings) -> float:
    """A watch with a longer `max_age` has asked to be that far behind."""
    asked_s = max_age_s(channel.spec, 0.0)
    return max(settings.lag_warning_s, asked_s if asked_s < math.inf else 0.0)


@dataclass(eq=False)
class LagWarnings(Subsystem):
    """Keeps a condition for each client that is too far behind."""

    _connections: dict[int, Connection]
    _warned: set[Connection] = field(default_factory=set)

    def review(self) -> None:
        behind = {one: worst for one in self._connections.values() if (worst := self._worst(one))}
        named = sorted(behind, key=lambda one: (one not in self._warned, -behind[one][0]))
        for connection in self._warned - behind.keys():
            if connection.closed:
                self._advisories.clear(f"lag {connection.number}")
            else:
                name, condition = connection.name, f"lag {connection.number}"
                text = f"{name} has caught up"
                self._advisories.end(condition, "consumer.recovered", text, client=name)
        self._warned = set(named[:_MAX_CONDITIONS])
        for connection in named[:_MAX_CONDITIONS]:
            (seconds, channel), name = behind[connection], connection.name
            text = f"{name} is {seconds:.0f} s behind in reading {channel.label}"
            fields = {"client": name, "pattern": channel.spec["pattern"]}
            self._advisories.keep(f"lag {connection.number}", "consumer.lagging", text, **fields)

    def _worst(self, connection: Connection) -> tuple[float, ClientChannel] | None:
        now, settings, worst = self._clock.now, self._settings, None
        numbers = list(connection.unread or ())
        if now - connection.heard_at >= self._lease_s:
            numbers += islice(connection.channels, _MAX_SILENT_CHANNELS)
        # A warning ends at half of the limit, or a reader near the limit would flood the log.
        share = 0.5 if connection in self._warned else 1.0
        for channel in filter(None, map(connection.channels.get, numbers)):
            seconds = lag_s(channel, now, settings) or 0.0
            is_worse = worst is None or seconds > worst[0]
            if is_worse and seconds >= share * allowed_lag_s(channel, settings):
                worst = seconds, channel
        return worst
