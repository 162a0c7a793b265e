"""CDR's primitives: aligned numbers, strings and octet sequences, in either byte order.

All bounds checks of the compiled codec are in `extend` and `advance`, in buffer.pxd.
"""

from typing import TYPE_CHECKING

import cython
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.cpython.unicode import PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from cython.cimports.libc.stdlib import free, realloc

from odsbus._errors import DecodeError

if TYPE_CHECKING:  # The compiler has them from buffer.pxd.
    from cython.cimports.odsbus._protocol.values.cdr import (
        advance,
        extend,
        put,
        read_number,
        write_number,
    )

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

    def _grow(self, capacity: cython.Py_ssize_t) -> cython.int:
        grown: cython.p_void = realloc(self.data, capacity)
        if not grown:
            raise MemoryError
        self.data = cython.cast(cython.p_uchar, grown)
        self.capacity = capacity
        return 0

    def raw(self, data: bytes) -> cython.int:
        return put(self, cython.cast(cython.p_const_char, data), len(data))

    def align(self, width: cython.Py_ssize_t) -> cython.int:
        padding: cython.Py_ssize_t = (self.origin - self.size) & (width - 1)
        target: cython.p_uchar = extend(self, padding)
        index: cython.Py_ssize_t
        for index in range(padding):
            target[index] = 0
        return 0

    def number(self, value: cython.ulonglong, width: cython.Py_ssize_t) -> cython.int:
        return write_number(self, value, width)

    def octets(self, data: bytes) -> cython.int:
        self.number(len(data), 4)
        return self.raw(data)

    def string(self, text: str) -> cython.int:
        size: cython.Py_ssize_t = 0
        start: cython.p_const_char = PyUnicode_AsUTF8AndSize(text, cython.address(size))
        write_number(self, size + 1, 4)
        return put(self, start, size + 1)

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


@cython.no_gc
@cython.freelist(8)
@cython.cclass
class Reader:
    """Reads `source` from `start` on, and raises DecodeError rather than pass its end."""

    def __init__(
        self, source: bytes = b"", big_endian: cython.bint = False, start: cython.Py_ssize_t = 0
    ) -> None:
        self.flattens = False
        self.cleared: bytearray | None = None  # A copy of `source`, to zero the padding in.
        self.aim(source, start, len(source))
        self.big_endian = big_endian

    def aim(self, source: bytes, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.int:
        if not 0 <= start <= end <= len(source):
            self._end_too_soon()
        self.source = source
        self.data = cython.cast(cython.p_const_uchar, source)
        self.position = self.origin = start
        self.end = end
        self.containers = 0  # How many have been read; the reader of values keeps count.
        return 0

    def _end_too_soon(self) -> cython.int:
        raise DecodeError("the data ends too soon")

    def _clear(self, start: cython.Py_ssize_t, count: cython.Py_ssize_t) -> cython.int:
        assert self.cleared is not None
        self.cleared[start : start + count] = bytes(count)
        return 0

    def _rest_of_varint(self, value: cython.Py_ssize_t) -> cython.Py_ssize_t:
        shift: cython.int
        for shift in range(7, 28, 7):
            byte: cython.Py_ssize_t = advance(self, 1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise DecodeError("a length is too large")

    def raw(self, count: cython.Py_ssize_t) -> bytes:
        start: cython.p_const_uchar = advance(self, count)
        taken: bytes = PyBytes_FromStringAndSize(cython.cast(cython.p_char, start), count)
        return taken

    def align(self, width: cython.Py_ssize_t) -> cython.int:
        advance(self, (self.origin - self.position) & (width - 1))
        return 0

    def number(self, width: cython.Py_ssize_t) -> cython.ulonglong:
        return read_number(self, width)

    def count(self) -> cython.Py_ssize_t:
        """A number of things that each take at least a byte, which limits allocation."""
        value: cython.Py_ssize_t = read_number(self, 4)
        if value < 0 or value > self.end - self.position:
            raise DecodeError("a count exceeds the data")
        return value

    def octets(self) -> bytes:
        return self.raw(self.count())

    def string(self) -> str:
        size: cython.Py_ssize_t = self.count()
        start: cython.p_const_uchar = advance(self, size)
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
        inner.cleared = self.cleared
        advance(self, size)
        inner.big_endian = inner.number(1) == 0
        return inner


def utf8(start: cython.p_const_uchar, size: cython.Py_ssize_t) -> str:
    try:
        text: str = PyUnicode_DecodeUTF8(cython.cast(cython.p_char, start), size, cython.NULL)
    except UnicodeDecodeError:
        raise DecodeError("text is not UTF-8") from None
    return text
