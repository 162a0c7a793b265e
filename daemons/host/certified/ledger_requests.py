"""What clients and operators ask of the ledger, other than to store messages."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from odsbus._protocol.messages import to_daemon
from odsbus._protocol.messages.name_checks import checked_name, checked_pattern
from odsbus.daemons.host.certified.publisher import CertifiedPublisher, send_result
from odsbus.daemons.host.clients.access_rules import user_prefix
from odsbus.daemons.host.clients.audit import ClientActs
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.directory.listener_registry import ListenerRegistry
from odsbus.daemons.host.directory.offers import LISTENER, Directory
from odsbus.daemons.host.ledger_queue import LedgerQueue
from odsbus.daemons.host.subsystem_base import Subsystem
from odsbus.transports.certified import storing, upkeep
from odsbus.transports.certified.ledger import Failure, Ledger

LEDGER_OPS = frozenset(("certify", "drain", "counted", "ledger", "verify", "discard", "retire"))
_MAX_OPEN = 10_000
_MAX_NAMED = 100  # Listeners in one audit line.
_MAX_DRAINS_EACH = 64  # Beyond this, a client's oldest is refused. It has most likely timed out.


@dataclass(slots=True, eq=False)
class _Drain:
    """A `drain()` that waits until the ledger has none of its client's messages left."""

    connection: Connection
    number: int
    waiting: upkeep.Waiting
    is_checking: bool = False
    check_again: bool = False


@dataclass(eq=False)
class LedgerRequests(Subsystem):
    """Turns each control request into a ledger task, and replies with the result."""

    _ledger_queue: LedgerQueue
    _directory: Directory
    _registry: ListenerRegistry
    _publisher: CertifiedPublisher
    _open: int = 0
    _drains: dict[_Drain, None] = field(default_factory=dict)

    def handle(self, connection: Connection, number: int, fields: dict[str, Any]) -> None:
        op, submit = fields["op"], self._publisher.submit_when_complete
        if self._open >= _MAX_OPEN:
            failure = Failure("too many requests wait for the ledger")
            self._refusals.report_limit(connection, failure.text)
            send_result(connection, number, failure)
            return
        done = partial(self._finish, connection, number)
        if op == "certify":
            request = to_daemon.CertifyRequest.read(fields)
            pattern = checked_pattern(request.pattern).decode()
            names = [checked_name(name) for name in request.listeners]
            if connection.access_check:
                # For a listener that has registered, certify() does nothing, and needs no right.
                known = self._registry.records
                names = [one for one in names if not (one in known and known[one].patterns)]
                if refusal := connection.access_check.refusal_to_certify(pattern, names):
                    connection.reply_error(number, refusal)
                    return
            if names:
                more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
                what = f"{pattern} for {', '.join(names[:_MAX_NAMED])}{more}"
                done = partial(self._report_and_finish, connection, number, op, what)
            submit(partial(storing.certify, pattern=pattern, names=names), done)
        elif op == "drain":
            check = partial(_drained, names=_names_of(connection), waiting=None)
            submit(check, partial(self._start_drain, connection, number))
        elif op == "counted":
            name, count = connection.name, -to_daemon.CountedRequest.read(fields).count
            self._ledger_queue.submit(lambda ledger: ledger.count_unacknowledged(name, count), done)
        elif op == "retire":
            retirement = to_daemon.RetireRequest.read(fields)
            name = checked_name(retirement.name)
            done = partial(self._report_and_finish, connection, number, op, name)
            submit(upkeep.describe, partial(self._retire, name, retirement.elsewhere, done))
        elif op == "discard":
            text = f"a damaged certified message on {self._roster.own.name} was given up"
            sequence = to_daemon.DiscardRequest.read(fields).sequence
            done = partial(self._report_and_finish, connection, number, op, str(sequence))
            self._ledger_queue.submit(partial(upkeep.discard, sequence=sequence, text=text), done)
        elif op == "verify":
            self._ledger_queue.submit(upkeep.verify, partial(self._handle_verified, done))
        else:
            submit(upkeep.describe, done)
        self._open += 1

    def _finish(self, connection: Connection, number: int, result: object) -> None:
        self._open -= 1
        send_result(connection, number, result)

    def _report_and_finish(
        self, connection: Connection, number: int, action: str, subject: str, result: object
    ) -> None:
        acts = ClientActs(self._advisories, self._roster.own.name)
        acts.report(connection, action, subject, result.text if type(result) is Failure else None)
        self._finish(connection, number, result)

    def _handle_verified(self, done: Any, result: dict[str, Any] | Failure) -> None:
        advisories = self._advisories
        if not isinstance(result, Failure) and result["problems"]:
            text = f"the ledger is damaged: {result['problems'][0]}"
            advisories.begin("ledger.damaged", "ledger.damaged", text)
        elif not isinstance(result, Failure):
            advisories.end("ledger.damaged", "ledger.recovered", "the ledger is whole again")
        done(result)

    def _retire(
        self, name: str, elsewhere: bool, done: Any, ledger: dict[str, Any] | Failure
    ) -> None:
        holders = self._directory.named(LISTENER, name)
        if isinstance(ledger, Failure):
            done(ledger)
        elif not elsewhere and all(listener["name"] != name for listener in ledger["listeners"]):
            done(Failure(f"no listener is named {name!r}: see `odsbus ledger`"))
        elif holders:
            done(Failure(f"{name} is connected on {holders[0].source.name}: stop it first"))
        else:
            self._registry.register(name, [], False, lambda why: done(why and Failure(why)))

    def _start_drain(self, connection: Connection, number: int, result: object) -> None:
        self._open -= 1
        if not isinstance(result, upkeep.Waiting):
            send_result(connection, number, result)
            return
        own = [drain for drain in self._drains if drain.connection is connection]
        if len(own) >= _MAX_DRAINS_EACH:
            self._handle_drained(own[0], Failure("too many calls of drain() wait at once"))
        self._drains[_Drain(connection, number, result)] = None

    def check_drains(self) -> None:
        for drain in list(self._drains):
            if drain.connection.closed:
                del self._drains[drain]
            else:
                self._check(drain)

    def _check(self, drain: _Drain) -> None:
        drain.check_again = drain.is_checking
        if not drain.is_checking:
            drain.is_checking = True
            task = partial(_drained, names=_names_of(drain.connection), waiting=drain.waiting)
            self._ledger_queue.submit(task, partial(self._handle_drained, drain))

    def _handle_drained(self, drain: _Drain, result: object) -> None:
        drain.is_checking = False
        if drain not in self._drains:
            return
        if isinstance(result, upkeep.Waiting):
            drain.waiting = result
            if drain.check_again:
                self._check(drain)
        else:
            del self._drains[drain]
            send_result(drain.connection, drain.number, result)


def _names_of(connection: Connection) -> list[str]:
    """Its name, and the one that it had if it has published before this host had rules."""
    without_prefix = connection.name.removeprefix(user_prefix(connection.user.uid))
    return list(dict.fromkeys([connection.name, without_prefix]))


def _drained(
    ledger: Ledger, names: list[str], waiting: upkeep.Waiting | None
) -> int | upkeep.Waiting:
    results = [upkeep.drained(ledger, name, waiting) for name in names]
    left = [one for one in results if isinstance(one, upkeep.Waiting)]
    return min(left) if left else results[0]
