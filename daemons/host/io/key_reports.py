"""The advisories and the status about keys and certificates."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from odsbus._cli.text import listed
from odsbus.daemons.host.io.event_loop import EventLoop
from odsbus.daemons.host.io.key_history import KeyHistory
from odsbus.transports.pgm.control_packets import address_text
from odsbus.transports.security import keys
from odsbus.transports.security.identity import HostIdentity
from odsbus.transports.security.key_exchange import KeyExchange
from odsbus.transports.security.sealing import UnauthenticatedHost

_EXPIRY_NOTICE = timedelta(days=45)


class _Condition(NamedTuple):
    topic: str
    text: str
    host: str
    key: str | None = None  # The fingerprint of its shared key.


class KeyReports:
    """Keeps a condition for each host that cannot be read, and for each fault of this host's own
    certificate. It runs on the event loop's thread."""

    def __init__(self, event_loop: EventLoop, history: KeyHistory) -> None:
        self._history = history
        self._host, self._stack = event_loop.host, event_loop.stack
        self._heard: dict[UnauthenticatedHost, tuple[float, float]] = {}  # From when to when.
        self._reported: set[str] = set()

    def review(self) -> None:
        host, exchange = self._host, self._stack.key_exchange
        conditions = dict(self._of_other_hosts())
        host.network["keys"] = self._stack.sealer.fingerprints
        if exchange:
            conditions |= self._of_own_certificate(exchange)
            host.network["certificate"] = _describe(exchange)
        for name in self._reported - conditions.keys():
            host.advisories.clear(name)
        for name, (topic, text, about, key) in conditions.items():
            host.advisories.begin(name, topic, text, host=about, key=key)
        self._reported = set(conditions)

    def _of_other_hosts(self) -> Iterator[tuple[str, _Condition]]:
        now, lease_s = self._host.clock.now, self._host.settings.lease_s
        is_heard = self._stack.sealer.unauthenticated_hosts  # Since the last review.
        exchange = self._stack.key_exchange
        for other in list(is_heard):
            since, until = self._heard.get(other, (now, now))
            since, until = self._heard[other] = since, now if is_heard[other] else until
            is_heard[other] = False
            if now - until > lease_s:
                del self._heard[other], is_heard[other]
            elif exchange is None:
                yield f"key of {other.name} {other.address!r}", self._wrong_key(other)
            elif condition := self._not_admitted(other, exchange, until - since > lease_s * 0.9):
                yield f"certificate of {other.name}", condition

    def _wrong_key(self, other: UnauthenticatedHost) -> _Condition:
        who = f"{other.name} at {address_text(other.address)}"
        if other.incarnation in self._stack.certified_incarnations:
            text = f"{who} takes only hosts with a certificate, and this host has none"
            return _Condition("certificate.needed", text, other.name)
        theirs = f"the key {other.fingerprint}" if other.fingerprint else "no key"
        ours = " and ".join(self._stack.sealer.fingerprints) or "none"
        is_dropped = other.fingerprint in self._history.dropped
        advice = ". This host has dropped that key" if is_dropped else keys.WRONG_KEY_ADVICE
        text = f"wrong key: {who} has {theirs}, and this host has {ours}{advice}"
        return _Condition("key.wrong", text, other.name, other.fingerprint)

    def _not_admitted(
        self, other: UnauthenticatedHost, exchange: KeyExchange, is_lasting: bool
    ) -> _Condition | None:
        """Every host's first packets come before its key, so only a lasting failure is reported."""
        ids = [
            one
            for one, heard in exchange.announced.items()
            if heard.incarnation == other.incarnation
        ]
        refusal = exchange.refusal_of(ids[-1]) if ids else None
        is_admitted = other.incarnation in exchange.senders_by_incarnation()
        if exchange.is_revoked or is_admitted or not (refusal or is_lasting):
            return None
        if refusal:
            why = refusal.problem
        elif ids:
            why = "it does not give this host its key, and `odsbus status` there says why"
        else:
            why = "it has no certificate, and no key that this host takes"
        text = f"{other.name} at {address_text(other.address)} is not admitted: {why}"
        topic = "certificate.shut_out" if refusal and refusal.is_revoked else "certificate.refused"
        return _Condition(topic, text, other.name)

    def _of_own_certificate(self, exchange: KeyExchange) -> dict[str, _Condition]:
        name, conditions = self._host.roster.own.name, {}
        if exchange.is_revoked:
            text = f"the certificate of this host, {name}, has been revoked: it is shut out"
            conditions["own revocation"] = _Condition("certificate.shut_out", text, name)
        if problem := date_problem(exchange.identity, datetime.now(UTC)):
            conditions["certificate dates"] = _Condition("certificate.expiring", problem, name)
        if self._stack.sealer.shared_keys:
            conditions["shared key"] = _Condition("key.shared", self._migration(exchange), name)
        return conditions

    def _migration(self, exchange: KeyExchange) -> str:
        roster, keyed = self._host.roster, exchange.senders_by_incarnation()
        others = [one for one in roster.near if one.name and one is not roster.own]
        start = f"{roster.own.name} still takes the shared key, so revoking shuts nobody out"
        if lacking := [one.name for one in others if one.incarnation not in keyed]:
            return f"{start}. No certificate has been proved yet by {listed(lacking)}"
        return f"{start}. Every host has proved its certificate: remove key_file, and send SIGHUP"


def date_problem(identity: HostIdentity, now: datetime) -> str | None:
    own, goes_on = identity.certificate, "The bus goes on"
    if now < own.starts:
        return (
            f"the certificate of {own.name} starts on {own.starts:%Y-%m-%d}, which is ahead of its "
            f"clock: check the clock. {goes_on}"
        )
    ends = [(own.expires, f"the certificate of {own.name}")]
    ends.append((own.authority.expires, f"the certificate of its authority, {own.authority.name},"))
    expires, what = min(ends)
    if expires - now > _EXPIRY_NOTICE:
        return None
    verb = "expires" if expires > now else "has expired, by this host's clock,"
    return (
        f"{what} {verb} on {expires:%Y-%m-%d}. {goes_on}. Renew the identity file, and send SIGHUP"
    )


def _describe(exchange: KeyExchange) -> dict[str, Any]:
    own = exchange.identity.certificate
    return {
        "serial": f"{own.serial:x}",
        "authority": own.authority.name,
        "authorities": [one.name for one in exchange.identity.authorities],
        "expires": min(own.expires, own.authority.expires).isoformat(),
        "revoked": exchange.is_revoked,
        "revocations": exchange.revocations.count,
    }
