"""The daemon's side of the local protocol: connections, their leases and their requests."""

from collections.abc import Callable
from functools import partial
from typing import Any

from odsbus._client.specs import Spec, checked_spec, makes_offer
from odsbus._codec import frames, kinds
from odsbus._codec.frames import field, list_field
from odsbus._errors import DecodeError
from odsbus._subjects import MAX_KEY_BYTES, check_name
from odsbus.daemons.host.access import Credentials
from odsbus.daemons.host.advisories import Advisories
from odsbus.daemons.host.channels import Channel
from odsbus.daemons.host.connection import Connection
from odsbus.daemons.host.exchange import Exchange
from odsbus.daemons.host.intake import Intake
from odsbus.daemons.host.memory import Disk, SavedRegistrations
from odsbus.daemons.host.owners import Owners
from odsbus.daemons.host.registration import Registration
from odsbus.daemons.host.roster import Roster
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.sources import Standing
from odsbus.daemons.host.stream import Stream


class Clients:
    def __init__(
        self,
        intake: Intake,
        registration: Registration,
        exchange: Exchange,
        owners: Owners,
        roster: Roster,
        saved: SavedRegistrations,
        stream: Stream,
        disk: Disk,
        advisories: Advisories,
        settings: Settings,
        status: Callable[[], dict[str, Any]],
    ) -> None:
        self.connections: dict[int, Connection] = {}
        self.unwritten: dict[Connection, None] = {}
        self.open_for_data = False
        self._intake = intake
        self._registration = registration
        self._exchange = exchange
        self._owners = owners
        self._roster = roster
        self._saved = saved
        self._stream = stream
        self._disk = disk
        self._advisories = advisories
        self._settings = settings
        self._status = status
        self._doubted_until = 0.0

    def handle_opened(self, number: int, now: float, who: Credentials | None = None) -> None:
        connection = self.connections[number] = Connection(number, self.unwritten, now)
        connection.credentials = who
        if len(self.connections) > self._settings.max_clients:
            limit = self._settings.max_clients
            self.expel(connection, f"the daemon has its {limit} clients (max_clients)")

    def handle_bytes(self, number: int, data: bytes, now: float) -> None:
        connection = self.connections.get(number)
        if connection is None:
            return
        try:
            for kind, body in connection.framer.feed(data):
                if kind == frames.DATA:
                    self._intake.receive(connection, body, now)
                elif kind == frames.CONTROL:
                    self._handle_control(connection, frames.read_control(body), now)
        except DecodeError as error:
            self.expel(connection, str(error))
            return
        was_silent = now - connection.heard_at >= self._settings.lease_s
        connection.heard_at = now
        if was_silent:
            self._update_status(connection, now)

    def handle_closed(self, number: int, discard: bool = False) -> None:
        if connection := self.connections.pop(number, None):
            connection.closed = True
            self.unwritten[connection] = None
            for channel in list(connection.channels):
                self._close_channel(connection, channel)
            if self._exchange.calls.callers.get(connection.session) is connection:
                del self._exchange.calls.callers[connection.session]
            self._saved.handle_closed(connection)
            self._intake.handle_closed(connection, discard)

    def handle_stall(self, now: float) -> None:
        """This daemon was stopped. What waits in its sockets is old, and may be from the dead."""
        self._doubted_until = now + self._settings.lease_s / 15
        for connection in [*self.connections.values(), *self._intake.waiting]:
            self._owners.set_status(connection, kinds.OWNER_SILENT)

    def expel(self, connection: Connection, reason: str) -> None:
        who = connection.name or "a client"
        self._advisories.tell("client.refused", f"{who} was disconnected: {reason}", client=who)
        self.dismiss(connection, reason)

    def dismiss(self, connection: Connection, reason: str) -> None:
        connection.tell("goodbye", reason=reason)
        self.handle_closed(connection.number)

    def refuse(self, channel: Channel, reason: str) -> None:
        channel.connection.tell("reply", id=channel.number, error=reason)
        self._close_channel(channel.connection, channel.number)
        self._saved.remove(channel.connection, channel.spec)

    def welcome_all(self, now: float) -> None:
        self.open_for_data = True
        for connection in self.connections.values():
            if connection.name:
                self._welcome(connection, now)

    def review(self, acknowledged: int, now: float) -> float:
        """Ping, and apply the leases. Returns when the next of them runs out."""
        lease_s, next_at = self._settings.lease_s, float("inf")
        for connection in list(self.connections.values()):
            lapse_at = connection.heard_at + lease_s
            if lapse_at <= now and not connection.name:
                self.expel(connection, "it did not say hello")
            elif connection.welcomed:
                self._update_status(connection, now)
                if lapse_at > now:
                    next_at = min(next_at, lapse_at)
                self._intake.update_safe(connection, acknowledged)
                if now - connection.pinged_at >= self._settings.heartbeat_s * 0.9:
                    connection.ping(now)
        return next_at

    def _update_status(self, connection: Connection, now: float) -> None:
        waited_s = now - connection.inbox[0][1] if connection.inbox else 0.0
        connection.held_back = waited_s > self._settings.lease_s / (
            6 if connection.held_back else 2
        )
        status = kinds.HELD_BACK if connection.held_back else kinds.LIVE
        status = status if connection.well else kinds.WATCHDOG
        status = kinds.OWNER_SILENT if now < self._doubted_until else status
        if now - connection.heard_at >= self._settings.lease_s:
            status = kinds.OWNER_SILENT
            self._intake.restoring.pop(connection, None)
        self._owners.set_status(connection, status)

    def _welcome(self, connection: Connection, now: float) -> None:
        settings = self._settings
        connection.welcome(now, lease=float(settings.lease_s), remember=float(settings.remember_s))

    def _handle_control(self, connection: Connection, fields: dict[str, Any], now: float) -> None:
        op = fields["op"]
        if (op == "hello") == bool(connection.name):
            raise DecodeError("hello must come first, and once")
        if op == "credit":
            if channel := connection.channels.get(field(fields, "channel", int)):
                channel.handle_credit(field(fields, "records", int), field(fields, "size", int))
                self._registration.handle_credit(channel)
                self._exchange.handle_credit(channel)
        elif op == "ping":
            was_well, connection.well = connection.well, field(fields, "well", bool)
            connection.heard_at = now
            self._update_status(connection, now)
            if was_well != connection.well:
                self._exchange.review()
        elif op == "hello":
            self._handle_hello(connection, fields, now)
        elif op == "open":
            self._handle_open(connection, fields)
        elif op == "seed":
            self._handle_seed(connection, fields, now)
        elif op == "close":
            done = None
            if "id" in fields:
                done = partial(connection.tell, "reply", id=field(fields, "id", int))
            self._close_channel(connection, field(fields, "channel", int), done)
            if fields.get("spec"):
                self._saved.remove(connection, _read_spec(fields))
        elif "id" in fields:
            number = field(fields, "id", int)
            if not self._exchange.handle_request(connection, number, fields):
                self._handle_query(connection, number, fields)

    def _handle_hello(self, connection: Connection, fields: dict[str, Any], now: float) -> None:
        if (version := field(fields, "version", int)) != frames.VERSION:
            raise DecodeError(f"it speaks version {version}, and this daemon {frames.VERSION}")
        try:
            connection.publisher = check_name(field(fields, "name", str))
        except ValueError as error:
            raise DecodeError(str(error)) from None
        session = field(fields, "session", int)
        if session <= 0:
            raise DecodeError("its session is not positive")
        # What an earlier connection left unsent would now arrive after newer values.
        for other in [*self.connections.values(), *self._intake.waiting]:
            if other.session == session:
                self.handle_closed(other.number, discard=True)
                self._intake.handle_closed(other, discard=True)
        connection.name, connection.session = fields["name"], session
        connection.pid = field(fields, "pid", int)
        connection.named = field(fields, "named", bool)
        connection.returning = field(fields, "returning", bool)
        if field(fields, "restoring", bool):
            self._intake.restoring[connection] = None
        self._exchange.calls.callers[session] = connection
        self._saved.handle_hello(connection)
        if self.open_for_data:
            self._welcome(connection, now)

    def _handle_open(self, connection: Connection, fields: dict[str, Any]) -> None:
        number, replaces = field(fields, "channel", int), field(fields, "replaces", int)
        if number in connection.channels or not 0 < number < 1 << 32:
            raise DecodeError("a channel's number is in use, or out of range")
        old = connection.channels.get(replaces)
        try:
            spec = _read_spec(fields)
            if not old and len(connection.channels) >= (limit := self._settings.max_registrations):
                raise DecodeError(f"a client may have {limit} registrations (max_registrations)")
            if not old and makes_offer(spec) and (refusal := self._exchange.refusal_of(spec)):
                raise DecodeError(refusal)
        except DecodeError as error:
            connection.tell("reply", id=number, error=str(error))
            return
        self._stream.send()  # What was published before is not for it.
        channel = self._registration.open(connection, number, spec, field(fields, "seeded", bool))
        self._saved.hold(connection, spec)
        if old:
            if field(fields, "late", bool) and not old.mute:
                self._registration.report_slow(channel, "it fell too far behind, so it gets a gap")
            self._close_channel(connection, replaces)
        reply = partial(connection.tell, "reply", id=number)
        done = partial(self._disk.then, reply) if connection.named else reply
        self._exchange.open(channel, fields["seeded"], done)

    def _handle_seed(self, connection: Connection, fields: dict[str, Any], now: float) -> None:
        channel = connection.channels.get(field(fields, "channel", int))
        watch = self._registration.watches.get(channel) if channel else None
        if watch is None or watch.started:
            return
        if len(watch.seeds) > self._settings.max_objects:
            raise DecodeError("a watch remembers more objects than max_objects")
        claims, size = field(fields, "claims", bytes), kinds.CLAIM_BYTES
        domain, known = watch.channel.spec["domain"], []
        for index, tag in enumerate(list_field(fields, "tags", str)):
            claim = kinds.unpack_claim(claims[index * size : (index + 1) * size])
            key = f"{domain}.{tag}".encode()
            if len(key) > MAX_KEY_BYTES:
                raise DecodeError("a tag is too long")
            known.append((key, claim, self._roster.source_for(claim.host, now)))
        self._registration.seed(watch, known, field(fields, "last", bool))

    def _close_channel(
        self, connection: Connection, number: int, done: Callable[[], None] | None = None
    ) -> None:
        if channel := connection.channels.get(number):
            self._saved.release(connection, channel.spec)
            self._registration.close(channel)
        if channel and makes_offer(channel.spec):
            self._exchange.close(channel, done)
        elif done:
            done()

    def _handle_query(self, connection: Connection, number: int, fields: dict[str, Any]) -> None:
        op = fields["op"]
        value: object
        if op == "status":
            value = self._status()
        elif op == "saved":
            value = self._saved.listing()
        elif op == "resume":
            value = self._saved.resume(connection)
        elif op == "forget":
            value = self._saved.forget(field(fields, "name", str))
        elif op == "forget_host":
            name = field(fields, "name", str)
            sources = self._roster.sources.values()
            down = [one for one in sources if one.name == name and one.standing is not Standing.UP]
            for source in down:
                self._roster.forget(source)
            value = bool(down)
        else:
            connection.tell("reply", id=number, error=f"the daemon does not know {op[:60]!r}")
            return
        try:
            reply = frames.control("reply", id=number, value=value)
        except ValueError:
            reply = frames.control("reply", id=number, error="the answer is over 16 MB")
        if op.startswith("forget"):
            self._disk.then(lambda: connection.send(reply))
        else:
            connection.send(reply)


def _read_spec(fields: dict[str, Any]) -> Spec:
    try:
        return checked_spec(fields.get("spec"))
    except (TypeError, ValueError) as error:
        raise DecodeError(str(error)) from None
