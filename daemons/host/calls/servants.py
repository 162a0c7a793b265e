"""This host's servants, and whether each takes calls now."""

from odsbus._protocol import kinds
from odsbus.daemons.host.clients.channel import ClientChannel
from odsbus.daemons.host.clients.subscriptions import Subscriptions
from odsbus.daemons.host.clock import Clock
from odsbus.daemons.host.directory.offers import SERVANT, Directory, Offer


class Servants:
    """Offers each servant to other hosts while its client is healthy. The servant of a standby
    member is offered, and gets calls, only while that member is active."""

    def __init__(self, clock: Clock, directory: Directory, taking_calls: Subscriptions) -> None:
        self._clock = clock
        self._directory = directory
        self._taking_calls = taking_calls
        self._offers: dict[ClientChannel, Offer | None] = {}

    def open(self, channel: ClientChannel) -> None:
        self._offers[channel] = None
        self._review(channel, is_healthy=True, is_new=True)

    def observe(self, channel: ClientChannel) -> None:
        """An observer gets calls, and gaps, as a servant does. It is not offered to callers."""
        self._taking_calls.add(channel)

    def close(self, channel: ClientChannel) -> Offer | None:
        """Returns the servant's offer, to be withdrawn once its last replies are on the bus."""
        if channel in self._taking_calls.channels:
            self._taking_calls.remove(channel)
        return self._offers.pop(channel, None)

    def review(self) -> None:
        for channel in self._offers:
            self._review(channel, channel.connection.is_healthy(self._clock.now))

    def _review(self, channel: ClientChannel, is_healthy: bool, is_new: bool = False) -> None:
        spec, table = channel.spec, self._taking_calls
        group, offer = spec.get("while_active"), self._offers[channel]
        takes_calls = group is None or channel.connection.is_active_in(group)
        if takes_calls and channel not in table.channels:
            table.add(channel)
            roles = channel.connection.roles.values()
            if not is_new and any(role.group == group and role.is_successor for role in roles):
                channel.add(kinds.GAP, b"", "this member has taken over: one-way calls may be lost")
        elif not takes_calls and channel in table.channels:
            table.remove(channel)
        if offer and not (is_healthy and takes_calls):
            self._directory.withdraw(offer)
            self._offers[channel] = None
        elif is_healthy and takes_calls and not offer:
            terms = {"patterns": spec["pattern"].split(), "active": spec["reply"] == "always"}
            terms["methods"] = spec.get("methods", "")
            self._offers[channel] = self._directory.offer(SERVANT, channel.connection.name, **terms)
