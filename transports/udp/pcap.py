"""Reads the frames of a pcap or pcapng file, gzipped or not, as they come."""

import gzip
import struct
import zlib
from collections.abc import Iterator
from io import BufferedIOBase, BufferedReader
from typing import NamedTuple

from odsbus._errors import Error

_MAX_BLOCK_BYTES = 16 * 1024 * 1024
_MAX_INTERFACES = 4096
# By magic number: ticks in a second, and the size of a frame's header.
_PCAP = {0xA1B2C3D4: (10**6, 16), 0xA1B23C4D: (10**9, 16), 0xA1B2CD34: (10**6, 24)}
_PACKED = {b"PK": "zip", b"BZh": "bzip2", b"\xfd7z": "xz", b"(\xb5/": "zstd", b'\x04"M': "lz4"}
_SECTION = b"\n\r\r\n"
_BYTE_ORDERS = {b"\x1a\x2b\x3c\x4d": ">", b"\x4d\x3c\x2b\x1a": "<"}
_INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 1, 2, 3, 6
_RESOLUTION, _OFFSET = 9, 14


class CaptureError(Error):
    """A capture is damaged or unusable."""


class Frame(NamedTuple):
    """One captured frame. `link` is its pcap link type."""

    time: float | None  # Unix seconds.
    link: int
    data: bytes


class _Interface(NamedTuple):
    """The link type and time base of one interface in a pcapng file."""

    link: int
    ticks_per_s: int
    offset_s: int


def is_capture(head: bytes) -> bool:
    magic = head[:4]
    return (
        magic == _SECTION or int.from_bytes(magic) in _PCAP or int.from_bytes(magic[::-1]) in _PCAP
    )


def read_frames(file: BufferedReader) -> Iterator[Frame]:
    """Yields the frames up to any damage, and then raises CaptureError."""
    count = 0
    try:
        for frame in _frames(gzip.GzipFile(fileobj=file) if _is_gzip(file) else file):
            count += 1
            yield frame
    except EOFError:
        raise CaptureError(f"it is cut short after frame {count}") from None
    except (struct.error, zlib.error, gzip.BadGzipFile, ValueError) as error:
        raise CaptureError(
            f"it is damaged after frame {count} ({error}). Was it copied as text?"
        ) from None


def _is_gzip(file: BufferedReader) -> bool:
    return file.peek(1).startswith(b"\x1f")


def _frames(file: BufferedIOBase) -> Iterator[Frame]:
    magic = file.read(4)
    if magic == _SECTION:
        return _pcapng(file)
    for order in "<>" if len(magic) == 4 else "":
        if form := _PCAP.get(struct.unpack(f"{order}I", magic)[0]):
            return _pcap(file, order, *form)
    if packer := next((name for start, name in _PACKED.items() if magic.startswith(start)), None):
        raise CaptureError(f"it is packed with {packer}: unpack it first")
    if magic.startswith((b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf", b"\r\n\r\r", b"\n\r\n")):
        raise CaptureError("it was saved as text, as PowerShell's > does: copy it as a file")
    raise CaptureError(
        f"it is {'not a pcap or pcapng file' if magic else 'empty'}: "
        "make one with `tcpdump -w FILE` or `dumpcap -w FILE`"
    )


def _take(file: BufferedIOBase, count: int, may_end: bool = False) -> bytes:
    if not 0 <= count <= _MAX_BLOCK_BYTES:
        raise ValueError(f"a length is {count} bytes")
    data = file.read(count)
    if len(data) < count and (data or not may_end):
        raise EOFError
    return data


def _pcap(file: BufferedIOBase, order: str, ticks_per_s: int, head_bytes: int) -> Iterator[Frame]:
    version, link = struct.unpack(f"{order}H14xI", _take(file, 20))
    if version != 2:
        raise ValueError(f"its version is {version}")
    while head := _take(file, head_bytes, may_end=True):
        seconds, ticks, size, on_the_wire = struct.unpack_from(f"{order}IIII", head)
        if ticks > ticks_per_s or not on_the_wire:
            raise ValueError("a frame's time or length is impossible")
        yield Frame(seconds + ticks / ticks_per_s, link & 0xFFFF, _take(file, size))


def _pcapng(file: BufferedIOBase) -> Iterator[Frame]:
    kind, order, interfaces = _SECTION, "", list[_Interface]()
    while kind:
        length, body = _take(file, 4), b""
        if kind == _SECTION:
            body, interfaces = _take(file, 4), []
            if not (order := _BYTE_ORDERS.get(body, "")):
                raise ValueError("a section has no byte order")
        number, size = struct.unpack(f"{order}II", kind + length)
        body += _take(file, size - 12 - len(body))
        if _take(file, 4) != length:
            raise ValueError("a block's two lengths differ")
        if number == _INTERFACE and len(interfaces) < _MAX_INTERFACES:
            interfaces.append(_read_interface(body, order))
        elif number in (_PACKET, _OLD_PACKET, _SIMPLE_PACKET):
            yield _read_packet(number, body, order, interfaces)
        kind = _take(file, 4, may_end=True)


def _read_interface(body: bytes, order: str) -> _Interface:
    (link,) = struct.unpack_from(f"{order}H", body)
    ticks_per_s, offset_s, at = 10**6, 0, 8
    while at + 4 <= len(body):
        code, size = struct.unpack_from(f"{order}HH", body, at)
        if code == _RESOLUTION:
            (power,) = struct.unpack_from("B", body, at + 4)
            ticks_per_s = 2 ** (power & 0x7F) if power & 0x80 else 10**power
        elif code == _OFFSET:
            (offset_s,) = struct.unpack_from(f"{order}q", body, at + 4)
        at += 4 + size + -size % 4
    return _Interface(link, ticks_per_s, offset_s)


def _read_packet(number: int, body: bytes, order: str, interfaces: list[_Interface]) -> Frame:
    if number == _SIMPLE_PACKET:
        index, ticks, start, (size,) = 0, None, 4, struct.unpack_from(f"{order}I", body)
    else:
        layout = f"{order}{'I' if number == _PACKET else 'H2x'}III"
        index, high, low, size = struct.unpack_from(layout, body)
        ticks, start = high << 32 | low, 20
    if index >= len(interfaces):
        raise ValueError("a frame is from an interface that was not described")
    link, ticks_per_s, offset_s = interfaces[index]
    time = None if ticks is None else ticks / ticks_per_s + offset_s
    return Frame(time, link, body[start : start + size])
