"""Opens and closes the channels that other hosts must know of: servants, listeners, members of
standby groups, reservations of tags, and circuits."""

from dataclasses import dataclass, field
from functools import partial

from odsbus._protocol.channel_specs import Spec, makes_offer
from odsbus.daemons.host.calls.servants import Servants
from odsbus.daemons.host.certified.durable_subscriptions import DurableSubscriptions
from odsbus.daemons.host.clients.channel import ClientChannel
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.clients.user_limits import offer_count
from odsbus.daemons.host.clock import Clock
from odsbus.daemons.host.directory.listener_registry import ListenerRegistry
from odsbus.daemons.host.directory.offers import MAX_OFFERS, Directory, Offer
from odsbus.daemons.host.directory.tag_reservations import TagReservations
from odsbus.daemons.host.objects.watch import WatchFeed
from odsbus.daemons.host.sites.own_interest import HostInterest
from odsbus.daemons.host.sites.relay.circuits import Circuits
from odsbus.daemons.host.standby.groups import StandbyGroups
from odsbus.daemons.host.subsystem_callbacks import Action

_POLL_S = 0.001


@dataclass(slots=True)
class _Leaving:
    """An offer that is withdrawn once what its client sent before is on the bus."""

    connection: Connection
    offer: Offer | None
    done: Action | None
    received: int | None = None


@dataclass(eq=False)
class OfferedChannels:
    """Hands each such channel to its subsystem, and calls back once the other hosts know of it."""

    _clock: Clock
    _directory: Directory
    _registry: ListenerRegistry
    _servants: Servants
    _durable: DurableSubscriptions
    _groups: StandbyGroups
    _reservations: TagReservations
    _circuits: Circuits
    _interest: HostInterest
    _leaving: list[_Leaving] = field(default_factory=list)
    _offered: int = 0

    def refusal_of(self, spec: Spec) -> str | None:
        if self._offered + offer_count(spec) > MAX_OFFERS:
            return f"a host may have {MAX_OFFERS} servants' patterns, listeners and members"
        return None

    def open(
        self, channel: ClientChannel, watch: WatchFeed | None, seeded: bool, done: Action
    ) -> None:
        spec = channel.spec
        done = partial(self._interest.then, channel, done)
        if spec["kind"] == "observe":
            self._servants.observe(channel)
        if not makes_offer(spec):
            done()
            return
        self._offered += offer_count(spec)
        if spec["kind"] == "serve":
            self._servants.open(channel)
        if "durable" in spec:
            self._durable.open(channel, lambda _: done())
        elif spec["kind"] == "serve":
            self._registry.barrier(lambda _: done())
        elif watch and "lookup" in spec:
            self._reservations.open(channel, watch.patterns[0], done)
        elif watch:
            self._groups.open(watch, seeded)
            done()
        else:
            self._circuits.open(channel)
            done()

    def close(self, channel: ClientChannel, done: Action | None) -> None:
        if not makes_offer(channel.spec):
            self._servants.close(channel)
            if done:
                done()
            return
        self._offered -= offer_count(channel.spec)
        self._durable.close(channel)
        self._circuits.close(channel)
        offer = self._servants.close(channel) or self._groups.close(channel)
        offer = offer or self._reservations.close(channel)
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
