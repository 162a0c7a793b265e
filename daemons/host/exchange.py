"""Joins calls, certified delivery, hot standby and other sites to the host."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from odsbus._client.specs import makes_offer
from odsbus._codec import kinds
from odsbus._codec.frames import typed
from odsbus._codec.records import Cursor
from odsbus.daemons.host import ledger_requests, routing
from odsbus.daemons.host.calls import Calls
from odsbus.daemons.host.channels import Channel
from odsbus.daemons.host.connection import Connection
from odsbus.daemons.host.desk import Desk, Opened
from odsbus.daemons.host.directory import MAX_OFFERS, SERVANT, Directory, Offer
from odsbus.daemons.host.groups import Groups
from odsbus.daemons.host.listeners import Listeners
from odsbus.daemons.host.origin import Origin
from odsbus.daemons.host.parts import Parts
from odsbus.daemons.host.receipts import Receipts
from odsbus.daemons.host.registration import Registration
from odsbus.daemons.host.registry import Registry
from odsbus.daemons.host.sites.circuits import Circuits
from odsbus.daemons.host.sites.routes import Routes
from odsbus.daemons.host.sources import Source
from odsbus.daemons.host.survey import Survey
from odsbus.daemons.host.unmerged import UnmergedVersions
from odsbus.daemons.host.watches import Watch
from odsbus.transports.certified.envelope import read_envelope
from odsbus.transports.certified.facts import read_acks
from odsbus.transports.pgm.freshness import Freshness

_POLL_S = 0.001


@dataclass(slots=True)
class _Leaving:
    """An offer that is withdrawn once what its client sent before is on the bus."""

    connection: Connection
    offer: Offer | None
    done: Callable[[], None] | None
    received: int | None = None


class Exchange:
    def __init__(
        self,
        parts: Parts,
        opened: Opened,
        registration: Registration,
        unmerged: UnmergedVersions,
        is_settled: Callable[[Watch], bool],
        refuse: Callable[[Channel, str], None],
        survey: Survey,
        deliver_far: Callable[[Source, bytes], None],
        freshness_here: Callable[[], Freshness],
    ) -> None:
        self.parts = parts
        self.desk = desk = Desk(opened, parts.advisories)
        self.registry = registry = Registry(parts, desk, opened)
        self.directory = directory = Directory(parts, registry)
        self.calls = Calls(parts, directory, registration.servants)
        self._origin = origin = Origin(parts, desk, directory, registry, opened)
        self._requests = ledger_requests.LedgerRequests(parts, desk, directory, registry, origin)
        self.listeners = Listeners(parts, directory, registry, refuse)
        self._receipts = Receipts(parts, registry, self.listeners.ledgers)
        self.groups = Groups(parts, directory, registry, unmerged, is_settled)
        self.routes = routes = Routes(parts, registration, deliver_far)
        ledgers = self.listeners.ledgers
        self.circuits = Circuits(
            parts, directory, registry, ledgers, routes.by_site, refuse, freshness_here
        )
        self._registration = registration
        self._survey = survey
        self._servants: dict[Channel, Offer | None] = {}
        self._leaving: list[_Leaving] = []
        self._offered = 0

    @property
    def is_idle(self) -> bool:
        return self._origin.is_idle and self._receipts.is_idle

    # What clients do.

    def refusal_of(self, spec: dict[str, Any]) -> str | None:
        if self._offered + _size(spec) > MAX_OFFERS:
            return f"a host may have {MAX_OFFERS} servants' patterns, listeners and members"
        return None

    def open(self, channel: Channel, seeded: bool, done: Callable[[], None]) -> None:
        spec = channel.spec
        done = partial(self.routes.wishes.then, channel, done)
        if not makes_offer(spec):
            done()
            return
        self._offered += _size(spec)
        if spec["kind"] == "serve":
            self._servants[channel] = None
            self._review_servant(channel, is_fit=True)
        if "durable" in spec:
            self.listeners.open(channel, lambda _: done())
        elif spec["kind"] == "serve":
            self.registry.roll_call(lambda _: done())
        elif spec["kind"] == "circuit":
            self.circuits.open(channel)
            done()
        else:
            self.groups.open(self._registration.watches[channel], seeded)
            done()

    def close(self, channel: Channel, done: Callable[[], None] | None) -> None:
        self._offered -= _size(channel.spec)
        self.listeners.close(channel)
        self.circuits.close(channel)
        if channel in self.calls.servants.channels:
            self.calls.servants.remove(channel)
        offer = self._servants.pop(channel, None) or self.groups.close(channel)
        self._leaving.append(_Leaving(channel.connection, offer, done))
        self.parts.wake()

    def handle_credit(self, channel: Channel) -> None:
        self.listeners.handle_credit(channel)

    def admit(self, connection: Connection, record: Cursor) -> None:
        if record.kind == kinds.COMMIT:
            self._origin.admit(connection, record)
        elif record.kind == kinds.ROLE:
            channel = connection.channels.get(typed(record.value(), int))
            self.groups.handle_role(channel, record.subject() == kinds.RENEW)
        else:
            self.calls.admit(connection, record)

    def handle_request(self, connection: Connection, number: int, fields: dict[str, Any]) -> bool:
        """Returns whether it was one of these."""
        if fields["op"] == "ack":
            self._receipts.handle_ack(connection, number, fields)
        elif fields["op"] in ledger_requests.OPS:
            self._requests.handle(connection, number, fields)
        else:
            return self._survey.handle_request(connection, number, fields)
        return True

    # What any host's stream brings.

    def handle_standing(self, source: Source, after_break: bool) -> None:
        self.directory.handle_standing(source, after_break)
        self.routes.handle_break(source)

    def deliver(self, source: Source, record: Cursor) -> None:
        kind = record.kind
        if kind in (kinds.CALL, kinds.ONEWAY):
            self.calls.handle_call(source, record)
        elif kind == kinds.REPLY:
            self.calls.handle_reply(record)
        elif kinds.RELAYED <= kind <= kinds.WANTED or kind == kinds.FAR_AGES:
            self.routes.deliver(source, record)
        elif kind == kinds.CERTIFIED:
            envelope = read_envelope(record)
            if envelope.live:
                source.has_published = True
                subscriptions = self._registration.subscriptions_for(source)
                routing.deliver_certified(envelope.records, subscriptions, self.calls.servants)
            self.listeners.handle_envelope(source, envelope)
        elif kind == kinds.ACKED:
            self._origin.handle_acked(record.value())
        elif kind == kinds.SETTLED:
            acks = read_acks(record.value())
            self._receipts.handle_settled(acks)
            self.registry.handle_settled(acks)
        elif kind == kinds.OWED:
            self.listeners.handle_owed(source, record.value())
        elif kind == kinds.FETCH:
            self._origin.handle_fetch(record.value())
        elif kind == kinds.OFFERS:
            self.directory.handle_offers(source, record.value())
        elif kind == kinds.WHO:
            self.directory.handle_who(source, record.value())
        elif kind == kinds.KEEP:
            self.registry.handle_keep(source, record.value())
        elif kind == kinds.KEPT:
            self.registry.handle_kept(source, record.value())
        elif kind in (kinds.SURVEY, kinds.REPORT):
            self._survey.deliver(source, record)

    def review(self) -> None:
        self.calls.review()
        self._review_servants()
        for host in self.listeners.ledgers.keys() - self.parts.roster.sources.keys():
            del self.listeners.ledgers[host]
        self.parts.wake()

    def step(self, ready: bool) -> None:
        self.parts.due_at = float("inf")
        self.directory.review(ready)
        self.registry.end_roll_call()
        if self._leaving:
            self._leaving = [one for one in self._leaving if not self._leave(one)]
        self.calls.step()
        self.listeners.step()
        self.groups.step()
        if self.groups.has_new_roles:
            self.groups.has_new_roles = False
            self._review_servants()
        self._origin.step()
        self._receipts.step()
        self._survey.step()
        self.circuits.step()
        self.routes.wishes.step()
        self.directory.send_news(ready)
        self.registry.send_roll_call()

    def _review_servants(self) -> None:
        for channel in self._servants:
            self._review_servant(channel, self.parts.is_fit(channel.connection))

    def _review_servant(self, channel: Channel, is_fit: bool) -> None:
        group, servants = channel.spec.get("while_active"), self.calls.servants
        takes_calls = group is None or channel.connection.is_active_in(group)
        if takes_calls != (channel in servants.channels):
            (servants.add if takes_calls else servants.remove)(channel)
        offer = self._servants[channel]
        if offer and not (is_fit and takes_calls):
            self.directory.withdraw(offer)
            self._servants[channel] = None
        elif is_fit and takes_calls and not offer:
            self._servants[channel] = self._offer_servant(channel)

    def _offer_servant(self, channel: Channel) -> Offer:
        spec, name = channel.spec, channel.connection.name
        replies = spec["reply"] == "always"
        return self.directory.offer(SERVANT, name, patterns=spec["pattern"].split(), active=replies)

    def _leave(self, leaving: _Leaving) -> bool:
        connection, done = leaving.connection, leaving.done
        if leaving.received is None:
            leaving.received = connection.received
        if connection.inbox and connection.taken < leaving.received:
            self.parts.wake(self.parts.now + _POLL_S)
            return False
        if leaving.offer:
            self.directory.withdraw(leaving.offer)
        if done:
            self.registry.roll_call(lambda _: done())
        return True


def _size(spec: dict[str, Any]) -> int:
    return len(spec["pattern"].split()) + ("durable" in spec)
