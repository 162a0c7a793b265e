"""The messages of the key exchange, and their division into packets. See docs/wire.md."""

import hashlib
import struct
from typing import Annotated

import msgspec

from odsbus._bounded import BoundedDict
from odsbus._errors import DecodeError
from odsbus.transports.msgpack_messages import ArrayMessage, Unsigned, decode
from odsbus.transports.pgm import auxiliary

MAX_AUTHORITIES = 4
MAX_REQUESTS = 256  # Of each kind in one announcement.

_PIECE_HEAD = struct.Struct("!8sBB")  # The message's digest, the piece's index, and their count.
# What the smallest MTU leaves, so a host whose MTU differs gets its keys and can be diagnosed.
_PAYLOAD_BYTES = 548 - auxiliary.HEAD_BYTES
_PIECE_BYTES = 500
_MAX_PARTIAL_MESSAGES = 64

Digest = Annotated[bytes, msgspec.Meta(min_length=8, max_length=8)]
Key = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
_Requests = Annotated[list[Digest], msgspec.Meta(max_length=MAX_REQUESTS)]
# By authority: how many certificates it has revoked, and a digest of their serial numbers.
RevocationState = Annotated[
    dict[Digest, tuple[Unsigned, Digest]], msgspec.Meta(max_length=MAX_AUTHORITIES)
]


class Announcement(ArrayMessage, frozen=True, tag=1):
    """What a daemon has and lacks. It is not authenticated, and only prompts other messages."""

    credential: Digest
    key_number: Unsigned  # Of its newest sender key.
    revocations: RevocationState
    wanted_credentials: _Requests
    wanted_keys: _Requests


class SignedCredential(ArrayMessage, frozen=True, tag=2):
    """Binds a daemon's incarnation and HPKE key to its host's certificate."""

    certificate: bytes
    incarnation: Unsigned
    public_key: Key
    signature: Annotated[bytes, msgspec.Meta(max_length=1024)]


class KeyGrant(ArrayMessage, frozen=True, tag=3):
    """A `GrantedKey`, which one credential's holder has sealed for another's."""

    sender: Digest
    recipient: Digest
    sealed: bytes


class RevocationMessage(ArrayMessage, frozen=True, tag=4):
    """One revocation list, in DER."""

    der: bytes


class GrantedKey(ArrayMessage, frozen=True):
    """A sender key, with the revocations that its owner knew of when it made the key."""

    secret: Key
    number: Unsigned
    revocations: RevocationState
    takes_shared_key: bool


KeyMessage = Announcement | SignedCredential | KeyGrant | RevocationMessage


def digest_of(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:8]


def write_payloads(messages: list[KeyMessage]) -> list[bytes]:
    """Cuts each message into pieces, and packs the pieces into as few payloads as it can."""
    payloads: list[list[bytes]] = []
    room = 0
    for message in messages:
        data = message.encode()
        digest, starts = digest_of(data), range(0, len(data), _PIECE_BYTES)
        for index, start in enumerate(starts):
            piece = _PIECE_HEAD.pack(digest, index, len(starts)) + data[start:][:_PIECE_BYTES]
            if len(piece) + 3 > room:
                payloads.append([])
                room = _PAYLOAD_BYTES - 3  # MessagePack's head of an array, as of bytes, takes 3.
            payloads[-1].append(piece)
            room -= len(piece) + 3
    return [msgspec.msgpack.encode(pieces) for pieces in payloads]


class Reassembler:
    """Puts messages together. A repeat of a message supplies the pieces that were lost."""

    def __init__(self) -> None:
        self._partial = BoundedDict[tuple[bytes, int], dict[int, bytes]](_MAX_PARTIAL_MESSAGES)

    def read_payload(self, payload: bytes) -> list[KeyMessage]:
        whole = [self._add(piece) for piece in decode(payload, list[bytes])]
        return [decode(data, KeyMessage) for data in whole if data]  # type: ignore[arg-type]

    def _add(self, piece: bytes) -> bytes | None:
        if not 0 < len(piece) - _PIECE_HEAD.size <= _PIECE_BYTES:
            raise DecodeError("a piece of a key message is empty or too long")
        digest, index, count = _PIECE_HEAD.unpack_from(piece)
        if index >= count:
            raise DecodeError("a piece of a key message lies beyond its end")
        pieces = self._partial.pop((digest, count), {})
        pieces[index] = piece[_PIECE_HEAD.size :]
        if len(pieces) < count:
            self._partial[digest, count] = pieces
            return None
        data = b"".join(pieces[index] for index in range(count))
        if digest_of(data) != digest:
            raise DecodeError("a key message does not match its digest")
        return data
