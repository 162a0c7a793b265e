"""The daemon's side of the local protocol: connections, their leases and their requests."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cython

from odsbus._errors import DecodeError
from odsbus._protocol import frames, kinds
from odsbus._protocol.messages import to_daemon
from odsbus._protocol.messages.name_checks import checked_name
from odsbus._protocol.messages.to_client import Goodbye, RulesChanged
from odsbus._protocol.session_number import is_default_name, session_of
from odsbus._protocol.subjects import MAX_NAME_BYTES, covers, key_pattern
from odsbus.daemons.host.clients import access_rules
from odsbus.daemons.host.clients.access_check import AccessCheck, AccessPolicy
from odsbus.daemons.host.clients.access_rules import AccessRule, Credentials, Permission
from odsbus.daemons.host.clients.audit import ClientActs
from odsbus.daemons.host.clients.channel import ClientChannel
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.clients.refusals import Refusals
from odsbus.daemons.host.clients.user_limits import User
from odsbus.daemons.host.forwarding.from_clients import ClientForwarder
from odsbus.daemons.host.local_protocol.channel_requests import ChannelRequests
from odsbus.daemons.host.local_protocol.saved_registrations import SavedRegistrations
from odsbus.daemons.host.objects.owners import Owners
from odsbus.daemons.host.saved_state import WriteQueue
from odsbus.daemons.host.subsystem_base import SharedServices
from odsbus.daemons.host.subsystem_callbacks import Callbacks

_HEADER_BYTES = cython.declare(cython.Py_ssize_t, frames.HEADER.size)
_DATA = cython.declare(cython.int, frames.DATA)
_MAX_PATH = 1024


class LocalServer:
    """Splits clients' bytes into frames, dispatches them, and applies leases, rules and limits to
    each connection."""

    def __init__(
        self,
        shared: SharedServices,
        from_clients: ClientForwarder,
        channels: ChannelRequests,
        callers: dict[int, Connection],
        owners: Owners,
        saved: SavedRegistrations,
        disk: WriteQueue,
    ) -> None:
        self.connections: dict[int, Connection] = {}
        self.unwritten: dict[Connection, None] = {}
        self.open_for_data = False
        self._refusals = Refusals(shared.advisories, shared.clock)
        self.access_policy = AccessPolicy(self._refusals)
        # By op, for the requests that other subsystems answer, at once or later.
        self.request_handlers: dict[str, Callable[[Connection, int, dict[str, Any]], None]] = {}
        self.queries: dict[str, Callable[[], object]] = {"saved": saved.listing}
        self.credited = Callbacks[ClientChannel]()  # Its client has read some of it.
        self.circuit_frame = Callbacks[Connection, bytes]()
        self.health_changed = Callbacks[[]]()  # A client's watchdog has expired, or is fed again.
        self._users: dict[int, User] = {}
        self._from_clients = from_clients
        self._channels = channels
        self._callers = callers
        self._owners = owners
        self._saved = saved
        self._disk = disk
        self._advisories, self._roster = shared.advisories, shared.roster
        self._settings, self._lease_s = shared.settings, shared.settings.lease_s
        self._doubted_until = 0.0
        self._acts = ClientActs(shared.advisories, shared.roster.own.name)
        from_clients.purged.connect(lambda client, keys: self._acts.report(client, "purge", keys))
        saved.pushed_out.connect(lambda client, name: self._acts.report(client, "push_out", name))
        saved.refused.connect(self._refusals.report_limit)

    def handle_opened(self, number: int, now: float, who: Credentials | None = None) -> Connection:
        connection = Connection(number, self.unwritten, now, self._lease_s)
        self.connections[number], connection.credentials = connection, who
        uid = who.uid if who else -1
        user = connection.user = self._users.setdefault(uid, User(uid))
        user.connections[connection] = None
        if len(self.connections) > (limit := self._settings.max_clients):
            self.expel(connection, f"the daemon has its {limit} clients (max_clients)")
        elif len(user.connections) > (limit := self._settings.max_user_clients):
            self.expel(connection, f"uid {uid} has its {limit} clients (max_user_clients)")
        return connection

    def handle_bytes(self, number: Any, data: bytes, now: float) -> None:
        connection: Connection | None = self.connections.get(number)
        if connection is None:
            return
        kind: cython.int
        connection.unframed_bytes += len(data)
        try:
            for kind, body in connection.framer.feed(data):
                connection.unframed_bytes -= _HEADER_BYTES + len(body)
                if connection.closed:
                    return
                if kind == _DATA:
                    self._from_clients.receive(connection, body, now)
                elif kind == frames.CONTROL:
                    self._handle_control(connection, frames.read_control(body), now)
                elif kind == frames.EVENTS:
                    self.circuit_frame.emit(connection, body)
        except DecodeError as error:
            self.expel(connection, str(error))
            return
        was_silent = now - connection.heard_at >= self._lease_s
        connection.heard_at = now
        if was_silent:
            self._update_status(connection, now)

    def handle_closed(self, number: int, discard: bool = False) -> None:
        if connection := self.connections.pop(number, None):
            connection.closed = True
            self.unwritten[connection] = None
            for channel in list(connection.channels):
                self._channels.close(connection, channel)
            if self._callers.get(connection.session) is connection:
                del self._callers[connection.session]
            self._saved.handle_closed(connection)
            self._from_clients.handle_closed(connection, discard)

    def handle_stall(self, now: float) -> None:
        """This daemon did not run for a while. Input in its sockets is old, and may be from clients
        that have died since, so their objects turn stale."""
        self._doubted_until = now + self._lease_s / 15
        for connection in [*self.connections.values(), *self._from_clients.waiting]:
            self._owners.set_status(connection, kinds.OWNER_SILENT)

    def expel(self, connection: Connection, reason: str) -> None:
        who = connection.identity()
        text = f"{who['client']} was disconnected: {reason}"
        self._advisories.tell("client.refused", text, **who)
        self.dismiss(connection, reason)

    def dismiss(self, connection: Connection, reason: str) -> None:
        connection.send_message(Goodbye(reason))
        connection.final_end = None  # The client is alive, and will itself report what it has lost.
        self.handle_closed(connection.number)

    def handle_stopping(self) -> None:
        for user in self._users.values():
            self._refusals.report_left_out(user)
        for connection in list(self.connections.values()):
            self.dismiss(connection, "the daemon is stopping")

    def use_rules(self, rules: Sequence[AccessRule]) -> None:
        """New rules apply at once, also to open channels, owned objects and waiting records."""
        self.access_policy.rules = rules
        for connection in [*self.connections.values(), *self._from_clients.waiting]:
            if connection.name:
                connection.access_check = self.access_policy.check_for(connection)
                connection.permitted.clear()
                if connection.access_check:
                    self._enforce(connection, connection.access_check)

    def _enforce(self, connection: Connection, access_check: AccessCheck) -> None:
        if not connection.closed and (refusal := access_check.refusal_to_stay()):
            self._deny(connection, refusal)
        connection.send_message(RulesChanged(access_check.publishable.patterns))
        # A member that is denied its group loses the group's objects too.
        governed: dict[bytes, str] = {}
        for channel in list(connection.channels.values()):
            spec = channel.spec
            if refusal := access_check.refusal(access_rules.permissions_to_open(spec)):
                self._channels.deny(channel, refusal)
                if "group" in spec:
                    governed[key_pattern(spec["domain"], spec["pattern"])] = refusal

        def refusal_of(key: bytes) -> str | None:
            found = (why for pattern, why in governed.items() if covers(pattern, key))
            return next(found, None) or access_check.refusal([Permission.on_object("publish", key)])

        self._owners.revoke_denied(connection, refusal_of)

    def _deny(self, connection: Connection, refusal: str) -> None:
        connection.send_message(Goodbye(refusal, denied=True))
        self.handle_closed(connection.number)

    def welcome_all(self, now: float) -> None:
        self.open_for_data = True
        for connection in self.connections.values():
            if connection.name:
                self._welcome(connection, now)

    def review(self, acknowledged: int, now: float) -> float:
        """Ping, and apply the leases. Returns when the next of them runs out."""
        lease_s, next_at = self._lease_s, float("inf")
        for connection in list(self.connections.values()):
            lapse_at = connection.heard_at + lease_s
            if lapse_at <= now and not connection.name:
                self.expel(connection, "it did not say hello")
            elif connection.welcomed:
                self._update_status(connection, now)
                if lapse_at > now:
                    next_at = min(next_at, lapse_at)
                self._from_clients.update_safe(connection, acknowledged)
                is_due = now - connection.pinged_at >= self._settings.heartbeat_s * 0.9
                if is_due and not connection.watches:  # Else it is pinged with each report.
                    connection.ping(now)
            while connection.denied:
                self._channels.deny(*connection.denied.popitem())
        for user in list(self._users.values()):
            self._review_user(user)
        return next_at

    def send_reports(self) -> None:
        """Tell each client that has a watch how old the objects can be."""
        for connection in self.connections.values():
            if connection.watches:
                self._channels.send_report(connection)

    def _review_user(self, user: User) -> None:
        if not self._refusals.has_lately_reported(user):
            self._refusals.report_left_out(user)
            if not (user.connections or user.objects):
                del self._users[user.uid]
        held = {one: self._held_bytes(one) for one in user.connections}
        excess = sum(held.values()) - (limit := self._settings.user_backlog_bytes)
        while excess > 0:
            largest = max(held, key=held.__getitem__)
            excess -= held.pop(largest)
            if not largest.closed:
                why = f"the clients of uid {user.uid} may leave {limit} bytes waiting"
                self.expel(largest, f"{why} (user_backlog_bytes), and it left the most")

    def _held_bytes(self, connection: Connection) -> int:
        waiting = connection.received - connection.taken if connection.inbox else 0
        if connection.closed:
            return waiting
        unread = max(connection.backlog_bytes, connection.unsent_bytes)
        return waiting + connection.unframed_bytes + unread

    def _update_status(self, connection: Connection, now: float) -> None:
        waited_s = now - connection.inbox[0][1] if connection.inbox else 0.0
        connection.held_back = waited_s > self._lease_s / (6 if connection.held_back else 2)
        status = kinds.HELD_BACK if connection.held_back else kinds.LIVE
        status = status if connection.well else kinds.WATCHDOG
        status = kinds.OWNER_SILENT if now < self._doubted_until else status
        if now - connection.heard_at >= self._lease_s:
            status = kinds.OWNER_SILENT
            self._from_clients.restoring.pop(connection, None)
        self._owners.set_status(connection, status)

    def _welcome(self, connection: Connection, now: float) -> None:
        lease_s, remember_s = float(self._lease_s), float(self._settings.remember_s)
        patterns = connection.access_check and connection.access_check.publishable.patterns
        terms = {"lease": lease_s, "remember": remember_s, "publish": patterns}
        connection.welcome(now, **terms, name=connection.name)

    def _handle_control(self, connection: Connection, fields: dict[str, Any], now: float) -> None:
        op = fields["op"]
        if (op == "hello") == bool(connection.name):
            raise DecodeError("hello must come first, and once")
        if op == "credit":
            credit = to_daemon.ChannelCredit.read(fields)
            if channel := connection.channels.get(credit.channel):
                channel.handle_credit(credit.records, credit.size)
                self.credited.emit(channel)
        elif op == "ping":
            self._handle_ping(connection, to_daemon.ClientPing.read(fields), now)
        elif op == "bye":
            connection.final_end = to_daemon.ClientBye.read(fields).end
        elif op == "hello":
            if (version := to_daemon.HelloVersion.read(fields).version) != frames.VERSION:
                raise DecodeError(f"it speaks version {version}, and this daemon {frames.VERSION}")
            self._handle_hello(connection, to_daemon.ClientHello.read(fields), now)
        elif op == "open":
            self._channels.handle_open(connection, to_daemon.OpenChannel.read(fields))
        elif op == "seed":
            self._channels.handle_seed(connection, to_daemon.SeedWatch.read(fields))
        elif op == "keep":
            self._channels.handle_keep(connection, to_daemon.KeepObject.read(fields))
        elif op == "close":
            self._channels.handle_close(connection, to_daemon.CloseChannel.read(fields))
        elif op == "refused" and connection.access_check:
            subject = to_daemon.PublishRefused.read(fields).subject[:300]
            connection.refusal([Permission("publish", subject)])  # Only to report it.
        elif (number := to_daemon.ControlHeader.read(fields).id) is not None:
            if connection.access_check and (refusal := self._refusal_of(connection, op, fields)):
                connection.reply_error(number, refusal)
            elif handler := self.request_handlers.get(op):
                handler(connection, number, fields)
            else:
                self._handle_query(connection, op, number, fields)

    def _handle_ping(self, connection: Connection, ping: to_daemon.ClientPing, now: float) -> None:
        was_well, connection.well = connection.well, ping.well
        connection.has_lost_daemon &= not connection.welcomed
        connection.heard_at = now
        connection.unread = None if ping.unread is None else dict(ping.unread)
        at = now if ping.at is None else ping.at
        end = connection.received if ping.end is None else ping.end
        connection.handle_ping(end, at if -math.inf < at < now else now)
        if ping.clock is not None:
            connection.clock_offset = at - ping.clock
        self._update_status(connection, now)
        if was_well != connection.well:
            self.health_changed.emit()

    def _refusal_of(self, connection: Connection, op: str, fields: dict[str, Any]) -> str | None:
        if op != "resume":
            return connection.refusal(access_rules.permissions_to_request(op, fields))
        specs = self._saved.resumable(connection)  # All or none: no display starts with a hole.
        required = (one for spec in specs for one in access_rules.permissions_to_open(spec))
        refusal = connection.refusal(required)
        return refusal and f"{refusal}, which is saved: register anew, without resume()"

    def _handle_hello(
        self, connection: Connection, hello: to_daemon.ClientHello, now: float
    ) -> None:
        name, session, secret = checked_name(hello.name), hello.session, hello.secret
        if session <= 0:
            raise DecodeError("its session is not positive")
        # A client chooses all of a default name, so only this prefix says who it is.
        if self.access_policy.rules and not hello.named and is_default_name(name, session):
            prefix = access_rules.user_prefix(connection.user.uid)
            name = checked_name(prefix + name.removeprefix(prefix))
        connection.name, connection.publisher, connection.session = name, name.encode(), session
        connection.pid, connection.named = hello.pid, hello.named
        connection.is_proven = secret is not None and session_of(secret) == session
        connection.access_check = self.access_policy.check_for(connection)
        if connection.access_check and (refusal := connection.access_check.refusal_to_stay()):
            self._deny(connection, refusal)
            return
        # What an earlier connection left unsent would now arrive after newer values.
        for other in [*self.connections.values(), *self._from_clients.waiting]:
            if other.session == session and other is not connection:
                other.final_end = None
                self.handle_closed(other.number, discard=True)
                self._from_clients.handle_closed(other, discard=True)
        if hello.named:
            self._acts.report_connected(connection)
        connection.returning = connection.has_lost_daemon = hello.returning
        connection.final_end = -1 if hello.says_bye else None
        if hello.restoring:
            self._from_clients.restoring[connection] = None
            connection.restoring = True
        self._callers[session] = connection
        self._saved.handle_hello(connection)
        if self.open_for_data:
            self._welcome(connection, now)

    def _handle_query(
        self, connection: Connection, op: str, number: int, fields: dict[str, Any]
    ) -> None:
        if query := self.queries.get(op):
            connection.reply(number, query())
        elif op == "resume":
            connection.reply(number, self._saved.resume(connection))
        elif op == "backup":
            folder = to_daemon.NameRequest.read(fields).name[:_MAX_PATH]
            self._acts.report(connection, op, folder)
            connection.reply(number)
        elif op in ("forget", "forget_host"):
            forget = self._saved.forget if op == "forget" else self._roster.forget_by_name
            name = to_daemon.NameRequest.read(fields).name
            was_known = forget(name)
            unknown = "it has none" if op == "forget" else "no such host is missing"
            self._acts.report(connection, op, name[:MAX_NAME_BYTES], None if was_known else unknown)
            self._disk.then(partial(connection.reply, number, was_known))
        else:
            connection.reply_error(number, f"the daemon does not know {op[:60]!r}")
