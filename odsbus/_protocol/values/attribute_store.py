"""An object's attributes, as its owner, each daemon and each watch keep them.

They are set far more often than they are read. Replacing a Python value touches a dozen scattered
places in memory, which takes longer than all else that happens to a change. So small values stay
encoded, side by side in one block, until the attributes are asked for.
"""

from typing import Any

import cython
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.cpython.mem import PyMem_Free, PyMem_Realloc
from cython.cimports.libc.string import memcmp, memcpy, memmove
from cython.cimports.odsbus._protocol.records import Cursor
from cython.cimports.odsbus._protocol.values.cdr import Reader, advance, utf8
from cython.cimports.odsbus._protocol.values.copies import copied_value
from cython.cimports.odsbus._protocol.values.decode import read_value
from cython.cimports.odsbus._protocol.values.typecode import read_typecode

# An entry starts with a byte each for the size of its name, of its type, and of the room for its
# data. Those three follow. A value ends by itself, so it need not fill its room.
_HEAD = cython.declare(cython.int, 3)
_MAX_ENTRY_BYTES = cython.declare(cython.int, 128)
_MAX_BYTES = cython.declare(cython.int, 512)


class AttributeStore:
    """Holds attributes, and decodes recent changes only when they are read.

    `attributes` may be None, for an object whose attributes are not known.
    """

    def __init__(self, attributes: dict[str, Any] | None) -> None:
        self._decoded: Any = attributes
        self._recent: cython.p_uchar  # Entries, which are newer than anything decoded.
        self._recent_size = 0
        self._flattens = False

    def __dealloc__(self) -> None:
        PyMem_Free(self._recent)

    @property
    def attributes(self) -> Any:
        """The dict itself. Only for the thread that makes changes, and until the next."""
        return self.all_decoded()

    @attributes.setter
    def attributes(self, attributes: dict[str, Any] | None) -> None:
        self._decoded, self._recent_size = attributes, 0

    def copy_attributes(self) -> dict[str, Any]:
        """A copy of the attributes. Any thread may call this."""
        decoded, recent = self._decoded.copy(), _snapshot(self)  # No other thread runs between.
        return _decode_into(copied_value(decoded), recent, self._flattens)

    def replace(self, change: Cursor) -> cython.bint:
        """Overwrite the attribute's encoded value in place. Returns false if it is not stored
        encoded, or the new value does not fit. The caller has checked that the value decodes."""
        size: cython.int = change.attribute_size()
        at: cython.int = self._find(change._subject + change._subject_size - size, size)
        if at < 0:
            return False
        entry: cython.p_uchar = self._recent + at
        code: cython.p_const_char = change._type
        if entry[1] != len(change._type) or entry[2] < change.data_size:
            return False
        memcpy(entry + _HEAD + size, code, entry[1])
        memcpy(entry + _HEAD + size + entry[1], change._data, change.data_size)
        return True

    def put(self, change: Cursor, value: object) -> None:
        """Take any SET. `value` is its value, which nobody else may change."""
        size: cython.int = change.attribute_size()
        name: cython.p_const_uchar = change._subject + change._subject_size - size
        room: cython.Py_ssize_t = (change.data_size + 15) & ~7
        total: cython.Py_ssize_t = _HEAD + size + len(change._type) + room
        self._decoded[utf8(name, size)] = value
        at: cython.int = self._find(name, size)
        if at >= 0:
            outgrown: cython.int = _entry_size(self._recent + at)
            self._recent_size -= outgrown
            memmove(self._recent + at, self._recent + at + outgrown, self._recent_size - at)
        if total > _MAX_ENTRY_BYTES or self._recent_size + total > _MAX_BYTES:
            return
        grown: cython.p_void = PyMem_Realloc(self._recent, self._recent_size + total)
        if not grown:
            raise MemoryError
        self._recent = cython.cast(cython.p_uchar, grown)
        entry: cython.p_uchar = self._recent + self._recent_size
        entry[0], entry[1], entry[2] = size, len(change._type), room
        memcpy(entry + _HEAD, name, size)
        self._recent_size += total
        self._flattens = change._value.flattens
        self.replace(change)

    def all_decoded(self) -> Any:
        if self._recent_size:
            _decode_into(self._decoded, _snapshot(self), self._flattens)
            self._recent_size = 0
        return self._decoded

    def _find(self, name: cython.p_const_uchar, size: cython.int) -> cython.int:
        at: cython.int = 0
        while at < self._recent_size:
            entry: cython.p_uchar = self._recent + at
            if entry[0] == size and memcmp(entry + _HEAD, name, size) == 0:
                return at
            at += _entry_size(entry)
        return -1


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _entry_size(entry: cython.p_const_uchar) -> cython.int:
    size: cython.int = _HEAD + entry[0] + entry[1] + entry[2]
    return size


@cython.cfunc
def _snapshot(holder: AttributeStore) -> bytes:
    start: cython.p_char = cython.cast(cython.p_char, holder._recent)
    recent: bytes = PyBytes_FromStringAndSize(start, holder._recent_size)
    return recent


@cython.cfunc
def _decode_into(
    attributes: dict[str, Any], recent: bytes, flattens: cython.bint
) -> dict[str, Any]:
    entries: Reader = Reader(recent)
    while entries.position < entries.end:
        head: cython.p_const_uchar = advance(entries, _HEAD)
        name = utf8(advance(entries, head[0]), head[0])
        code = read_typecode(Reader(entries.raw(head[1])))
        data: Reader = Reader(entries.raw(head[2]))
        data.flattens = flattens
        attributes[name] = read_value(data, code, 0)
    return attributes
