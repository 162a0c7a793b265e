"""Reads and writes the control packets: heartbeats (SPMs), NAKs and NCFs."""

import ipaddress
import struct
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import construct

from odsbus._errors import DecodeError
from odsbus.transports.pgm import declared_formats, packets
from odsbus.transports.pgm.packets import Packet

VERSION = 1
MAX_NAK_NUMBERS = 63
WRAP = 0xFFFFFFFF

_NAK_LIST, _FIN = 0x02, 0x0E
_HOST, _CLOCK, _JOIN, _WELCOME, _ACK, _POLL, _UNHEARD, _REQUESTER = range(0x60, 0x68)
_AGES, _ECHO = 0x68, 0x69
_MAX_BODY_BYTES = 248
_MAX_OPTIONS = 14

_TWO_U64 = struct.Struct("!QQ")
_U64 = struct.Struct("!Q")
_U32 = struct.Struct("!I")
_SPM_FIELDS = struct.Struct("!III")
_ID_AND_U32 = struct.Struct("!QI")
_LISTS = {
    _ECHO: ("echoes", _ID_AND_U32),
    _JOIN: ("joins", _TWO_U64),
    _WELCOME: ("welcomes", struct.Struct("!QII")),
    _ACK: ("acks", struct.Struct("!QIII")),
    _POLL: ("polls", _U64),
    _UNHEARD: ("unheard", _U64),
}


class Identity(NamedTuple):
    """One incarnation of the daemon on one host. A plain PGM source has host 0."""

    incarnation: int
    host: int
    name: str
    starts: int = 0  # How often the host's daemon has been started.


class NetworkPath(NamedTuple):
    """The addresses and size limits of the network that the engine sends on."""

    address: bytes
    group: bytes
    port: int
    packet_bytes: int
    window_packets: int


@dataclass(slots=True)
class Heartbeat:
    """An SPM. Each list holds tuples with the fields that docs/wire.md gives for its option."""

    sender: Identity
    number: int
    trail: int
    lead: int
    uptime_s: float = 0.0
    epoch: int = 0
    final: bool = False
    joins: list[Any] = field(default_factory=list)
    welcomes: list[Any] = field(default_factory=list)
    acks: list[Any] = field(default_factory=list)
    polls: list[Any] = field(default_factory=list)
    unheard: list[Any] = field(default_factory=list)
    ages: list[Any] = field(default_factory=list)
    echoes: list[Any] = field(default_factory=list)


def write_heartbeat(heartbeat: Heartbeat, path: NetworkPath) -> list[bytes]:
    """Returns as many SPMs as the lists need, numbered from `heartbeat.number`."""
    common = [
        (_HOST, _write_host(heartbeat.sender)),
        (_CLOCK, _TWO_U64.pack(int(heartbeat.uptime_s * 1e6), heartbeat.epoch)),
    ]
    if heartbeat.ages:  # In every SPM, since each renews the lease.
        common.append((_AGES, b"".join([_ID_AND_U32.pack(*entry) for entry in heartbeat.ages])))
    if heartbeat.final:
        common.append((_FIN, b""))
    room = path.packet_bytes - 52 - sum(4 + len(body) for _, body in common)
    pages, left = [common.copy()], room
    for number, (name, item) in _LISTS.items():
        entries = getattr(heartbeat, name)
        step = max(1, min(_MAX_BODY_BYTES, room - 4) // item.size)
        for start in range(0, len(entries), step):
            body = b"".join([item.pack(*entry) for entry in entries[start : start + step]])
            if 4 + len(body) > left or len(pages[-1]) == _MAX_OPTIONS:
                pages.append(common.copy())
                left = room
            pages[-1].append((number, body))
            left -= 4 + len(body)
    written = []
    for number, options in enumerate(pages, heartbeat.number):
        fields = _SPM_FIELDS.pack(number & WRAP, heartbeat.trail & WRAP, heartbeat.lead & WRAP)
        fields += _address(path.address)
        written.append(
            packets.write_control(
                packets.SPM, heartbeat.sender.incarnation, path.port, fields, options
            )
        )
    return written


def padded(heartbeat: bytes, path: NetworkPath) -> bytes:
    """The heartbeat with a payload of zeros that fills the packet, to probe the MTU."""
    head, _ = packets.split(heartbeat)
    size = max(0, path.packet_bytes - len(head))
    return packets.join(head[:14] + size.to_bytes(2) + head[16:], bytes(size))


def read_heartbeat(packet: Packet) -> Heartbeat:
    heartbeat = Heartbeat(
        Identity(packet.incarnation, 0, ""), packet.number, packet.trail, packet.lead
    )
    try:
        for number, body in packet.options:
            if number == _HOST:
                heartbeat.sender = _read_host(packet.incarnation, body)
            elif number == _CLOCK:
                uptime_us, heartbeat.epoch = _TWO_U64.unpack_from(body)
                heartbeat.uptime_s = uptime_us / 1e6
            elif number == _AGES:
                heartbeat.ages = list(_ID_AND_U32.iter_unpack(body))
            elif number == _FIN:
                heartbeat.final = True
            elif number in _LISTS:
                name, item = _LISTS[number]
                getattr(heartbeat, name).extend(item.iter_unpack(body))
    except (struct.error, construct.ConstructError, UnicodeError) as error:
        raise DecodeError(f"an option of an SPM is malformed: {error}") from None
    if heartbeat.epoch >> 62:
        raise DecodeError("an epoch clock is out of range")
    return heartbeat


@lru_cache(maxsize=1024)
def _write_host(sender: Identity) -> bytes:
    body: bytes = declared_formats.Host.build({"version": VERSION, **sender._asdict()})
    return body


@lru_cache(maxsize=1024)
def _read_host(incarnation: int, body: bytes) -> Identity:
    fields = declared_formats.Host.parse(body)
    if fields.version != VERSION:
        raise DecodeError(f"a host speaks version {fields.version}, not {VERSION}")
    if (incarnation | fields.host) >> 63 or not fields.host or not fields.name.isprintable():
        raise DecodeError("a host's identity is malformed")
    return Identity(incarnation, fields.host, fields.name, fields.starts)


class Nak(NamedTuple):
    """A NAK or an NCF for packets of `incarnation`. A plain PGM receiver has `requester` 0."""

    incarnation: int
    source: bytes
    numbers: list[int]
    requester: int = 0
    round_trip_s: float = 0.0


def write_nak(kind: int, nak: Nak, path: NetworkPath) -> bytes:
    first, *rest = [_U32.pack(number & WRAP) for number in nak.numbers]
    options = [(_NAK_LIST, b"".join(rest))] if rest else []
    if nak.requester:
        options.append((_REQUESTER, _ID_AND_U32.pack(nak.requester, int(nak.round_trip_s * 1e6))))
    fields = first + _address(nak.source) + _address(path.group)
    return packets.write_control(kind, nak.incarnation, path.port, fields, options)


def read_nak(packet: Packet) -> Nak:
    numbers, requester, round_trip_us = [packet.number], 0, 0
    try:
        for number, body in packet.options:
            if number == _NAK_LIST:
                numbers += [item for (item,) in _U32.iter_unpack(body)]
            elif number == _REQUESTER:
                requester, round_trip_us = _ID_AND_U32.unpack_from(body)
    except struct.error as error:
        raise DecodeError(f"an option of a NAK is malformed: {error}") from None
    return Nak(
        packet.incarnation,
        packet.address,
        numbers[:MAX_NAK_NUMBERS],
        requester,
        round_trip_us / 1e6,
    )


def address_text(address: bytes) -> str:
    """The address in a packet, of IPv4 or IPv6, as people write it."""
    return str(ipaddress.ip_address(address))


def _address(address: bytes) -> bytes:
    return (b"\x00\x01\x00\x00" if len(address) == 4 else b"\x00\x02\x00\x00") + address
