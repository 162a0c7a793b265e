"""Handles the control messages by which a client opens, seeds and closes its channels."""

from dataclasses import dataclass
from functools import partial

from odsbus._errors import DecodeError
from odsbus._protocol import kinds
from odsbus._protocol.channel_specs import Spec, checked_spec, makes_offer
from odsbus._protocol.edits import edited_session
from odsbus._protocol.messages.name_checks import checked_by
from odsbus._protocol.messages.to_daemon import CloseChannel, KeepObject, OpenChannel, SeedWatch
from odsbus._protocol.subjects import MAX_KEY_BYTES
from odsbus.daemons.host.clients.access_rules import permissions_to_open
from odsbus.daemons.host.clients.channel import ClientChannel
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.hosts.source_host import MAX_SOURCES
from odsbus.daemons.host.local_protocol.offered_channels import OfferedChannels
from odsbus.daemons.host.local_protocol.saved_registrations import SavedRegistrations
from odsbus.daemons.host.objects.freshness import FreshnessReports
from odsbus.daemons.host.objects.last_known_state import LastKnownState
from odsbus.daemons.host.objects.owners import Owners
from odsbus.daemons.host.objects.registration import Registration
from odsbus.daemons.host.saved_state import WriteQueue
from odsbus.daemons.host.subsystem_base import Subsystem
from odsbus.daemons.host.subsystem_callbacks import Action


@dataclass(eq=False)
class ChannelRequests(Subsystem):
    """Checks a registration against the access rules and limits, saves it, and opens it."""

    _disk: WriteQueue
    _owners: Owners
    _registration: Registration
    _last_known: LastKnownState
    _freshness: FreshnessReports
    _offered: OfferedChannels
    _saved: SavedRegistrations

    def handle_open(self, connection: Connection, request: OpenChannel) -> None:
        number, replaces = request.channel, request.replaces
        if number in connection.channels or not 0 < number < 1 << 32:
            raise DecodeError("a channel's number is in use, or out of range")
        old = connection.channels.get(replaces)
        try:
            spec = checked_by(checked_spec, request.spec)
            if refusal := connection.refusal(permissions_to_open(spec)):
                raise DecodeError(refusal)
            if spec["kind"] == "serve" and _takes_foreign_edits(spec, connection):
                raise DecodeError("ODS.<domain>.edit.<session> belongs to that session's client")
            old = old if old and old.spec == spec else None  # Or it could dodge the limits.
            if not old and (refusal := self._lack_of_room(connection, spec)):
                self._refusals.report_limit(connection, refusal)
                raise DecodeError(refusal)
        except DecodeError as error:
            connection.reply_error(number, str(error))
            return
        self._stream.send()  # The new channel must not get what was published before.
        channel = self._registration.open(connection, number, spec, request.seeded)
        watch = self._registration.watches.get(channel)
        if watch and request.paced:
            watch.start_pacing(self._clock.now)
        connection.user.count(spec, 1)
        self._saved.hold(connection, spec)
        if connection.has_lost_daemon and _has_gap_without_daemon(spec):
            self._registration.backlogs.gaps += 1
        if spec["kind"] == "watch" and connection.watches == 1:
            self.send_report(connection)
        if old:
            if request.late and not old.mute:
                why = "it fell too far behind, so it gets a gap"
                self._registration.backlogs.report_slow(channel, why)
                self._registration.backlogs.gaps += 1
            self.close(connection, replaces)
        reply = partial(connection.reply, number)
        done = partial(self._disk.then, reply) if connection.named else reply
        self._offered.open(channel, watch, request.seeded, done)

    def _lack_of_room(self, connection: Connection, spec: Spec) -> str | None:
        if refusal := connection.user.refusal_to_open(spec, self._settings):
            return refusal
        if len(connection.channels) >= (limit := self._settings.max_registrations):
            return f"a client may have {limit} registrations (max_registrations)"
        return self._offered.refusal_of(spec) if makes_offer(spec) else None

    def handle_seed(self, connection: Connection, request: SeedWatch) -> None:
        channel = connection.channels.get(request.channel)
        watch = self._registration.watches.get(channel) if channel else None
        if watch is None or watch.started:
            return
        if len(watch.seeds) > self._settings.max_objects:
            raise DecodeError("a watch remembers more objects than max_objects")
        claims, size = request.claims, kinds.CLAIM_BYTES
        spec, known = watch.channel.spec, []
        prefix = "" if "keeps" in spec else f"{spec['domain']}."
        for index, tag in enumerate(request.tags):
            claim = kinds.unpack_claim(claims[index * size : (index + 1) * size])
            key = f"{prefix}{tag}".encode()
            if len(key) > MAX_KEY_BYTES:
                raise DecodeError("a tag is too long")
            claim = claim._replace(epoch=self._owners.bounded_epoch(claim.epoch))
            if claim.host not in (sources := self._roster.sources) and len(sources) > MAX_SOURCES:
                claim = claim._replace(host=0)  # It stays stale unless its owner answers.
            known.append((key, claim, self._roster.source_for(claim.host, self._clock.now)))
        self._registration.seed(watch, known, request.last)

    def handle_keep(self, connection: Connection, request: KeepObject) -> None:
        channel = connection.channels.get(request.channel)
        watch = self._registration.watches.get(channel) if channel else None
        if watch and watch.keeps and watch.covers(request.tag.encode()):
            self._last_known.handle_handed_over(watch, request)

    def handle_close(self, connection: Connection, request: CloseChannel) -> None:
        done = None if request.id is None else partial(connection.reply, request.id)
        self.close(connection, request.channel, done)
        if request.spec:
            self._saved.remove(connection, checked_by(checked_spec, request.spec))

    def refuse(self, channel: ClientChannel, reason: str, code: str | None = None) -> None:
        """Close a channel with an error, and remove its saved registration."""
        self.deny(channel, reason, code)
        self._saved.remove(channel.connection, channel.spec)

    def deny(self, channel: ClientChannel, refusal: str, code: str | None = None) -> None:
        """Close a channel that the rules forbid. It stays saved, so that a mistaken rule loses
        nothing."""
        channel.connection.reply_error(channel.number, refusal, code)
        self.close(channel.connection, channel.number)

    def close(self, connection: Connection, number: int, done: Action | None = None) -> None:
        if channel := connection.channels.get(number):
            connection.user.count(channel.spec, -1)
            connection.denied.pop(channel, None)
            self._saved.release(connection, channel.spec)
            self._registration.close(channel)
            self._offered.close(channel, done)
        elif done:
            done()

    def send_report(self, connection: Connection) -> None:
        connection.report = self._freshness.report_for(connection)
        if connection.welcomed:
            connection.ping(self._clock.now)


def _has_gap_without_daemon(spec: Spec) -> bool:
    is_reader = spec["kind"] in ("subscribe", "watch") and not spec["pattern"].startswith("_")
    return is_reader and "durable" not in spec and "lookup" not in spec


def _takes_foreign_edits(spec: Spec, connection: Connection) -> bool:
    sessions = {edited_session(one.encode()) for one in spec["pattern"].split()}
    return sessions not in ({None}, {connection.session})
