"""CDR's primitives: aligned numbers, strings and octet sequences, in either byte order.

All bounds checks of the compiled codec are in `Writer.extend` and `Reader.advance`.
"""

import sys

import cython
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.cpython.unicode import PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from cython.cimports.libc.stdlib import free, realloc
from cython.cimports.libc.string import memcpy

from odsbus._errors import DecodeError

_NATIVE_LITTLE = cython.declare(cython.bint, sys.byteorder == "little")
# A writer that has grown past this gives its memory back when it is cleared.
_KEPT_BYTES = cython.declare(cython.Py_ssize_t, 256 * 1024)


class Writer:
    """A growing buffer. Alignment counts from `origin`."""

    def __init__(self, big_endian: cython.bint = False) -> None:
        self.data: cython.p_uchar = cython.NULL
        self.size = self.capacity = self.origin = 0
        self.big_endian = big_endian

    def __dealloc__(self) -> None:
        free(self.data)

    def extend(self, count: cython.Py_ssize_t) -> cython.p_uchar:
        """Add `count` bytes for the caller to fill."""
        start: cython.Py_ssize_t = self.size
        if start + count >= self.capacity:
            self._grow(max(2 * self.capacity, start + count + 64))
        self.size = start + count
        return self.data + start

    def _grow(self, capacity: cython.Py_ssize_t) -> cython.int:
        grown: cython.p_void = realloc(self.data, capacity)
        if not grown:
            raise MemoryError
        self.data = cython.cast(cython.p_uchar, grown)
        self.capacity = capacity
        return 0

    def put(self, source: cython.p_const_void, count: cython.Py_ssize_t) -> cython.int:
        if count:
            memcpy(self.extend(count), source, count)
        return 0

    def varint(self, value: cython.Py_ssize_t) -> cython.int:
        while value > 0x7F:
            self.extend(1)[0] = (value & 0x7F) | 0x80
            value >>= 7
        self.extend(1)[0] = value
        return 0

    def raw(self, data: bytes) -> cython.int:
        return self.put(cython.cast(cython.p_const_char, data), len(data))

    def align(self, width: cython.Py_ssize_t) -> cython.int:
        padding: cython.Py_ssize_t = (self.origin - self.size) & (width - 1)
        target: cython.p_uchar = self.extend(padding)
        index: cython.Py_ssize_t
        for index in range(padding):
            target[index] = 0
        return 0

    def number(self, value: cython.ulonglong, width: cython.Py_ssize_t) -> cython.int:
        """Write the low `width` bytes of `value`; `width` is 1, 2, 4 or 8."""
        if (self.size - self.origin) & (width - 1):
            self.align(width)
        target: cython.p_uchar = self.extend(width)
        index: cython.Py_ssize_t
        if _NATIVE_LITTLE and not self.big_endian and width == 4:
            memcpy(target, cython.address(value), 4)
            return 0
        for index in range(width):
            target[width - 1 - index if self.big_endian else index] = value >> (8 * index) & 0xFF
        return 0

    def octets(self, data: bytes) -> cython.int:
        self.number(len(data), 4)
        return self.raw(data)

    def string(self, text: str) -> cython.int:
        size: cython.Py_ssize_t = 0
        start: cython.p_const_char = PyUnicode_AsUTF8AndSize(text, cython.address(size))
        self.number(size + 1, 4)
        return self.put(start, size + 1)

    def clear(self) -> cython.int:
        self.size = self.origin = 0
        if self.capacity > _KEPT_BYTES:
            free(self.data)
            self.data = cython.NULL
            self.capacity = 0
        return 0

    def take(self) -> bytes:
        """Return what was written, and start again."""
        taken: bytes = PyBytes_FromStringAndSize(cython.cast(cython.p_char, self.data), self.size)
        self.clear()
        return taken


class Reader:
    """Reads `source` from `start` on, and raises DecodeError rather than pass its end."""

    def __init__(
        self, source: bytes = b"", big_endian: cython.bint = False, start: cython.Py_ssize_t = 0
    ) -> None:
        self.flattens = False
        self.aim(source, start, len(source))
        self.big_endian = big_endian

    def aim(self, source: bytes, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.int:
        if not 0 <= start <= end <= len(source):
            _end_too_soon()
        self.source = source
        self.data = cython.cast(cython.p_const_uchar, source)
        self.position = self.origin = start
        self.end = end
        self.containers = 0  # How many have been read; the reader of values keeps count.
        return 0

    def advance(self, count: cython.Py_ssize_t) -> cython.p_const_uchar:
        if count < 0 or count > self.end - self.position:
            _end_too_soon()
        self.position += count
        return self.data + self.position - count

    def varint(self) -> cython.Py_ssize_t:
        value: cython.Py_ssize_t = 0
        shift: cython.int
        for shift in range(0, 28, 7):
            byte: cython.Py_ssize_t = self.advance(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise DecodeError("a length is too large")

    def raw(self, count: cython.Py_ssize_t) -> bytes:
        start: cython.p_const_uchar = self.advance(count)
        taken: bytes = PyBytes_FromStringAndSize(cython.cast(cython.p_char, start), count)
        return taken

    def align(self, width: cython.Py_ssize_t) -> cython.int:
        self.advance((self.origin - self.position) & (width - 1))
        return 0

    def number(self, width: cython.Py_ssize_t) -> cython.ulonglong:
        padding: cython.Py_ssize_t = (self.origin - self.position) & (width - 1)
        start: cython.p_const_uchar = self.advance(padding + width) + padding
        value: cython.ulonglong = 0
        index: cython.Py_ssize_t
        if _NATIVE_LITTLE and not self.big_endian and width == 4:
            memcpy(cython.address(value), start, 4)
            return value
        for index in range(width):
            value = value << 8 | start[index if self.big_endian else width - 1 - index]
        return value

    def count(self) -> cython.Py_ssize_t:
        """A number of things that each take at least a byte, so a lie cannot allocate much."""
        value: cython.Py_ssize_t = self.number(4)
        if value < 0 or value > self.end - self.position:
            raise DecodeError("a count exceeds the data")
        return value

    def octets(self) -> bytes:
        return self.raw(self.count())

    def string(self) -> str:
        size: cython.Py_ssize_t = self.count()
        start: cython.p_const_uchar = self.advance(size)
        if size == 0:  # Some ORBs write the empty string without its NUL.
            return ""
        if start[size - 1] != 0:
            raise DecodeError("a string lacks its final NUL")
        return utf8(start, size - 1)

    def encapsulation(self) -> "Reader":
        """A reader for the encapsulation here, which has its own byte order and alignment."""
        size: cython.Py_ssize_t = self.count()
        inner: Reader = Reader.__new__(Reader)
        inner.aim(self.source, self.position, self.position + size)
        self.advance(size)
        inner.big_endian = inner.number(1) == 0
        return inner


@cython.cfunc
def _end_too_soon() -> cython.int:
    """Out of line, so that the C compiler inlines its callers."""
    raise DecodeError("the data ends too soon")


def utf8(start: cython.p_const_uchar, size: cython.Py_ssize_t) -> str:
    try:
        text: str = PyUnicode_DecodeUTF8(cython.cast(cython.p_char, start), size, cython.NULL)
    except UnicodeDecodeError:
        raise DecodeError("text is not UTF-8") from None
    return text
