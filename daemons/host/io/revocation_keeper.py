"""Takes revocation lists from operators, saves and reports all that arrive, and says how far the
bus has got with them."""

from functools import partial
from typing import Any

from odsbus._protocol.messages.revocations import RevokeRequest
from odsbus.daemons.host.clients.audit import ClientActs
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.io.event_loop import EventLoop
from odsbus.transports.security import revocations
from odsbus.transports.security.certificates import CertificateError
from odsbus.transports.security.identity import HostIdentity
from odsbus.transports.security.key_exchange import KeyExchange

_NO_IDENTITY = "this daemon has no identity_file, so it knows nothing of certificates"
_SERIALS_NAMED = 10


class RevocationKeeper:
    """Runs on the event loop's thread."""

    def __init__(self, event_loop: EventLoop, saved_lists: list[bytes]) -> None:
        self.saved_lists = saved_lists  # Also those of authorities that are not trusted now.
        self._host, self._stack = event_loop.host, event_loop.stack
        self._acts = ClientActs(self._host.advisories, self._host.roster.own.name)
        self._in_force: set[bytes] | None = None
        self._serials: set[int] = set()
        self._changed_at = 0.0
        self._host.server.request_handlers["revoke"] = self._handle_revoke
        self._host.server.request_handlers["revocation_progress"] = self._handle_progress

    def review(self) -> None:
        exchange = self._stack.key_exchange
        if exchange is None:
            return
        lists = exchange.revocations.lists
        in_force = {one.der for one in lists}
        if in_force == self._in_force:
            return
        serials = {serial for one in lists for serial in one.serials}
        if self._in_force is not None and (added := serials - self._serials):
            self._changed_at = self._host.clock.now
            text = f"the authority has revoked {_listed(added)}, so every host changes its key"
            self._host.advisories.tell("certificate.revoked", text, count=len(added))
        self._in_force, self._serials = in_force, serials
        self._save(exchange, in_force)

    def refusal_of(self, identity: HostIdentity) -> str | None:
        """Why a reload must not change to this identity."""
        self.review()
        exchange = self._stack.key_exchange
        if exchange and exchange.is_revoked:
            # The other hosts would ask for the repairs of all that it has sent meanwhile.
            return "this daemon has been shut out, and takes a new identity only by a restart"
        lists = [*self.saved_lists, *identity.revocation_lists]
        if revocations.Revocations(identity.authorities, lists).covers(identity.certificate):
            return f"the certificate {identity.certificate.serial:x} has been revoked"
        return None

    def _save(self, exchange: KeyExchange, in_force: set[bytes]) -> None:
        for der in in_force.difference(self.saved_lists):
            self.saved_lists.append(der)
            self._host.disk.write("revocation_list", der)
        for der in set(self.saved_lists) - in_force:
            if exchange.revocations.includes(der):
                self.saved_lists.remove(der)
                self._host.disk.write("forget_revocation_list", der)

    def _handle_revoke(self, connection: Connection, number: int, fields: dict[str, Any]) -> None:
        """The reply is why a list is refused, or None."""
        host, exchange = self._host, self._stack.key_exchange
        lists, added = RevokeRequest.read(fields).lists, set[int]()
        try:
            if exchange is None:
                raise CertificateError(_NO_IDENTITY)
            if len(lists) > revocations.MAX_LISTS:
                raise CertificateError(f"at most {revocations.MAX_LISTS} lists are taken at once")
            for der in lists:
                added |= exchange.add_list(der, host.clock.now)
        except CertificateError as error:
            connection.reply(number, str(error))
            self._acts.report(connection, "revoke", "a list's certificates", str(error))
        else:
            self.review()
            host.disk.then(partial(connection.reply, number, None))
        if added:
            self._stack.due_at = host.clock.now
            self._acts.report(connection, "revoke", _listed(added))

    def _handle_progress(self, connection: Connection, number: int, _: dict[str, Any]) -> None:
        if exchange := self._stack.key_exchange:
            connection.reply(number, self._progress(exchange) | {"in_use": self._in_use(exchange)})
        else:
            connection.reply_error(number, _NO_IDENTITY)

    def _in_use(self, exchange: KeyExchange) -> list[dict[str, str]]:
        """The certificates with which hosts are on the bus now."""
        up = [one.incarnation for one in self._host.roster.near if one.is_up]
        senders = exchange.senders_by_incarnation()
        used = [senders[one].credential.certificate for one in up if one in senders]
        used += [] if exchange.is_revoked else [exchange.identity.certificate]
        return [
            {"name": one.name, "serial": f"{one.serial:x}", "authority": one.authority.name}
            for one in used
        ]

    def _progress(self, exchange: KeyExchange) -> dict[str, list[str]]:
        """Host names, by how far each has got. A host's new key proves that it has the lists."""
        host, senders = self._host, exchange.senders_by_incarnation()
        refusals = map(exchange.refusal_of, exchange.announced)
        revoked = {one.name for one in refusals if one and one.is_revoked}
        states: dict[str, list[str]] = {
            state: [] for state in ("done", "waiting", "absent", "revoked", "with_shared_key")
        }
        is_recent = host.clock.now - self._changed_at < 1.1 * host.settings.lease_s
        for source in sorted(
            (one for one in host.roster.near if one.name), key=lambda one: one.name
        ):
            sender = senders.get(source.incarnation)
            key = (
                exchange.own_keys.newest if source is host.roster.own else sender and sender.newest
            )
            if (
                exchange.is_revoked
                if source is host.roster.own
                else not key and source.name in revoked
            ):
                state = "revoked"
            elif not source.is_up:
                state = "absent"
            elif key and not is_recent and exchange.revocations.agrees_with(key.revocations):
                state = "with_shared_key" if key.takes_shared_key else "done"
            else:
                has_only_shared_key = not key and self._stack.sealer.shared_keys
                state = "with_shared_key" if has_only_shared_key else "waiting"
            states[state].append(source.name)
        return states


def _listed(serials: set[int]) -> str:
    named = ", ".join(f"{serial:x}" for serial in sorted(serials)[:_SERIALS_NAMED])
    more = f" and {len(serials) - _SERIALS_NAMED} more" if len(serials) > _SERIALS_NAMED else ""
    return f"the certificate{'s' * (len(serials) > 1)} {named}{more}"
