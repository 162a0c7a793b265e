"""An object's attributes, times and revision, as its owner, each daemon and each watch keep them.

They are set far more often than they are read. Replacing a Python value touches a dozen scattered
places in memory, which takes longer than all else that happens to a change. So small values stay
encoded, side by side in one block, until the attributes are asked for.
"""

from collections.abc import Iterable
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

from odsbus._protocol import stamps

# An entry starts with a byte each for the size of its name, of its type, and of the room for its
# data, and then has its time. The name, type and data follow. A value ends by itself, so it need
# not fill its room.
_TIME = cython.declare(cython.int, 3)
_HEAD = cython.declare(cython.int, 11)
_MAX_ENTRY_BYTES = cython.declare(cython.int, 136)
_MAX_BYTES = cython.declare(cython.int, 640)
_UNKNOWN_TIME = cython.declare(cython.longlong, stamps.UNKNOWN_TIME)
_NO_STAMP = cython.declare(bytes, stamps.pack([0, stamps.UNKNOWN_TIME]))


class AttributeStore:
    """Holds attributes, and decodes recent changes only when they are read.

    `attributes` may be None, for an object whose attributes are not known.
    """

    def __init__(self, attributes: dict[str, Any] | None, stamp: bytes | None = None) -> None:
        self._recent: cython.p_uchar  # Entries, which are newer than anything decoded.
        self._flattens = False
        self.is_batched = False  # See atomic_runs.py.
        self.load(attributes, stamp)

    def __dealloc__(self) -> None:
        PyMem_Free(self._recent)

    @property
    def attributes(self) -> Any:
        """The dict itself. Only for the thread that makes changes, and until the next."""
        return self.all_decoded()

    def load(self, attributes: dict[str, Any] | None, stamp: bytes | None) -> None:
        """Replace everything."""
        numbers: tuple[int, ...] = stamps.unpack(stamp)
        self._decoded: Any = attributes
        self._recent_size = 0
        self.revision: cython.longlong = max(0, numbers[0])  # 0 if its owner gives none.
        # The time of each attribute that is not in `_times`.
        self._time: cython.longlong = numbers[1] if len(numbers) == 2 else _UNKNOWN_TIME
        self._times: Any = None
        if attributes is not None and 2 < len(numbers) == len(attributes) + 1:
            self._times = dict(zip(attributes, numbers[1:]))  # noqa: B905

    def merge(self, record: Cursor, changes: dict[str, Any]) -> None:
        """Take any SET or UPDATE. `changes` are its attributes, which nobody else may change."""
        stamp: cython.p_const_uchar = record.stamp_of_write()
        if stamp:
            self.merge_write(changes, _number(stamp), _number(stamp + 8))
        else:  # Merged from several writes, or from an owner that stamps none.
            numbers = stamps.unpack(record.stamp())
            self.merge_write(changes, numbers[0], _UNKNOWN_TIME)
            if len(numbers) == len(changes) + 1:
                self._times.update(zip(changes, numbers[1:]))  # noqa: B905
        if not record.is_plain():
            self.remove(record.removed())

    def merge_write(
        self, changes: dict[str, Any], revision: cython.longlong, time: cython.longlong
    ) -> None:
        decoded: dict[str, Any] = self.all_decoded()
        times: dict[str, Any] = self._own_times()
        boxed: object = time
        for name, value in changes.items():
            decoded[name], times[name] = value, boxed
        self.revision = max(0, revision)

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            self.all_decoded().pop(name, None)
            self._own_times().pop(name, None)

    def stamp(self, names: Any = None) -> bytes:
        """For a record with all attributes, or with those of these names."""
        decoded = self.all_decoded()
        times = [self._time]
        if self._times:
            times = [self._times.get(name, self._time) for name in names or decoded]
            times = times[:1] if len(set(times)) == 1 else times
        packed = stamps.pack([self.revision, *times])
        return b"" if packed == _NO_STAMP else packed

    def copy_attributes(self) -> dict[str, Any]:
        """A copy of the attributes. Any thread may call this."""
        decoded, recent = self._decoded.copy(), _snapshot(self)  # No other thread runs between.
        return _decode_into(copied_value(decoded), {}, recent, self._flattens)

    def copy_state(self) -> tuple[dict[str, Any], dict[str, Any], int]:
        """The attributes, their times and the revision, all of one moment. For any thread."""
        decoded, recent = self._decoded.copy(), _snapshot(self)
        times, time, revision = dict(self._times or ()), self._time, self.revision
        attributes = _decode_into(copied_value(decoded), times, recent, self._flattens)
        in_order = [(name, times.get(name, time)) for name in attributes]
        return attributes, stamps.datetimes(in_order), revision

    def can_replace(self, change: Cursor) -> cython.bint:
        return self._place_for(change, change.attribute_size()) != cython.NULL  # type: ignore[no-any-return]

    def replace(self, change: Cursor) -> cython.bint:
        """Overwrite the attribute's encoded value in place. Returns false if it is not stored
        encoded, or the new value does not fit. The caller has checked that the value decodes."""
        size: cython.int = change.attribute_size()
        entry: cython.p_uchar = self._place_for(change, size)
        if not entry:
            return False
        code: cython.p_const_char = change._type
        stamp: cython.p_const_uchar = _stamp_or_none(change)
        self.revision = max(0, _number(stamp))
        memcpy(entry + _TIME, stamp + 8, 8)
        memcpy(entry + _HEAD + size, code, entry[1])
        memcpy(entry + _HEAD + size + entry[1], change._data, change.data_size)
        return True

    def put(self, change: Cursor, value: object) -> None:
        """Take any SET. `value` is its value, which nobody else may change."""
        size: cython.int = change.attribute_size()
        name: cython.p_const_uchar = change._subject + change._subject_size - size
        room: cython.Py_ssize_t = (change.data_size + 15) & ~7
        total: cython.Py_ssize_t = _HEAD + size + len(change._type) + room
        text = utf8(name, size)
        self._decoded[text] = value
        at: cython.int = self._find(name, size)
        if at >= 0:
            outgrown: cython.int = _entry_size(self._recent + at)
            self._recent_size -= outgrown
            memmove(self._recent + at, self._recent + at + outgrown, self._recent_size - at)
        if total > _MAX_ENTRY_BYTES or self._recent_size + total > _MAX_BYTES:
            stamp: cython.p_const_uchar = _stamp_or_none(change)
            self.revision, self._own_times()[text] = max(0, _number(stamp)), _number(stamp + 8)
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
            _decode_into(self._decoded, self._own_times(), _snapshot(self), self._flattens)
            self._recent_size = 0
        return self._decoded

    def _place_for(self, change: Cursor, name_size: cython.int) -> cython.p_uchar:
        """The attribute's entry, if it has one that the new value fits."""
        at: cython.int = self._find(change._subject + change._subject_size - name_size, name_size)
        if at < 0:
            return cython.NULL
        entry: cython.p_uchar = self._recent + at
        if entry[1] != len(change._type) or entry[2] < change.data_size:
            return cython.NULL
        return entry

    def _own_times(self) -> dict[str, Any]:
        if self._times is None:
            self._times = {}
        times: dict[str, Any] = self._times
        return times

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
@cython.inline
@cython.exceptval(check=False)
def _number(source: cython.p_const_uchar) -> cython.longlong:
    """Little-endian. In this form the compiler makes it one load."""
    low: cython.uint = source[0] | source[1] << 8 | source[2] << 16
    high: cython.uint = source[4] | source[5] << 8 | source[6] << 16
    low |= cython.cast(cython.uint, source[3]) << 24
    high |= cython.cast(cython.uint, source[7]) << 24
    number: cython.longlong = cython.cast(cython.ulonglong, high) << 32 | low
    return number


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _stamp_or_none(change: Cursor) -> cython.p_const_uchar:
    stamp: cython.p_const_uchar = change.stamp_of_write()
    return stamp if stamp else cython.cast(cython.p_const_uchar, _NO_STAMP)


@cython.cfunc
def _snapshot(holder: AttributeStore) -> bytes:
    start: cython.p_char = cython.cast(cython.p_char, holder._recent)
    recent: bytes = PyBytes_FromStringAndSize(start, holder._recent_size)
    return recent


@cython.cfunc
def _decode_into(
    attributes: dict[str, Any], times: dict[str, Any], recent: bytes, flattens: cython.bint
) -> dict[str, Any]:
    entries: Reader = Reader(recent)
    while entries.position < entries.end:
        head: cython.p_const_uchar = advance(entries, _HEAD)
        name = utf8(advance(entries, head[0]), head[0])
        code = read_typecode(Reader(entries.raw(head[1])))
        data: Reader = Reader(entries.raw(head[2]))
        data.flattens = flattens
        attributes[name], times[name] = read_value(data, code, 0), _number(head + _TIME)
    return attributes
