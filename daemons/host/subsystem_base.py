"""The base class of the subsystems above `hosts`, which all rest on the same few services."""

from dataclasses import InitVar, dataclass
from random import Random

from odsbus.daemons.host.advisories import Advisories
from odsbus.daemons.host.clients.refusals import Refusals
from odsbus.daemons.host.clock import Clock
from odsbus.daemons.host.hosts.roster import Roster
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.stream import Stream
from odsbus.transports.pgm.engine import Engine


@dataclass(frozen=True)
class SharedServices:
    """The lowest layers of one host. None of them knows of the subsystems that use it."""

    clock: Clock
    settings: Settings
    engine: Engine
    stream: Stream
    roster: Roster
    advisories: Advisories
    rng: Random


@dataclass(eq=False)
class Subsystem:
    """Has each shared service as an attribute. Whatever else it calls is a further argument."""

    shared: InitVar[SharedServices]

    def __post_init__(self, shared: SharedServices) -> None:
        self._clock, self._settings, self._rng = shared.clock, shared.settings, shared.rng
        self._engine, self._stream, self._roster = shared.engine, shared.stream, shared.roster
        self._advisories, self._lease_s = shared.advisories, shared.settings.lease_s
        self._refusals = Refusals(shared.advisories, shared.clock)
