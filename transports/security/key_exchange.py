"""Gives this daemon's sender key to every host with a valid certificate, and fetches theirs.

Each daemon announces its credential's id, the number of its newest key and the revocations that it
knows of. Whoever lacks a credential or a key asks for it in its own announcements, until it has it.
A host whose revocations differ is sent the lists. There is no leader and no acknowledgement, so the
same steps serve a start, a restart, a lost packet and a healed partition.

A revocation makes every daemon drop the revoked host's keys and make a new key of its own. It seals
with that a third of a lease later, and after a lease it takes no key that was made before.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from math import inf
from random import Random
from typing import NamedTuple

from odsbus._bounded import BoundedDict
from odsbus.transports.pgm.settings import EngineLimits
from odsbus.transports.security import key_messages
from odsbus.transports.security.certificates import CertificateError
from odsbus.transports.security.credential import (
    Credential,
    ForgedCredential,
    OwnCredential,
    check_credential,
    digest_of_credential,
)
from odsbus.transports.security.identity import HostIdentity
from odsbus.transports.security.key_messages import (
    MAX_REQUESTS,
    Announcement,
    KeyGrant,
    KeyMessage,
    RevocationMessage,
    SignedCredential,
)
from odsbus.transports.security.revocations import Revocations
from odsbus.transports.security.sealing import Sealer
from odsbus.transports.security.sender_keys import KeySender, OwnKeys, PeerKeys

# A daemon that starts may have missed a revocation, so it listens before it trusts anyone.
LISTEN_S = 0.1

_KEY_LIFETIME_S = 3600.0
_RETRY_S = 0.015
_RETRY_S_PER_HOST = 0.0005
_GRANTS_AT_ONCE = 16  # Each takes some hundred microseconds, and the daemon has one thread.


class Refusal(NamedTuple):
    """Why a credential is not accepted. `name` is known only if an authority vouches for it."""

    problem: str
    name: str | None = None
    is_revoked: bool = False


@dataclass(slots=True)
class AnnouncedDaemon:
    """The latest announcement under one credential's id. None of it is authenticated."""

    announcement: Announcement
    incarnation: int
    heard_at: float


class KeyExchange:
    """Keeps the sealer's sender keys up to date. It owns no socket, clock or file.

    After any input, call `poll_payloads` by `due_at`. Each table holds twice `max_hosts`. Only a
    live daemon can get into `peer_keys`, so replays and forgeries push out no key.
    """

    def __init__(
        self,
        identity: HostIdentity,
        saved_lists: Iterable[bytes],
        incarnation: int,
        sealer: Sealer,
        limits: EngineLimits,
        rng: Random,
        now: float,
    ) -> None:
        self.identity = identity
        self.due_at = now
        lists = [*saved_lists, *identity.revocation_lists]
        self.revocations = Revocations(identity.authorities, lists)
        self.peer_keys = PeerKeys(sealer, 2 * limits.max_hosts)
        self.own_keys = OwnKeys(limits.lease_s / 3, rng)
        self.announced = BoundedDict[bytes, AnnouncedDaemon](2 * limits.max_hosts)
        self._checked = BoundedDict[bytes, Credential | Refusal](2 * limits.max_hosts)
        self.incarnation = incarnation
        self._sealer = sealer
        self._limits = limits
        self._rng = rng
        self._reassembler = key_messages.Reassembler()
        self._started_at = now
        self._is_listening = True
        self._announce_at = now
        self._announced_at = self._credential_sent_at = self._lists_sent_at = -inf
        self._retry_until = self._has_news_until = -inf
        self._owes_credential = False
        self._owed_keys = BoundedDict[bytes, None](2 * limits.max_hosts)
        self._owed_lists: dict[bytes, None] = {}
        self._lists_due_at = inf
        self._renew_credential(now)

    @property
    def is_revoked(self) -> bool:
        return self.revocations.covers(self.identity.certificate)

    def use_identity(
        self, identity: HostIdentity, saved_lists: Iterable[bytes], now: float
    ) -> None:
        """After a reload, which may also have changed the shared keys."""
        old_certificate, key = self.identity.certificate.der, self.own_keys.newest
        in_force = [one.der for one in self.revocations.lists]
        lists = [*in_force, *saved_lists, *identity.revocation_lists]
        self.identity, self.revocations = identity, Revocations(identity.authorities, lists)
        terms = self.revocations.state, bool(self._sealer.shared_keys)
        if identity.certificate.der != old_certificate:
            self._renew_credential(now)
        elif terms != (key.revocations, key.takes_shared_key):
            self._apply_trust(now)

    def add_list(self, der: bytes, now: float) -> frozenset[int]:
        """Returns the newly revoked serial numbers. Raises CertificateError."""
        if added := self.revocations.add(der):
            self._apply_trust(now)
        return added

    def refusal_of(self, credential_id: bytes) -> Refusal | None:
        checked = self._checked.get(credential_id)
        return checked if isinstance(checked, Refusal) else None

    def handle_payload(self, payload: bytes, incarnation: int, now: float) -> None:
        """Raises DecodeError."""
        for message in self._reassembler.read_payload(payload):
            if isinstance(message, Announcement):
                self._handle_announcement(message, incarnation, now)
            elif isinstance(message, SignedCredential):
                self._handle_credential(message, now)
            elif isinstance(message, KeyGrant):
                self._handle_grant(message, now)
            else:
                self._handle_list(message.der, now)
        self._schedule(now)

    def poll_payloads(self, now: float) -> list[bytes]:
        if now - self.own_keys.made_at >= _KEY_LIFETIME_S:
            self._renew_key(now)
        self.own_keys.change_if_due(now)
        self.peer_keys.drop_if_due(now)
        if self._is_listening and self._has_listened(now):
            self._is_listening = False
            self._retry(now)
        messages: list[KeyMessage] = []
        if now >= self._lists_due_at:
            messages += map(RevocationMessage, self._owed_lists)
            self._owed_lists, self._lists_due_at, self._lists_sent_at = {}, inf, now
        if self._owes_credential and now >= self._credential_sent_at + self._retry_s:
            messages.append(self._credential.public.signed)
            self._owes_credential, self._credential_sent_at = False, now
        messages += self._grants()
        if now >= self._announce_at:
            messages.append(self._announce(now))
        self._schedule(now)
        return key_messages.write_payloads(messages)

    def choose_sealing_key(self, heard: Iterable[int]) -> None:
        """While a bus moves from its shared key, that is used until every host that is heard has
        granted a sender key, or until some host no longer takes the shared key."""
        use_shared = bool(self._sealer.shared_keys)
        if use_shared and not self._is_listening:
            senders, heard = self.senders_by_incarnation(), list(heard)
            keyed = [senders[incarnation] for incarnation in heard if incarnation in senders]
            is_needed = len(keyed) < len(heard)
            use_shared = is_needed and all(one.newest.takes_shared_key for one in keyed)
        self._sealer.seal_with(None if use_shared else self.own_keys.in_use)

    def senders_by_incarnation(self) -> dict[int, KeySender]:
        """A daemon that has renewed its certificate has several credentials. The latest counts."""
        senders = self.peer_keys.senders.values()
        return {sender.credential.signed.incarnation: sender for sender in senders}

    # Changes of this host's own certificate and of whom it trusts.

    def _renew_credential(self, now: float) -> None:
        self._credential = OwnCredential(self.identity, self.incarnation, self._rng)
        self._owes_credential = True
        self._apply_trust(now)

    def _apply_trust(self, now: float) -> None:
        """Drop the hosts that are no longer trusted, and replace every key that they know."""
        self._checked.clear()
        trusted = {authority.id for authority in self.identity.authorities}
        for sender in list(self.peer_keys.senders.values()):
            certificate = sender.credential.certificate
            if certificate.authority.id not in trusted or self.revocations.covers(certificate):
                self.peer_keys.remove(sender)
        self.peer_keys.expire_outdated(self.revocations, now + self._limits.lease_s)
        self._renew_key(now)

    def _renew_key(self, now: float) -> None:
        self.own_keys.renew(self.revocations.state, bool(self._sealer.shared_keys), now)
        self._has_news_until = now + self._limits.lease_s / 3
        self._retry(now)
        self._schedule(now)

    # Input.

    def _handle_announcement(self, new: Announcement, incarnation: int, now: float) -> None:
        own_id, old = self._credential.public.id, self.announced.get(new.credential)
        if new.credential == own_id:
            return
        self.announced[new.credential] = AnnouncedDaemon(new, incarnation, now)
        if sender := self.peer_keys.senders.get(new.credential):
            sender.heard_at = now
        if (
            old is None
            or now - old.heard_at > self._limits.lease_s
            or new.key_number > old.announcement.key_number
        ):
            self._retry(now)
        self._owes_credential |= own_id in new.wanted_credentials
        if own_id in new.wanted_keys:
            self._owed_keys[new.credential] = None
        if new.revocations != self.revocations.state:
            self._offer_lists(self.revocations.lacking_from(new.revocations), now)

    def _offer_lists(self, lists: list[bytes], now: float) -> None:
        """After a random wait, so that on a large bus only a few hosts send them."""
        if lists:
            self._owed_lists |= dict.fromkeys(lists)
            at = max(now + self._rng.random() * self._retry_s, self._lists_sent_at + LISTEN_S / 2)
            self._lists_due_at = min(self._lists_due_at, at)

    def _handle_credential(self, signed: SignedCredential, now: float) -> None:
        credential_id = digest_of_credential(signed)[:8]
        if credential_id in self._checked or credential_id in self.peer_keys.senders:
            return
        try:
            credential = check_credential(signed, self.identity.authorities)
        except ForgedCredential:
            return
        except CertificateError as error:
            self._checked[credential_id] = Refusal(str(error))
            return
        certificate = credential.certificate
        if self.revocations.covers(certificate):
            problem = f"the certificate {certificate.serial:x} has been revoked"
            self._checked[credential_id] = Refusal(problem, certificate.name, is_revoked=True)
        else:
            self._checked[credential_id] = credential
            self._retry(now)

    def _handle_grant(self, grant: KeyGrant, now: float) -> None:
        if grant.recipient != self._credential.public.id or self._is_listening:
            return
        sender = self._accepted(grant.sender)
        granted = sender and self._credential.open_from(sender, grant)
        if sender and granted and self.revocations.agrees_with(granted.revocations):
            self.peer_keys.add(sender, granted, now)

    def _handle_list(self, der: bytes, now: float) -> None:
        self._owed_lists.pop(der, None)
        try:
            self.add_list(der, now)
        except CertificateError:
            return  # Another authority's, or forged.

    def _accepted(self, credential_id: bytes) -> Credential | None:
        if sender := self.peer_keys.senders.get(credential_id):
            return sender.credential
        checked = self._checked.get(credential_id)
        return checked if isinstance(checked, Credential) else None

    # Output.

    def _has_listened(self, now: float) -> bool:
        """A host that says it knows of more revocations is waited for, but at most for a lease."""
        listened_s = now - self._started_at
        states = (one.announcement.revocations for one in self.announced.values())
        is_behind = any(map(self.revocations.is_behind, states))
        return listened_s >= (self._limits.lease_s if is_behind else LISTEN_S)

    def _grants(self) -> list[KeyGrant]:
        grants = []
        for credential_id in list(islice(self._owed_keys, _GRANTS_AT_ONCE)):
            del self._owed_keys[credential_id]
            if not self._is_listening and (recipient := self._accepted(credential_id)):
                grants.append(self._credential.seal_for(recipient, self.own_keys.to_grant()))
        return [grant for grant in grants if grant]

    def _announce(self, now: float) -> Announcement:
        credentials, keys = [], []
        for credential_id, daemon in reversed(self.announced.items()):
            if now - daemon.heard_at > self._limits.lease_s:
                break
            if daemon.announcement.key_number <= self.peer_keys.newest_number(credential_id):
                continue
            if self._accepted(credential_id):
                keys.append(credential_id)
            elif credential_id not in self._checked:
                credentials.append(credential_id)
        is_retrying = (credentials or keys) and now < self._retry_until
        is_urgent = is_retrying or self._is_listening or now < self._has_news_until
        self._announced_at = now
        self._announce_at = now + (self._retry_s if is_urgent else self._limits.heartbeat_s)
        return Announcement(
            self._credential.public.id,
            self.own_keys.newest.number,
            self.revocations.state,
            credentials[:MAX_REQUESTS],
            [] if self._is_listening else keys[:MAX_REQUESTS],
        )

    @property
    def _retry_s(self) -> float:
        return max(_RETRY_S, _RETRY_S_PER_HOST * len(self.announced))

    def _retry(self, now: float) -> None:
        """Announce soon, and for a lease repeat quickly whatever is still lacking."""
        self._retry_until = now + self._limits.lease_s
        self._announce_at = min(self._announce_at, self._announced_at + self._retry_s)

    def _schedule(self, now: float) -> None:
        self.due_at = min(
            self._announce_at,
            self._lists_due_at,
            self.own_keys.change_at,
            self.peer_keys.drop_at,
            now if self._owed_keys else inf,
            self._credential_sent_at + self._retry_s if self._owes_credential else inf,
        )
