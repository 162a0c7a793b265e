"""PGM packets to and from bytes: the common header, the checksum, options and data packets."""

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.libc.string import memcpy

from odsbus._errors import DecodeError

SPM = 0x00
ODATA = 0x04
RDATA = 0x05
NAK = 0x08
NCF = 0x0A
SPMR = 0x0C

_HEADER = cython.declare(cython.Py_ssize_t, 16)
_DATA_HEADER = cython.declare(cython.Py_ssize_t, 24)
_FRAGMENT_HEADER = cython.declare(cython.Py_ssize_t, 44)
_MAX_OPTIONS = 16
_SEAL = cython.declare(cython.int, 0x6F)


@cython.no_gc
@cython.freelist(4)
@cython.cclass
class Packet:
    """A packet with a good checksum and sound framing. Sequence numbers are as on the wire."""

    if TYPE_CHECKING:
        type: int
        incarnation: int
        port: int
        number: int
        trail: int
        lead: int
        address: bytes  # The path of an SPM, or the source that a NAK or NCF is about.
        options: Any  # Type and body of each. A data packet has its one option in the fields below.
        payload: bytes
        offset: int
        total: int


def signed_distance(number: cython.longlong, origin: cython.longlong) -> cython.int:
    """How far a 32-bit sequence number is ahead of `origin`, which may have more bits."""
    distance: cython.int = cython.cast(cython.int, cython.cast(cython.uint, number - origin))
    return distance


@cython.cfunc
@cython.inline
def _get(data: cython.p_const_uchar, width: cython.int) -> cython.ulonglong:
    value: cython.ulonglong = 0
    index: cython.int
    for index in range(width):
        value = value << 8 | data[index]
    return value


@cython.cfunc
@cython.inline
def _put(data: cython.p_uchar, width: cython.int, value: cython.ulonglong) -> cython.int:
    index: cython.int
    for index in range(width):
        data[width - 1 - index] = value >> (8 * index) & 0xFF
    return 0


@cython.cfunc
def _sum(data: cython.p_const_uchar, size: cython.Py_ssize_t) -> cython.ushort:
    """The ones' complement sum, which comes out the same in either byte order (RFC 1071)."""
    total: cython.ulonglong = 0
    word: cython.uint = 0
    index: cython.Py_ssize_t
    for index in range(size >> 2):
        memcpy(cython.address(word), data + 4 * index, 4)
        total += word
    word = 0
    memcpy(cython.address(word), data + size - (size & 3), size & 3)
    total += word
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    return total


@cython.cfunc
def _set_checksum(data: cython.p_uchar, size: cython.Py_ssize_t) -> cython.int:
    data[6] = data[7] = 0
    checksum: cython.ushort = ~_sum(data, size)
    if checksum == 0:  # Zero would mean that there is none.
        checksum = 0xFFFF
    memcpy(data + 6, cython.address(checksum), 2)
    return 0


@cython.cfunc
def _put_header(
    data: cython.p_uchar, kind: cython.int, incarnation: cython.ulonglong, port: cython.int
) -> cython.int:
    upstream: cython.bint = kind in (0x08, 0x0C)
    _put(data + (2 if upstream else 0), 2, incarnation >> 48)
    _put(data + (0 if upstream else 2), 2, port)
    data[4] = kind
    data[5] = data[14] = data[15] = 0
    return _put(data + 8, 6, incarnation)


def write_control(
    kind: int, incarnation: int, port: int, fields: bytes, options: list[tuple[int, bytes]]
) -> bytes:
    """A packet without payload: the header, its type's `fields`, and the options."""
    parts = [bytes(_HEADER), fields]
    if options:
        total = 4 + sum([4 + len(body) for _, body in options])
        parts.append(b"\x00\x04" + total.to_bytes(2, "big"))
        for index, (number, body) in enumerate(options, 1):
            last = 0x80 if index == len(options) else 0
            parts.append(bytes([number | last, 4 + len(body), 0, 0]) + body)
    packet: bytes = b"".join(parts)
    data: cython.p_uchar = packet
    _put_header(data, kind, incarnation, port)
    if options:
        data[5] = 0x03 if options[0][0] == 0x02 else 0x01  # A NAK list concerns the network.
    _set_checksum(data, len(packet))
    return packet


def write_data(
    incarnation: cython.ulonglong,
    port: cython.int,
    number: cython.ulonglong,
    trail: cython.ulonglong,
    payload: bytes,
    packet_bytes: cython.Py_ssize_t,
) -> list[bytes]:
    """The ODATA packets for `payload`. All but the last take exactly `packet_bytes`."""
    if not _FRAGMENT_HEADER < packet_bytes <= 0xFFFF:
        raise ValueError(f"a data packet cannot take {packet_bytes} bytes")
    total: cython.Py_ssize_t = len(payload)
    fragmented: cython.bint = _DATA_HEADER + total > packet_bytes
    head: cython.Py_ssize_t = _FRAGMENT_HEADER if fragmented else _DATA_HEADER
    source: cython.p_const_char = payload
    offset: cython.Py_ssize_t = 0
    packets: list[bytes] = []
    while offset < total or not packets:
        size: cython.Py_ssize_t = min(total - offset, packet_bytes - head)
        packet: bytes = PyBytes_FromStringAndSize(cython.NULL, head + size)
        data: cython.p_uchar = packet
        _put_header(data, 0x04, incarnation, port)
        _put(data + 14, 2, size)
        _put(data + 16, 4, number + len(packets))
        _put(data + 20, 4, trail)
        if fragmented:
            data[5] = 0x01
            _put(data + 24, 4, 0x00040014)  # OPT_LENGTH: 20 bytes in all.
            _put(data + 28, 4, 0x81100000)  # OPT_FRAGMENT, the last option.
            _put(data + 32, 4, number)
            _put(data + 36, 4, offset)
            _put(data + 40, 4, total)
        memcpy(data + head, source + offset, size)
        _set_checksum(data, head + size)
        packets.append(packet)
        offset += size
    return packets


def write_repair(original: bytes, trail: cython.ulonglong) -> bytes:
    if len(original) < _DATA_HEADER:
        raise ValueError("only a data packet can be repaired")
    packet: bytes = PyBytes_FromStringAndSize(original, len(original))
    data: cython.p_uchar = packet
    data[4] = 0x05
    _put(data + 20, 4, trail)
    _set_checksum(data, len(packet))
    return packet


def split(packet: bytes) -> tuple[bytes, bytes]:
    """Splits a packet of ours into its head, with the checksum zeroed, and its payload."""
    end: cython.Py_ssize_t = len(packet) - _get(cython.cast(cython.p_const_uchar, packet) + 14, 2)
    return _head(packet, end, end), packet[end:]


@cython.cfunc
def _head(packet: bytes, copied: cython.Py_ssize_t, size: cython.Py_ssize_t) -> bytes:
    """The packet's first bytes, without the checksum, and room up to `size`."""
    if not _HEADER <= copied <= min(size, len(packet)):
        raise DecodeError("a packet is cut short")
    head: bytes = PyBytes_FromStringAndSize(cython.NULL, size)
    data: cython.p_uchar = head
    memcpy(data, cython.cast(cython.p_const_char, packet), copied)
    data[6] = data[7] = 0
    return head


def join(head: bytes, payload: bytes) -> bytes:
    packet: bytes = PyBytes_FromStringAndSize(cython.NULL, len(head) + len(payload))
    data: cython.p_uchar = packet
    memcpy(data, cython.cast(cython.p_const_char, head), len(head))
    memcpy(data + len(head), cython.cast(cython.p_const_char, payload), len(payload))
    _set_checksum(data, len(packet))
    return packet


def add_seal(head: bytes, seal: bytes, payload: bytes) -> bytes:
    """The packet with SEAL as its first option."""
    start: cython.Py_ssize_t = _options_start(head, len(head))
    others: cython.Py_ssize_t = max(0, len(head) - start - 4)  # Those after its OPT_LENGTH.
    total: cython.Py_ssize_t = 8 + len(seal) + others
    packet = _head(head, start, start + total + len(payload))
    data: cython.p_uchar = packet
    data[5] |= 0x01
    _put(data + start, 4, 0x40000 | total)
    _put(data + start + 4, 4, (_SEAL if others else _SEAL | 0x80) << 24 | (4 + len(seal)) << 16)
    memcpy(data + start + 8, cython.cast(cython.p_const_char, seal), len(seal))
    source: cython.p_const_char = head
    memcpy(data + start + total - others, source + len(head) - others, others)
    memcpy(data + start + total, cython.cast(cython.p_const_char, payload), len(payload))
    _set_checksum(data, len(packet))
    return packet


def remove_seal(datagram: bytes) -> tuple[bytes, bytes | None, bytes]:
    """The reverse of `add_seal`: head, seal and payload. The seal is None if there is none."""
    size: cython.Py_ssize_t = len(datagram)
    data: cython.p_const_uchar = datagram
    if size < _HEADER or _sum(data, size) != 0xFFFF:
        raise DecodeError("a datagram is shorter than a PGM header, or its checksum is wrong")
    end: cython.Py_ssize_t = size - cython.cast(cython.Py_ssize_t, _get(data + 14, 2))
    start: cython.Py_ssize_t = _options_start(datagram, end)
    if start + 8 > end or data[start + 4] & 0x7F != _SEAL:
        return b"", None, b""
    stop: cython.Py_ssize_t = start + 4 + data[start + 5]
    # The tag does not cover these bytes, so each may have one value only.
    if not (
        start + 8 <= stop <= end
        and data[5] & 0x01
        and _get(data + start, 4) == cython.cast(cython.ulonglong, 0x40000 | end - start)
        and _get(data + start + 6, 2) == 0
        and (data[start + 4] >= 0x80) == (stop == end)
    ):
        raise DecodeError("a seal's lengths do not add up")
    total: cython.Py_ssize_t = 4 + end - stop if stop < end else 0
    head = _head(datagram, start, start + total)
    target: cython.p_uchar = head
    if total:
        _put(target + start, 4, 0x40000 | total)
        memcpy(target + start + 4, data + stop, end - stop)
    else:
        target[5] &= 0xFE
    return head, datagram[start + 8 : stop], datagram[end:]


@cython.cfunc
def _options_start(packet: bytes, end: cython.Py_ssize_t) -> cython.Py_ssize_t:
    fields: Packet = Packet.__new__(Packet)
    fields.type = packet[4]
    return _read_fields(fields, packet, end)


def read_packet(datagram: bytes) -> Packet:
    size: cython.Py_ssize_t = len(datagram)
    data: cython.p_const_uchar = datagram
    if size < _HEADER:
        raise DecodeError("a datagram is shorter than a PGM header")
    kind: cython.int = data[4]
    is_data: cython.bint = kind in (0x04, 0x05)
    if (is_data or data[6] or data[7]) and _sum(data, size) != 0xFFFF:
        raise DecodeError("a checksum is wrong")
    end: cython.Py_ssize_t = size - cython.cast(cython.Py_ssize_t, _get(data + 14, 2))
    if end < _HEADER or data[5] & 0xC0:
        raise DecodeError("a packet is cut short, or is a parity packet")
    packet: Packet = Packet.__new__(Packet)
    upstream: cython.bint = kind in (0x08, 0x0C)
    packet.type = kind
    packet.incarnation = _get(data + (2 if upstream else 0), 2) << 48 | _get(data + 8, 6)
    packet.port = _get(data + (0 if upstream else 2), 2)
    packet.payload = datagram[end:]
    packet.total = size - end
    packet.options = () if is_data else []
    position: cython.Py_ssize_t = _read_fields(packet, data, end)
    if data[5] & 0x01:
        position = _read_options(packet, data, position, end)
    if position != end:
        raise DecodeError("a packet's lengths do not add up")
    return packet


@cython.cfunc
def _read_fields(
    packet: Packet, data: cython.p_const_uchar, end: cython.Py_ssize_t
) -> cython.Py_ssize_t:
    if packet.type == 0x0C:
        return _HEADER  # type: ignore[no-any-return]
    if packet.type not in (0x00, 0x04, 0x05, 0x08, 0x0A):
        raise DecodeError(f"PGM type {packet.type} is not used here")
    if end < (28 if packet.type == 0x00 else _DATA_HEADER):
        raise DecodeError("a packet is cut short")
    packet.number = _get(data + 16, 4)
    if packet.type in (0x08, 0x0A):
        packet.address = _read_address(data, 20, end)
        group: cython.Py_ssize_t = 24 + len(packet.address)
        return group + 4 + len(_read_address(data, group, end))
    packet.trail = _get(data + 20, 4)
    if packet.type != 0x00:
        return _DATA_HEADER  # type: ignore[no-any-return]
    packet.lead = _get(data + 24, 4)
    packet.address = _read_address(data, 28, end)
    return 32 + len(packet.address)


@cython.cfunc
def _read_address(
    data: cython.p_const_uchar, position: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> bytes:
    family: cython.int = _get(data + position, 2) if position + 4 <= end else 0
    size: cython.Py_ssize_t = 4 if family == 1 else 16
    if family not in (1, 2) or position + 4 + size > end:
        raise DecodeError("an address is cut short, or of an unknown family")
    address: bytes = data[position + 4 : position + 4 + size]
    return address


@cython.cfunc
def _read_options(
    packet: Packet, data: cython.p_const_uchar, position: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> cython.Py_ssize_t:
    if position + 4 > end or _get(data + position, 2) != 0x0004:
        raise DecodeError("the options do not start with OPT_LENGTH")
    position += 4
    for _ in range(_MAX_OPTIONS):
        size: cython.Py_ssize_t = data[position + 1] if position + 4 <= end else 0
        if size < 4 or position + size > end:
            raise DecodeError("an option is cut short")
        number: cython.int = data[position] & 0x7F
        if packet.type not in (0x04, 0x05):
            packet.options.append((number, data[position + 4 : position + size]))
        elif number == 0x01 and size >= 16:
            packet.offset = _get(data + position + 8, 4)
            packet.total = _get(data + position + 12, 4)
        if data[position] & 0x80:
            return position + size
        position += size
    raise DecodeError("a packet has too many options")
