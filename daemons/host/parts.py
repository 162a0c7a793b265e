"""What the modules for calls, certified delivery and hot standby all need of their host."""

import math
from dataclasses import dataclass
from random import Random

from odsbus._codec import contexts, kinds
from odsbus._codec.records import Cursor
from odsbus.daemons.host.advisories import Advisories
from odsbus.daemons.host.channels import Backlogs
from odsbus.daemons.host.connection import Connection
from odsbus.daemons.host.roster import Roster
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.sources import Source, Standing, spacing_s
from odsbus.daemons.host.stream import Stream
from odsbus.transports.pgm.engine import Engine

# Of the lease. A role is given up a little early, so that it has been taken over by the end.
_PATIENCE = 0.9


@dataclass(slots=True)
class Parts:
    engine: Engine
    stream: Stream
    roster: Roster
    backlogs: Backlogs
    advisories: Advisories
    settings: Settings
    rng: Random
    due_at: float = 0.0

    @property
    def now(self) -> float:
        return self.backlogs.now

    @property
    def spacing_s(self) -> float:
        return spacing_s(len(self.roster.sources))

    def wake(self, at: float = 0.0) -> None:
        """Have all these modules take a step by then."""
        if at < self.due_at:
            self.due_at = at

    def next_epoch(self) -> int:
        self.engine.clock += 1
        return self.engine.clock

    def see_epoch(self, epoch: int) -> None:
        self.engine.clock = max(self.engine.clock, epoch)

    def is_responsive(self, connection: Connection) -> bool:
        return self.now - connection.heard_at < self.settings.lease_s * _PATIENCE

    def is_fit(self, connection: Connection) -> bool:
        return connection.well and self.is_responsive(connection)

    def age_s(self, source: Source, call: Cursor) -> float:
        """How long the call has been on its way. A relay gives the time by its own clock."""
        sent_s = contexts.read_seconds(call, kinds.SENT_CONTEXT)
        sender = source.route.relay if source.route else source
        return self.now - self.time_of(sender, sent_s) if sent_s else 0.0

    def time_of(self, source: Source, uptime_s: float) -> float:
        """When a daemon of this site had been up for that long, on this host's clock."""
        if source is self.roster.own:
            time = self.engine.started_at + uptime_s
        elif peer := self.engine.members.peers.get(source.run):
            time = self.now - peer.lease.age_s(uptime_s, self.now)
        else:
            return self.now
        return float(time) if -math.inf < time < self.now else self.now

    def is_heard(self, source: Source, share: float = _PATIENCE) -> bool:
        """Whether its stream has been current within that share of the lease."""
        peer = self.engine.members.peers.get(source.run)
        if peer is None or source.standing is not Standing.UP:
            return source is self.roster.own
        return self.now - peer.lease.current_at < self.settings.lease_s * share
