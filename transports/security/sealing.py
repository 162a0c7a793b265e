"""Seals the engine's packets on their way to the carrier, and opens those that come from it.

Each is sealed as it is sent, a repair anew, under a key of this sender's session and a counter that
grows for as long as the daemon runs. So no nonce is used twice, a repair has the key of the moment,
and a receiver can tell a packet of a peer that it has had from one that it has not, whatever its
session. Of a run that has not joined, nothing is kept.
"""

import contextlib
import struct
from collections.abc import Container
from dataclasses import dataclass
from random import Random

import cython
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cython.cimports.odsbus.transports.pgm.packets import add_seal, join, remove_seal, split

from odsbus._errors import DecodeError
from odsbus.transports.pgm import control, packets
from odsbus.transports.pgm.control import NetworkPath
from odsbus.transports.pgm.settings import EngineCounters
from odsbus.transports.security.keys import BusKey

_SESSION_BYTES = cython.declare(cython.Py_ssize_t, 12)  # The key's id, then 8 random bytes.
_TAG_BYTES = cython.declare(cython.Py_ssize_t, 16)
_COUNTER = struct.Struct("!Q")
_SEAL_BYTES = cython.declare(cython.Py_ssize_t, _SESSION_BYTES + _COUNTER.size + _TAG_BYTES)
_OVERHEAD_BYTES = 4 + 4 + _SEAL_BYTES  # OPT_LENGTH may be needed too.
_PACKETS_PER_SESSION = 1 << 26  # Well within what AES-GCM can take under one key.
_REORDERING = cython.declare(cython.uint, 4096)
_MAX_OUTSIDERS = 16


class _Incarnation:
    """A peer's latest session, and which of its packets have come."""

    def __init__(self, session: bytes, cipher: AESGCM, newest: cython.ulonglong) -> None:
        self.session = session
        self.cipher = cipher
        self.newest = newest
        self._seen = bytearray(_REORDERING)  # A ring, by counter, of those up to the newest.
        self._seen[newest % _REORDERING] = True

    def is_new(self, number: cython.ulonglong) -> cython.bint:
        step: cython.ulonglong
        if number > self.newest:
            for step in range(min(number - self.newest, _REORDERING)):
                self._seen[(number - step) % _REORDERING] = False
            self.newest = number
        elif self.newest - number >= _REORDERING or self._seen[number % _REORDERING]:
            return False
        self._seen[number % _REORDERING] = True
        return True


@dataclass(frozen=True, slots=True)
class Outsider:
    """What a heartbeat that could not be opened says of its host. Anyone could have written it."""

    name: str
    address: bytes
    fingerprint: str | None  # None if it has no key.


class Sealer:
    """Owns no socket or clock. Without keys it seals nothing, and drops what is sealed."""

    def __init__(
        self, keys: list[BusKey], counters: EngineCounters, max_hosts: int, rng: Random
    ) -> None:
        # For each, whether it has been heard since its reader last looked. The reader prunes it.
        self.outsiders: dict[Outsider, bool] = {}
        self._counters = counters
        self._max_hosts = max_hosts
        self._rng = rng
        self._counter = rng.getrandbits(62)
        self._incarnations: dict[int, _Incarnation] = {}
        self._sessions: dict[bytes, _Incarnation] = {}
        self._unjoined: dict[int, _Incarnation] = {}  # Of the last call of `open` alone.
        self.use_keys(keys)

    @property
    def fingerprints(self) -> list[str]:
        return [key.hex() for key in self._keys]

    def use_keys(self, keys: list[BusKey]) -> None:
        self._keys = {key.id: key for key in keys}
        for name in [name for name in self._sessions if name[:4] not in self._keys]:
            del self._sessions[name]
        self._left = 0

    def inner_path(self, path: NetworkPath) -> NetworkPath:
        """The carrier's path, with room left for the seal."""
        return path._replace(packet_bytes=path.packet_bytes - _OVERHEAD_BYTES * bool(self._keys))

    def seal(self, datagrams: list[bytes]) -> list[bytes]:
        if not self._keys:
            return datagrams
        if self._left <= 0:
            self._begin_session()
        self._left -= len(datagrams)
        sealed, name, key_id, encrypt = [], self._name, self._name[:4], self._cipher.encrypt
        for datagram in datagrams:
            self._counter += 1
            head, payload = split(datagram)
            counter: bytes = _COUNTER.pack(self._counter)
            data: bytes = encrypt(key_id + counter, payload, head)
            sealed.append(add_seal(head, name + counter + data[-_TAG_BYTES:], data[:-_TAG_BYTES]))
        return sealed

    def open(self, datagrams: list[bytes], port: cython.int) -> list[bytes]:
        """Those that the engine may see. Once it has, call `follow`."""
        if not self._keys:
            return [one for one in datagrams if len(one) < 5 or one[4] or self._is_bare(one, port)]
        opened = []
        self._unjoined.clear()
        for datagram in datagrams:
            try:
                if plain := self._open(datagram, port):
                    opened.append(plain)
            except DecodeError:
                self._counters.dropped_malformed += 1
        return opened

    def follow(self, peers: Container[int]) -> None:
        """Start to drop replays of the runs that the packets just opened have made peers."""
        incarnation: _Incarnation
        while self._unjoined:
            number, incarnation = self._unjoined.popitem()
            if number not in peers:
                continue
            if len(self._incarnations) >= self._max_hosts:
                for ended in [one for one in self._incarnations if one not in peers]:
                    self._sessions.pop(
                        cython.cast(_Incarnation, self._incarnations.pop(ended)).session, None
                    )
            self._incarnations[number] = self._sessions[incarnation.session] = incarnation

    def _begin_session(self) -> None:
        """With the run's first counter, 126 random bits would have to meet an earlier run's."""
        number, key = next(iter(self._keys.items()))
        self._name = number + self._rng.randbytes(_SESSION_BYTES - len(number))
        self._cipher = _cipher_for(key, self._name)
        self._left = _PACKETS_PER_SESSION

    def _is_bare(self, heartbeat: bytes, port: int) -> bool:
        """No data is taken from a host whose heartbeats are dropped."""
        with contextlib.suppress(DecodeError):
            _, seal, _ = remove_seal(heartbeat)
            if seal is not None:
                self._note_outsider(heartbeat, seal, port)
                return False
        return True

    def _open(self, datagram: bytes, port: cython.int) -> bytes | None:
        seal: bytes | None
        payload: bytes
        head, seal, payload = remove_seal(datagram)
        name: bytes = seal[:_SESSION_BYTES] if seal and len(seal) == _SEAL_BYTES else b""
        incarnation: _Incarnation | None = self._sessions.get(name)
        if seal is None or (incarnation is None and name[:4] not in self._keys):
            self._note_outsider(datagram, seal, port)
            return None
        counter: bytes = seal[_SESSION_BYTES:-_TAG_BYTES]
        cipher = incarnation.cipher if incarnation else _cipher_for(self._keys[name[:4]], name)
        try:
            plain = cipher.decrypt(name[:4] + counter, payload + seal[-_TAG_BYTES:], head)
        except InvalidTag:
            self._counters.dropped_forged += 1
            return None
        (number,) = _COUNTER.unpack(counter)
        packet = join(head, plain)
        if incarnation is None:
            sender = _sender_of(packet)
            incarnation = self._incarnations.get(sender) or self._unjoined.get(sender)
            if incarnation is None:
                self._unjoined[sender] = _Incarnation(name, cipher, number)
                return packet
            if number > incarnation.newest:
                if sender in self._incarnations:
                    self._sessions.pop(incarnation.session, None)
                    self._sessions[name] = incarnation
                incarnation.session, incarnation.cipher = name, cipher
        if incarnation.is_new(number):
            return packet
        self._counters.dropped_replayed += 1
        return None

    def _note_outsider(self, datagram: bytes, seal: bytes | None, port: int) -> None:
        packet = packets.read_packet(datagram)
        if packet.port != port:
            self._counters.dropped_foreign += 1
            return
        self._counters.dropped_wrong_key += 1
        if packet.type == packets.SPM:
            sender = control.read_heartbeat(packet).sender
            outsider = Outsider(sender.name, packet.address, seal[:4].hex() if seal else None)
            if sender.host and (outsider in self.outsiders or len(self.outsiders) < _MAX_OUTSIDERS):
                self.outsiders[outsider] = True


def _sender_of(datagram: bytes) -> int:
    packet = packets.read_packet(datagram)
    return control.read_nak(packet).asker if packet.type == packets.NAK else packet.incarnation


def _cipher_for(key: BusKey, session: bytes) -> AESGCM:
    return AESGCM(key.derive(b"session", session, 32))
