"""The key that this daemon seals with, and the keys that other daemons have granted it."""

from dataclasses import dataclass, field
from math import inf
from random import Random

from odsbus.transports.security.credential import Credential
from odsbus.transports.security.key_messages import GrantedKey, RevocationState
from odsbus.transports.security.keys import KEY_BYTES, BusKey
from odsbus.transports.security.revocations import Revocations
from odsbus.transports.security.sealing import KeyOwner, Sealer

_KEYS_PER_SENDER = 3  # The one in use, and two that were announced to replace it.


class OwnKeys:
    """A new key is announced first, and used a little later, when the other hosts have it."""

    def __init__(self, notice_s: float, rng: Random) -> None:
        self.newest = GrantedKey(bytes(KEY_BYTES), 0, {}, False)  # The only one to be granted.
        self.in_use = BusKey(self.newest.secret)
        self.made_at = -inf
        self.change_at = inf
        self._notice_s = notice_s
        self._rng = rng
        self._has_granted = False

    def renew(self, revocations: RevocationState, takes_shared_key: bool, now: float) -> None:
        secret = self._rng.randbytes(KEY_BYTES)
        self.newest = GrantedKey(secret, self.newest.number + 1, revocations, takes_shared_key)
        self.made_at = now
        self.change_at = min(self.change_at, now + self._notice_s) if self._has_granted else now
        self.change_if_due(now)

    def to_grant(self) -> GrantedKey:
        self._has_granted = True
        return self.newest

    def change_if_due(self, now: float) -> None:
        if now >= self.change_at:
            self.in_use, self.change_at = BusKey(self.newest.secret), inf


@dataclass(slots=True)
class _HeldKey:
    key: BusKey
    granted: GrantedKey
    drop_at: float = inf


@dataclass(slots=True)
class KeySender:
    """A daemon that has proved its certificate, and its keys. The newest is last."""

    credential: Credential
    heard_at: float
    newest: GrantedKey
    keys: list[_HeldKey] = field(default_factory=list)


class PeerKeys:
    """Gives the sealer each granted key, and takes it back when a revoked host may know it."""

    def __init__(self, sealer: Sealer, max_senders: int) -> None:
        self.senders: dict[bytes, KeySender] = {}  # By the credential's id.
        self.drop_at = inf  # When the next key's time runs out.
        self._sealer = sealer
        self._max_senders = max_senders

    def newest_number(self, credential_id: bytes) -> int:
        sender = self.senders.get(credential_id)
        return sender.newest.number if sender else 0

    def add(self, credential: Credential, granted: GrantedKey, now: float) -> None:
        key = BusKey(granted.secret)
        owner = KeyOwner(credential.signed.incarnation, credential.certificate.name)
        if granted.number <= self.newest_number(credential.id):
            return
        if not self._sealer.add_sender_key(key, owner):
            return
        sender = self.senders.setdefault(credential.id, KeySender(credential, now, granted))
        sender.newest = granted
        sender.keys.append(_HeldKey(key, granted))
        if len(sender.keys) > _KEYS_PER_SENDER:
            self._sealer.drop_key(sender.keys.pop(0).key)
        if len(self.senders) > self._max_senders:
            self.remove(min(self.senders.values(), key=lambda one: one.heard_at))

    def remove(self, sender: KeySender) -> None:
        del self.senders[sender.credential.id]
        for held in sender.keys:
            self._sealer.drop_key(held.key)

    def expire_outdated(self, revocations: Revocations, at: float) -> None:
        """A revoked host can forge packets with any key that was made before its revocation."""
        for sender in self.senders.values():
            for held in sender.keys:
                if not revocations.agrees_with(held.granted.revocations):
                    held.drop_at = min(held.drop_at, at)
                    self.drop_at = min(self.drop_at, at)

    def drop_if_due(self, now: float) -> None:
        if now < self.drop_at:
            return
        self.drop_at = inf
        for sender in self.senders.values():
            for held in list(sender.keys):
                if held.drop_at <= now:
                    sender.keys.remove(held)
                    self._sealer.drop_key(held.key)
                else:
                    self.drop_at = min(self.drop_at, held.drop_at)
