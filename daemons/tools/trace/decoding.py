"""Decodes datagrams into a dict for each packet."""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime
from random import Random, SystemRandom
from time import monotonic
from typing import Any

import construct

from odsbus._bounded import BoundedDict
from odsbus._errors import DecodeError
from odsbus.daemons.tools.trace.batches import Fragments, records_of
from odsbus.transports.pgm import auxiliary, control_packets, declared_formats, packets
from odsbus.transports.pgm.engine import new_incarnation
from odsbus.transports.pgm.packets import Packet
from odsbus.transports.pgm.settings import EngineCounters, EngineLimits
from odsbus.transports.security.identity import HostIdentity
from odsbus.transports.security.key_exchange import KeyExchange
from odsbus.transports.security.keys import BusKey
from odsbus.transports.security.sealing import Sealer
from odsbus.transports.udp.captured_frames import Datagram

_TYPES = {
    packets.SPM: "heartbeat",
    packets.ODATA: "data",
    packets.RDATA: "repair",
    packets.NAK: "nak",
    packets.NCF: "ncf",
    packets.SPMR: "spmr",
}
_AUXILIARY_TYPES = {auxiliary.SUPERVISION: "supervision", auxiliary.KEY_EXCHANGE: "keys"}
_MAX_INCARNATIONS = 4096  # Past it, the name and position of the oldest are forgotten.
_FRAGMENT = 0x01
_FirstPacket = construct.Struct(*declared_formats.Packet.subcons[:-1], "size" / construct.Tell)

_Fields = dict[str, Any]


class Decoder:
    """Opens and decodes packets, and learns the hosts' names from their heartbeats."""

    def __init__(self, keys: list[BusKey], names: dict[int, str]) -> None:
        """`names` has the host names, by incarnation, that are known before any heartbeat."""
        self._sealer = Sealer(keys, EngineCounters(), _MAX_INCARNATIONS // 4, Random())
        self._is_keyed = bool(keys)
        self._fragments = Fragments()
        self._names = BoundedDict[int, str](_MAX_INCARNATIONS)
        self._names.update(names)
        self._next = BoundedDict[int, int](_MAX_INCARNATIONS)

    def fetch_keys(self, identity: HostIdentity) -> KeyExchange:
        """Take part in the key exchange, as a host without a stream. The caller drives it."""
        rng, now = SystemRandom(), monotonic()
        exchange = KeyExchange(
            identity, [], new_incarnation(rng), self._sealer, EngineLimits(), rng, now
        )
        self._sealer.seal_with(exchange.own_keys.in_use)
        self._is_keyed = True
        return exchange

    def decode(self, time: float | None, datagram: Datagram) -> Iterator[_Fields]:
        for data in _segments(datagram.data):
            shown: _Fields = {
                "time": _moment(time),
                "address": datagram.source or None,
                "host": None,
                "type": "malformed",
                "bytes": len(data),
            }
            try:
                self._describe(data, datagram.port, shown)
            except DecodeError as error:
                shown["problem"] = str(error)
                if len(datagram.data) < datagram.size and shown["type"] == "malformed":
                    shown |= {"type": "cut", "problem": _why_cut(datagram)}
            yield shown

    def _describe(self, data: bytes, port: int, shown: _Fields) -> None:
        packet = packets.read_packet(data)
        seal = packets.remove_seal(data)[1] if data[6:8] != b"\0\0" else None
        shown |= {"type": _TYPES[packet.type], "run": f"{packet.incarnation:016x}"}
        shown["key"] = seal[:4].hex() if seal else None
        readable = not seal
        for option, name in _AUXILIARY_TYPES.items():
            if auxiliary.has_option(packet, option):
                shown |= {"type": name, "host": self._names.get(packet.incarnation)}
        if seal and self._sealer.has_key(seal[:4]):
            if opened := self._sealer.open([data], port):
                data, readable = opened[0], True
                packet = packets.read_packet(data)
            else:
                shown["problem"] = "its seal does not hold: it is forged or damaged"
        elif not seal and self._is_keyed and shown["type"] != "keys":
            shown["problem"] = "it is not sealed, so hosts with the key drop it"
        if packet.type == packets.SPM:
            shown |= self._heartbeat(packet, is_trusted="problem" not in shown)
        elif packet.type in (packets.ODATA, packets.RDATA):
            shown |= {"host": self._names.get(packet.incarnation), "number": packet.number}
            shown["unseen"] = self._count_unseen(packet) if "problem" not in shown else 0
            if readable:
                self._add_records(packet, data, shown)
        elif packet.type != packets.SPMR:
            nak = control_packets.read_nak(packet)
            sender = nak.requester if packet.type == packets.NAK else nak.incarnation
            shown |= {"host": self._names.get(sender), "of": self._name(nak.incarnation)}
            shown["numbers"] = nak.numbers

    def _heartbeat(self, packet: Packet, is_trusted: bool) -> _Fields:
        heartbeat = control_packets.read_heartbeat(packet)
        if heartbeat.sender.name and (is_trusted or packet.incarnation not in self._names):
            self._names[packet.incarnation] = heartbeat.sender.name
        return {
            "host": heartbeat.sender.name or None,
            "address": control_packets.address_text(packet.address),
            "number": heartbeat.number,
            "trail": heartbeat.trail,
            "lead": heartbeat.lead,
            "uptime_s": heartbeat.uptime_s,
            "final": heartbeat.final,
            "probe": bool(packet.payload),
            "joins": [self._name(incarnation) for incarnation, _ in heartbeat.joins],
            "welcomes": len(heartbeat.welcomes),
            "acks": [
                {"of": self._name(incarnation), "next": have, "allowed": allow, "missed": lost}
                for incarnation, have, allow, lost in heartbeat.acks
            ],
            "polls": [self._name(incarnation) for (incarnation,) in heartbeat.polls],
            "unheard": [self._name(incarnation) for (incarnation,) in heartbeat.unheard],
        }

    def _count_unseen(self, packet: Packet) -> int:
        """How many of the sender's packets the trace missed just before this one."""
        if packet.type != packets.ODATA:
            return 0
        expected = self._next.get(packet.incarnation, packet.number)
        ahead = packets.signed_distance(packet.number, expected)
        if ahead >= 0:
            self._next[packet.incarnation] = packet.number + 1
        return max(0, int(ahead))

    def _add_records(self, packet: Packet, data: bytes, shown: _Fields) -> None:
        batch: bytes | None = packet.payload
        if packet.total != len(packet.payload):
            shown["fragment"] = {"offset": packet.offset, "total": packet.total}
            batch = self._fragments.add((packet.incarnation, _first_number(data)), packet)
        shown["records"] = records = []
        for record in records_of(batch) if batch else ():
            records.append(record)  # One by one, to keep those before any that is damaged.

    def _name(self, incarnation: int) -> str:
        return self._names.get(incarnation) or f"{incarnation:016x}"


def _segments(data: bytes) -> list[bytes]:
    """Splits packets that the kernel's offloading has joined into one captured datagram."""
    try:
        packets.read_packet(data)
    except DecodeError:
        with contextlib.suppress(construct.ConstructError, ValueError):
            size = _FirstPacket.parse(data).size
            packets.read_packet(data[:size])
            return [data[start : start + size] for start in range(0, len(data), size)]
    return [data]


def _first_number(data: bytes) -> int:
    try:
        options = declared_formats.Packet.parse(data).options.list
    except (construct.ConstructError, ValueError) as error:
        raise DecodeError(f"a fragment's options are malformed: {error}") from None
    return next(int(one.body.first) for one in options if one.head.type == _FRAGMENT)


def _moment(time: float | None) -> datetime | None:
    with contextlib.suppress(OverflowError, ValueError, OSError):
        return None if time is None else datetime.fromtimestamp(time, UTC)
    return None


def _why_cut(datagram: Datagram) -> str:
    if datagram.fragmented:
        return f"IP has fragmented its {datagram.size} bytes: an MTU on the way is too small"
    return f"only {len(datagram.data)} of its {datagram.size} bytes were captured: use -s 0"
