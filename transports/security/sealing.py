"""Seals the engine's packets on their way to the carrier, and opens those that come from it.

Every packet, even a repair, is sealed as it is sent, with a counter that grows for as long as the
daemon runs. So a repair uses the current key, and a receiver recognises a replayed packet of a
peer. No state is kept for an incarnation that has not joined.

The counter is also the nonce, and a daemon that is resumed twice from one snapshot of its memory
repeats it. So the packets that are sent together form a session with an AES key of its own, and
the session's id is a keyed hash of their content, as in SIV (RFC 5297). Two copies of a daemon then
use one key and nonce only for the same plaintext. That needs no fresh randomness, which such copies
may lack.
"""

import contextlib
import struct
from collections.abc import Container
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import cython
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from cython.cimports.odsbus.transports.pgm.packets import (
    Packet,
    add_seal,
    join,
    read_packet,
    remove_seal,
    split,
)

from odsbus._errors import DecodeError
from odsbus.transports.pgm import auxiliary, control_packets, packets
from odsbus.transports.pgm.control_packets import NetworkPath
from odsbus.transports.pgm.settings import EngineCounters
from odsbus.transports.security.keys import BusKey

_SESSION_BYTES = cython.declare(cython.Py_ssize_t, 12)  # The key's id, then 8 bytes of the hash.
_TAG_BYTES = cython.declare(cython.Py_ssize_t, 16)
_COUNTER = struct.Struct("!Q")
_SEAL_BYTES = cython.declare(cython.Py_ssize_t, _SESSION_BYTES + _COUNTER.size + _TAG_BYTES)
_OVERHEAD_BYTES = 4 + 4 + _SEAL_BYTES  # OPT_LENGTH may be needed too.
_NAK = cython.declare(cython.int, packets.NAK)
_REPLAY_WINDOW = cython.declare(cython.uint, 4096)
_MAX_UNAUTHENTICATED = 16


class _PeerSession:
    """A peer's latest session, and the counters already received from that peer."""

    def __init__(self, session: bytes, cipher: AESGCM, newest: cython.ulonglong) -> None:
        self.session = session
        self.cipher = cipher
        self.newest = newest
        self._seen = bytearray(_REPLAY_WINDOW)  # A ring, by counter, of those up to the newest.
        self._seen[newest % _REPLAY_WINDOW] = True

    def is_new(self, number: cython.ulonglong) -> cython.bint:
        step: cython.ulonglong
        if number > self.newest:
            for step in range(min(number - self.newest, _REPLAY_WINDOW)):
                self._seen[(number - step) % _REPLAY_WINDOW] = False
            self.newest = number
        elif self.newest - number >= _REPLAY_WINDOW or self._seen[number % _REPLAY_WINDOW]:
            return False
        self._seen[number % _REPLAY_WINDOW] = True
        return True


@dataclass(frozen=True, slots=True)
class UnauthenticatedHost:
    """A host whose key differs from ours, as its unauthenticated heartbeat describes it."""

    name: str
    incarnation: int
    address: bytes
    fingerprint: str | None  # None if it has no key.


class KeyOwner(NamedTuple):
    """The only sender whose packets a sender key opens, as its certificate names it."""

    incarnation: int
    name: str


class Sealer:
    """Encrypts outgoing packets, and drops incoming ones that are forged or replayed.

    It owns no socket or clock. Without keys it seals nothing, and drops sealed heartbeats. It has
    the keys that all hosts share, and the sender keys that the key exchange gives it.
    """

    def __init__(
        self, keys: list[BusKey], counters: EngineCounters, max_hosts: int, rng: Random
    ) -> None:
        # Whether each was heard since the daemon last looked. The daemon resets and prunes this.
        self.unauthenticated_hosts: dict[UnauthenticatedHost, bool] = {}
        # The key exchange's packets, which protect themselves. From the last call of `open` only.
        self.key_packets: list[Packet] = []
        self.shared_keys: list[BusKey] = []
        self._counters = counters
        self._max_hosts = max_hosts
        self._counter = rng.getrandbits(62)
        self._session_hash = HMAC(rng.randbytes(32), SHA256())
        self._keys: dict[bytes, BusKey] = {}
        self._owners: dict[bytes, KeyOwner] = {}
        self._own_key: BusKey | None = None
        self._incarnations: dict[int, _PeerSession] = {}
        self._sessions: dict[bytes, _PeerSession] = {}
        self._unjoined: dict[int, _PeerSession] = {}  # From the last call of `open` only.
        self.use_keys(keys)

    @property
    def fingerprints(self) -> list[str]:
        return [key.id.hex() for key in self.shared_keys]

    def use_keys(self, keys: list[BusKey]) -> None:
        """Replace the shared keys."""
        for key in self.shared_keys:
            self.drop_key(key)
        self.shared_keys = keys
        self._keys.update((key.id, key) for key in keys)
        self.seal_with(self._own_key)

    def seal_with(self, sender_key: BusKey | None) -> None:
        """With None, it seals with the first shared key."""
        self._own_key = sender_key
        self._sealing_key = sender_key or next(iter(self.shared_keys), None)

    def add_sender_key(self, key: BusKey, owner: KeyOwner) -> bool:
        """Returns False if another key has that id."""
        if key.id in self._keys:
            return False
        self._keys[key.id], self._owners[key.id] = key, owner
        return True

    def has_key(self, key_id: bytes) -> bool:
        return key_id in self._keys

    def drop_key(self, key: BusKey) -> None:
        self._keys.pop(key.id, None)
        self._owners.pop(key.id, None)
        for session in [session for session in self._sessions if session[:4] == key.id]:
            del self._sessions[session]

    def inner_path(self, path: NetworkPath) -> NetworkPath:
        """The carrier's path, with room left for the seal."""
        overhead_bytes = 0 if self._sealing_key is None else _OVERHEAD_BYTES
        return path._replace(packet_bytes=path.packet_bytes - overhead_bytes)

    def seal(self, datagrams: list[bytes]) -> list[bytes]:
        key = self._sealing_key
        if key is None or not datagrams:
            return datagrams
        # Each packet's header has its lengths, so joining them is unambiguous.
        content = self._session_hash.copy()
        content.update(b"".join([_COUNTER.pack(self._counter), *datagrams]))
        key_id: bytes = key.id
        session: bytes = key_id + content.finalize()[: _SESSION_BYTES - len(key_id)]
        sealed, encrypt = [], _cipher_for(key, session).encrypt
        for datagram in datagrams:
            self._counter += 1
            head, payload = split(datagram)
            counter: bytes = _COUNTER.pack(self._counter)
            data: bytes = encrypt(key_id + counter, payload, head)
            sealed.append(
                add_seal(head, session + counter + data[-_TAG_BYTES:], data[:-_TAG_BYTES])
            )
        return sealed

    def open(self, datagrams: list[bytes], port: cython.int) -> list[bytes]:
        """Returns the authentic packets, decrypted. Call `follow` once the engine has had them."""
        if self._sealing_key is None:
            return [
                one for one in datagrams if len(one) < 5 or one[4] or self._is_unsealed(one, port)
            ]
        opened = []
        self._unjoined.clear()
        del self.key_packets[:]
        for datagram in datagrams:
            try:
                if plain := self._open(datagram, port):
                    opened.append(plain)
            except DecodeError:
                self._counters.dropped_malformed += 1
        return opened

    def follow(self, peers: Container[int]) -> None:
        """Start to drop replays from the incarnations that the last `open` turned into peers."""
        peer: _PeerSession
        while self._unjoined:
            incarnation, peer = self._unjoined.popitem()
            if incarnation not in peers:
                continue
            if len(self._incarnations) >= self._max_hosts:
                for ended in [one for one in self._incarnations if one not in peers]:
                    old: _PeerSession = self._incarnations.pop(ended)
                    self._sessions.pop(old.session, None)
            self._incarnations[incarnation] = self._sessions[peer.session] = peer

    def _is_unsealed(self, heartbeat: bytes, port: int) -> bool:
        """Checking heartbeats is enough, since a host cannot join without them."""
        with contextlib.suppress(DecodeError):
            _, seal, _ = remove_seal(heartbeat)
            if seal is not None:
                self._note_unauthenticated(heartbeat, seal, port)
                return False
        return True

    def _open(self, datagram: bytes, port: cython.int) -> bytes | None:
        seal: bytes | None
        payload: bytes
        head, seal, payload = remove_seal(datagram)
        session: bytes = seal[:_SESSION_BYTES] if seal and len(seal) == _SEAL_BYTES else b""
        peer: _PeerSession | None = self._sessions.get(session)
        if seal is None or (peer is None and session[:4] not in self._keys):
            self._note_unauthenticated(datagram, seal, port)
            return None
        counter: bytes = seal[_SESSION_BYTES:-_TAG_BYTES]
        cipher = peer.cipher if peer else _cipher_for(self._keys[session[:4]], session)
        try:
            plain = cipher.decrypt(session[:4] + counter, payload + seal[-_TAG_BYTES:], head)
        except InvalidTag:
            self._counters.dropped_forged += 1
            return None
        (number,) = _COUNTER.unpack(counter)
        packet = join(head, plain)
        owner = self._owners.get(session[:4]) if self._owners else None
        if owner is not None and not self._is_from(owner, packet):
            self._counters.dropped_forged += 1
            return None
        if peer is None:
            sender = _sender_of(packet)
            peer = self._incarnations.get(sender) or self._unjoined.get(sender)
            if peer is None:
                self._unjoined[sender] = _PeerSession(session, cipher, number)
                return packet
            if number > peer.newest:
                if sender in self._incarnations:
                    self._sessions.pop(peer.session, None)
                    self._sessions[session] = peer
                peer.session, peer.cipher = session, cipher
        if peer.is_new(number):
            return packet
        self._counters.dropped_replayed += 1
        return None

    def _is_from(self, owner: KeyOwner, packet: bytes) -> bool:
        """A peer keeps the name with which it joined, so only an unjoined host's is checked."""
        sender = _sender_of(packet)
        if sender in self._incarnations or packet[4] != packets.SPM:
            return sender == owner.incarnation
        return owner == (sender, control_packets.read_heartbeat(read_packet(packet)).sender.name)

    def _note_unauthenticated(self, datagram: bytes, seal: bytes | None, port: int) -> None:
        packet = packets.read_packet(datagram)
        if packet.port != port:
            self._counters.dropped_foreign += 1
            return
        if seal is None and auxiliary.has_option(packet, auxiliary.KEY_EXCHANGE):
            self.key_packets.append(packet)
            return
        self._counters.dropped_wrong_key += 1
        if packet.type == packets.SPM:
            sender = control_packets.read_heartbeat(packet).sender
            host = UnauthenticatedHost(
                sender.name, packet.incarnation, packet.address, seal[:4].hex() if seal else None
            )
            known = self.unauthenticated_hosts
            if sender.host and (host in known or len(known) < _MAX_UNAUTHENTICATED):
                known[host] = True


@cython.cfunc
def _sender_of(datagram: bytes) -> int:
    packet: Packet = read_packet(datagram)
    return control_packets.read_nak(packet).requester if packet.type == _NAK else packet.incarnation


def _cipher_for(key: BusKey, session: bytes) -> AESGCM:
    return AESGCM(key.derive(b"session", session, 32))
