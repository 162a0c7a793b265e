"""Lets only one client at a time decide whether to `create(take_over=False)` a tag.

The client's lookup of the tag is an offer in the directory. After a barrier, this host has seen
every earlier offer for that tag, and they take turns, the earliest first. An offer is
withdrawn only after its client's creation is on the bus, so the next client's lookup shows it.
"""

import hashlib
from dataclasses import dataclass, field
from functools import partial

from odsbus.daemons.host.clients.channel import ClientChannel
from odsbus.daemons.host.directory.listener_registry import ListenerRegistry
from odsbus.daemons.host.directory.offers import RESERVATION, Directory, Offer
from odsbus.daemons.host.subsystem_base import Subsystem
from odsbus.daemons.host.subsystem_callbacks import Action, Callbacks


@dataclass(eq=False)
class TagReservations(Subsystem):
    """Makes the offers of this host's clients, and tells each when it is its turn."""

    _directory: Directory
    _registry: ListenerRegistry
    refused: Callbacks[ClientChannel, str, str] = field(default_factory=Callbacks)
    _offers: dict[ClientChannel, Offer] = field(default_factory=dict)
    _waiting: dict[ClientChannel, Action] = field(default_factory=dict)  # Past their barrier.

    def open(self, channel: ClientChannel, key: bytes, done: Action) -> None:
        name = hashlib.sha256(key).hexdigest()[:32]  # A key can be longer than a name may be.
        epoch = self._engine.next_epoch()
        self._offers[channel] = self._directory.offer(RESERVATION, name, epoch=epoch)
        self._registry.barrier(partial(self._handle_barrier, channel, done))

    def close(self, channel: ClientChannel) -> Offer | None:
        self._waiting.pop(channel, None)
        return self._offers.pop(channel, None)

    def review(self) -> None:
        """A client that hangs must not keep others from the tag."""
        for channel in list(self._offers):
            if not channel.connection.is_responsive(self._clock.now):
                self.refused.emit(channel, "this client was silent for too long", "timeout")

    def step(self) -> None:
        for channel in list(self._waiting):
            offer = self._offers[channel]
            rivals = self._directory.named(RESERVATION, offer.name)
            if min(rivals, key=lambda one: (one.epoch, one.source.host)) is offer:
                self._stream.send()  # The lookup must have the earlier client's creation first.
                channel.flush()
                self._waiting.pop(channel)()

    def _handle_barrier(self, channel: ClientChannel, done: Action, _: str | None) -> None:
        if channel in self._offers:
            self._waiting[channel] = done
            self._clock.wake()
