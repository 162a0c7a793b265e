"""Opens and closes the channels that other hosts must know of: servants, listeners, members of
standby groups, and circuits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from odsbus._protocol.channel_specs import Spec, makes_offer
from odsbus.daemons.host.calls.servants import Servants
from odsbus.daemons.host.certified.durable_subscriptions import DurableSubscriptions
from odsbus.daemons.host.clients.channel import ClientChannel
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.clock import Clock
from odsbus.daemons.host.directory.listener_registry import ListenerRegistry
from odsbus.daemons.host.directory.offers import MAX_OFFERS, Directory, Offer
from odsbus.daemons.host.objects.watch import WatchFeed
from odsbus.daemons.host.sites.host_interest import HostInterest
from odsbus.daemons.host.sites.relay.circuits import Circuits
from odsbus.daemons.host.standby.groups import StandbyGroups

_POLL_S = 0.001


@dataclass(slots=True)
class _Leaving:
    """An offer that is withdrawn once what its client sent before is on the bus."""

    connection: Connection
    offer: Offer | None
    done: Callable[[], None] | None
    received: int | None = None


class OfferedChannels:
    """Hands each such channel to its subsystem, and calls back once the other hosts know of it."""

    def __init__(
        self,
        clock: Clock,
        directory: Directory,
        registry: ListenerRegistry,
        servants: Servants,
        durable: DurableSubscriptions,
        groups: StandbyGroups,
        circuits: Circuits,
        interest: HostInterest,
    ) -> None:
        self._clock = clock
        self._directory = directory
        self._registry = registry
        self._servants = servants
        self._durable = durable
        self._groups = groups
        self._circuits = circuits
        self._interest = interest
        self._leaving: list[_Leaving] = []
        self._offered = 0

    def refusal_of(self, spec: Spec) -> str | None:
        if self._offered + _size(spec) > MAX_OFFERS:
            return f"a host may have {MAX_OFFERS} servants' patterns, listeners and members"
        return None

    def open(
        self,
        channel: ClientChannel,
        watch: WatchFeed | None,
        seeded: bool,
        done: Callable[[], None],
    ) -> None:
        spec = channel.spec
        done = partial(self._interest.then, channel, done)
        if not makes_offer(spec):
            done()
            return
        self._offered += _size(spec)
        if spec["kind"] == "serve":
            self._servants.open(channel)
        if "durable" in spec:
            self._durable.open(channel, lambda _: done())
        elif spec["kind"] == "serve":
            self._registry.barrier(lambda _: done())
        elif watch:
            self._groups.open(watch, seeded)
            done()
        else:
            self._circuits.open(channel)
            done()

    def close(self, channel: ClientChannel, done: Callable[[], None] | None) -> None:
        self._offered -= _size(channel.spec)
        self._durable.close(channel)
        self._circuits.close(channel)
        offer = self._servants.close(channel) or self._groups.close(channel)
        self._leaving.append(_Leaving(channel.connection, offer, done))
        self._clock.wake()

    def step(self) -> None:
        if self._leaving:
            self._leaving = [one for one in self._leaving if not self._leave(one)]

    def _leave(self, leaving: _Leaving) -> bool:
        connection, done = leaving.connection, leaving.done
        if leaving.received is None:
            leaving.received = connection.received
        if connection.inbox and connection.taken < leaving.received:
            self._clock.wake(self._clock.now + _POLL_S)
            return False
        if leaving.offer:
            self._directory.withdraw(leaving.offer)
        if done:
            self._registry.barrier(lambda _: done())
        return True


def _size(spec: Spec) -> int:
    return len(spec["pattern"].split()) + ("durable" in spec)
