"""Records: `Batch` writes them, leaving out what repeats, and `Cursor` walks over them."""

import struct
import sys
from typing import Any

import cython
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.libc.string import memcpy
from cython.cimports.odsbus._protocol.values.cdr import (
    Reader,
    Writer,
    advance,
    extend,
    put,
    read_varint,
    utf8,
    write_varint,
)
from cython.cimports.odsbus._protocol.values.decode import read_value
from cython.cimports.odsbus._protocol.values.encode import write_value
from cython.cimports.odsbus._protocol.values.typecode import TypeCode, read_typecode

from odsbus._errors import DecodeError
from odsbus._protocol import kinds, version_vectors
from odsbus._protocol.atomic_runs import MAX_RUN_BYTES, MAX_RUN_RECORDS

_HAS_PUBLISHER = cython.declare(cython.int, 1)
_HAS_TYPE = cython.declare(cython.int, 2)
_HAS_CONTEXTS = cython.declare(cython.int, 4)
_DOT = cython.declare(cython.uchar, ord("."))
_DOMAIN_START = cython.declare(cython.Py_ssize_t, len("ODS."))
_ACTION_SIZE = cython.declare(cython.Py_ssize_t, len(".modify."))  # ".create." is as long.
_SET = cython.declare(cython.int, kinds.SET)
_UPDATE = cython.declare(cython.int, kinds.UPDATE)
_DELETE = cython.declare(cython.int, kinds.DELETE)
_STAMP = cython.declare(cython.int, kinds.STAMP_CONTEXT)
_STAMP_BYTES = cython.declare(cython.int, 16)  # With one time.
_MAX_TEXT_BYTES = 255
_SECONDS = struct.Struct("<d")

_spare_writer = cython.declare(Writer, None)


def context(number: int, data: bytes) -> bytes:
    """One entry of a record's contexts."""
    out: Writer = Writer()
    out.number(number, 1)
    write_varint(out, len(data))
    out.raw(data)
    return out.take()


def claim_context(claim: kinds.Claim) -> bytes:
    packed = context(kinds.CLAIM_CONTEXT, claim.pack())
    if claim.history:
        packed += context(kinds.HISTORY_CONTEXT, claim.history)
    if claim.owner:
        packed += context(kinds.OWNER_CONTEXT, claim.owner.encode())
    if claim.reason:
        packed += context(kinds.REASON_CONTEXT, claim.reason.encode())
    if claim.interval_s:
        packed += context(kinds.INTERVAL_CONTEXT, _SECONDS.pack(claim.interval_s))
    return packed


def stamp_context(stamp: bytes | None) -> bytes:
    """Put it before a record's other contexts, where the data path looks for it."""
    return context(_STAMP, stamp) if stamp else b""


def removed_context(names: Any) -> bytes:
    """The record also sets those attributes to None, for readers that cannot remove any."""
    return context(kinds.REMOVED_CONTEXT, ".".join(names).encode()) if names else b""


def new_stamp_context(revision: cython.longlong, time: cython.longlong) -> bytes:
    """The context for one write."""
    made: bytes = PyBytes_FromStringAndSize(cython.NULL, 2 + _STAMP_BYTES)
    start: cython.p_uchar = made
    start[0], start[1] = _STAMP, _STAMP_BYTES
    index: cython.int
    for index in range(8):
        start[2 + index] = revision >> (8 * index) & 0xFF
        start[10 + index] = time >> (8 * index) & 0xFF
    return made


@cython.cfunc
def _text(data: bytes | None) -> str:
    return sys.intern(data[:_MAX_TEXT_BYTES].decode(errors="ignore")) if data else ""


def cursor_on(records: bytes, start: cython.Py_ssize_t) -> "Cursor":
    """As `Cursor(records, start)`, without the cost of calling a class."""
    cursor: Cursor = Cursor.__new__(Cursor)
    cursor._open(records, start)
    return cursor


@cython.no_gc
@cython.freelist(4)
@cython.cclass
class Cursor:
    """Reads one record at a time. Every method raises DecodeError on bad bytes."""

    def __init__(self, records: bytes, start: cython.Py_ssize_t = 0) -> None:
        self._open(records, start)

    def _open(self, records: bytes, start: cython.Py_ssize_t) -> None:
        self._records: Reader = Reader.__new__(Reader)
        self._records.aim(records, start, len(records))
        self._value: Reader = Reader.__new__(Reader)
        self._code: TypeCode | None = None
        self._type = b""
        self.publisher = b""
        self.kind = self._subject_size = self.contexts_size = self.data_size = 0

    def flatten(self, flattens: cython.bint) -> None:
        """Whether an IdlValue is read as its plain value."""
        self._value.flattens = flattens

    def next(self) -> cython.bint:
        """Step to the next record; false at the end."""
        records: Reader = self._records
        if records.position == records.end:
            return False
        head: cython.p_const_uchar = advance(records, 3)
        self._subject = advance(records, head[2])
        self._subject_size = head[2]
        self.kind = head[0]
        if head[1] & _HAS_PUBLISHER:
            self.publisher = records.raw(advance(records, 1)[0])
        if head[1] & _HAS_TYPE:
            self._type = records.raw(read_varint(records))
            self._code = None
        size: cython.Py_ssize_t = read_varint(records) if head[1] & _HAS_CONTEXTS else 0
        self._contexts = advance(records, size)
        self.contexts_size = size
        size = read_varint(records)
        self._data = advance(records, size)
        self.data_size = size
        return True

    def is_on_last(self) -> cython.bint:
        return self._records.position == self._records.end

    def subject(self) -> bytes:
        start: cython.p_char = cython.cast(cython.p_char, self._subject)
        subject: bytes = PyBytes_FromStringAndSize(start, self._subject_size)
        return subject

    def subject_text(self) -> str:
        return utf8(self._subject, self._subject_size)

    def _locate(self, domain_end: cython.p_Py_ssize_t, tag_end: cython.p_Py_ssize_t) -> cython.int:
        """Find the parts of `ODS.<domain>.create.<tag>` or `ODS.<domain>.modify.<tag>.<token>`."""
        start: cython.Py_ssize_t = _DOMAIN_START
        end: cython.Py_ssize_t = self._subject_size
        while start < end and self._subject[start] != _DOT:
            start += 1
        if self.kind in (_SET, _UPDATE, _DELETE):
            end -= 1
            while end > start and self._subject[end] != _DOT:
                end -= 1
        if end <= start + _ACTION_SIZE:
            raise DecodeError("a subject names no object")
        domain_end[0] = start
        tag_end[0] = end
        return 0

    def key(self) -> bytes:
        """`<domain>.<tag>`, by which daemons know the object."""
        domain_end: cython.Py_ssize_t = 0
        tag_end: cython.Py_ssize_t = 0
        self._locate(cython.address(domain_end), cython.address(tag_end))
        domain_size: cython.Py_ssize_t = domain_end + 1 - _DOMAIN_START
        tag_size: cython.Py_ssize_t = tag_end - domain_end - _ACTION_SIZE
        key: bytes = PyBytes_FromStringAndSize(cython.NULL, domain_size + tag_size)
        target: cython.p_char = key
        memcpy(target, self._subject + _DOMAIN_START, domain_size)
        memcpy(target + domain_size, self._subject + tag_end - tag_size, tag_size)
        return key

    def tag(self) -> str:
        start: cython.Py_ssize_t = 0
        end: cython.Py_ssize_t = 0
        self._locate(cython.address(start), cython.address(end))
        return utf8(self._subject + start + _ACTION_SIZE, end - start - _ACTION_SIZE)

    def attribute(self) -> str:
        """The attribute that a SET changes."""
        size: cython.int = self.attribute_size()
        return utf8(self._subject + self._subject_size - size, size)

    def attribute_size(self) -> cython.int:
        size: cython.int = 0
        while size < self._subject_size and self._subject[self._subject_size - size - 1] != _DOT:
            size += 1
        return size

    def value(self) -> Any:
        if self._code is None:
            self._code = read_typecode(Reader(self._type))
        start: cython.Py_ssize_t = self._records.position - self.data_size
        self._value.aim(self._records.source, start, start + self.data_size)
        return read_value(self._value, self._code, 0)

    def wrapped(self) -> bytes:
        """The records that `Batch.wrap` has put in this one."""
        data: bytes = PyBytes_FromStringAndSize(
            cython.cast(cython.p_char, self._data), self.data_size
        )
        return data

    def attributes(self) -> dict[str, Any]:
        """What the record sets, be it one attribute or several."""
        value = self.value()
        if self.kind == _SET:
            return {self.attribute(): value}
        if type(value) is not dict:
            raise DecodeError("an object's attributes are not a dict")
        return value

    def context(self, wanted: cython.int) -> bytes | None:
        if self.contexts_size == 0:
            return None
        start: cython.Py_ssize_t = self._contexts - self._records.data
        reader: Reader = self._value
        reader.aim(self._records.source, start, start + self.contexts_size)
        while reader.position < reader.end:
            number: cython.int = advance(reader, 1)[0]
            size: cython.Py_ssize_t = read_varint(reader)
            if number == wanted:
                return reader.raw(size)
            advance(reader, size)
        return None

    def claim(self) -> kinds.Claim:
        interval = self.context(kinds.INTERVAL_CONTEXT)
        interval_s = _SECONDS.unpack(interval)[0] if interval and len(interval) == 8 else 0.0
        return kinds.unpack_claim(
            self.context(kinds.CLAIM_CONTEXT),
            self.history(),
            _text(self.context(kinds.OWNER_CONTEXT)),
            _text(self.context(kinds.REASON_CONTEXT)),
            interval_s if interval_s > 0 else 0.0,
        )

    def stamp(self) -> bytes | None:
        return self.context(_STAMP)

    def stamp_of_write(self) -> cython.p_const_uchar:
        """The revision and the time of a write, 8 bytes each, or NULL if it has none."""
        has_room: cython.bint = self.contexts_size >= 2 + _STAMP_BYTES
        if has_room and self._contexts[0] == _STAMP and self._contexts[1] == _STAMP_BYTES:
            return self._contexts + 2
        return cython.NULL

    def is_plain(self) -> cython.bint:
        """Whether it has no context, or only the stamp of a write."""
        if self.contexts_size == 2 + _STAMP_BYTES:
            return bool(self.stamp_of_write())
        return self.contexts_size == 0

    def removed(self) -> list[str]:
        """The attributes that an UPDATE removes."""
        data = None if self.is_plain() else self.context(kinds.REMOVED_CONTEXT)
        return data.decode(errors="replace").split(".") if data else []

    def keeps_status(self) -> cython.bint:
        """Whether this write leaves an object that is marked stale as it is."""
        return not self.is_plain() and self.context(kinds.KEEPS_STATUS_CONTEXT) is not None

    def history(self) -> bytes:
        return version_vectors.checked(self.context(kinds.HISTORY_CONTEXT))


class Batch:
    """Records being written. What `take` returns starts with `prefix` and stands alone.

    While `atomic_depth` is above zero, an atomic run is open, and nothing must be taken. A run that
    grows too long is divided: send the `finished` parts before what `take` returns.
    """

    def __init__(self, prefix: bytes = b"") -> None:
        self._out = Writer()
        self._prefix = prefix
        self._publisher = self._type = b""
        self.count = self.size = self.atomic_depth = 0
        self.finished: list[tuple[bytes, int]] = []  # Each with its count of records.
        self._run_count = -1  # The count at which the open run began, once it has a record.

    def begin_atomic(self) -> None:
        self.atomic_depth += 1

    def end_atomic(self) -> None:
        self.atomic_depth -= 1
        if not self.atomic_depth:
            self._end_run()

    def add(
        self,
        kind: cython.int,
        subject: bytes,
        value: object,
        contexts: bytes = b"",
        publisher: bytes = b"",
    ) -> cython.Py_ssize_t:
        """Encode a record, and return its size with nothing left out.

        A bad value raises TypeError or ValueError, and adds nothing.
        """
        global _spare_writer
        if len(subject) > 255 or len(publisher) > 255:
            raise ValueError("a subject or name may take at most 255 bytes")
        # Not one shared writer: a tzinfo can run Python code, and so let another thread in.
        data: Writer = Writer() if _spare_writer is None else _spare_writer
        _spare_writer = None
        # The dict that holds an object's attributes does not count as a level of their nesting.
        typecode = write_value(data, value, 0 if kind <= _SET else -1)
        self._append(
            kind,
            subject,
            len(subject),
            publisher,
            typecode,
            contexts,
            len(contexts),
            data.data,
            data.size,
        )
        size: cython.Py_ssize_t = 16 + len(subject) + len(typecode) + len(contexts) + data.size
        data.clear()
        _spare_writer = data
        return size

    def copy(self, record: Cursor) -> cython.int:
        """Add the record that the cursor stands on, without decoding it."""
        return self._append(
            record.kind,
            record._subject,
            record._subject_size,
            record.publisher,
            record._type,
            record._contexts,
            record.contexts_size,
            record._data,
            record.data_size,
        )

    def extend(self, record: Cursor, contexts: bytes) -> cython.int:
        """Copy a record with more contexts. They go first, so they hide any of the same number."""
        own: cython.p_char = cython.cast(cython.p_char, record._contexts)
        both: bytes = contexts + PyBytes_FromStringAndSize(own, record.contexts_size)
        return self._append(
            record.kind,
            record._subject,
            record._subject_size,
            record.publisher,
            record._type,
            both,
            len(both),
            record._data,
            record.data_size,
        )

    def wrap(self, kind: cython.int, records: bytes, contexts: bytes) -> None:
        """Add a record whose data is other records, and not a value."""
        self._append(kind, b"", 0, b"", b"", contexts, len(contexts), records, len(records))

    def take(self) -> bytes:
        self._publisher = self._type = b""
        self.count = self.size = 0
        self._run_count = -1
        return self._out.take()

    def _continue_run(self, data_size: cython.Py_ssize_t) -> cython.int:
        is_long = self.count - max(0, self._run_count) > MAX_RUN_RECORDS
        if self.count and (is_long or self.size + data_size > MAX_RUN_BYTES):
            self._end_run()
            count = self.count
            self.finished.append((self.take(), count))
        if self._run_count < 0:
            self._run_count = self.count
            self._add_marker(kinds.ATOMIC_BEGIN)
        return 0

    def _end_run(self) -> cython.int:
        if self._run_count >= 0:
            self._run_count = -1
            self._add_marker(kinds.ATOMIC_END)
        return 0

    def _add_marker(self, kind: cython.int) -> cython.int:
        depth, self.atomic_depth = self.atomic_depth, 0
        self._append(kind, b"", 0, self._publisher, self._type, b"", 0, b"", 0)
        self.atomic_depth = depth
        return 0

    def _append(
        self,
        kind: cython.int,
        subject: cython.p_const_uchar,
        subject_size: cython.Py_ssize_t,
        publisher: bytes,
        typecode: bytes,
        contexts: cython.p_const_uchar,
        contexts_size: cython.Py_ssize_t,
        data: cython.p_const_uchar,
        data_size: cython.Py_ssize_t,
    ) -> cython.int:
        if self.atomic_depth:
            self._continue_run(data_size + contexts_size + len(typecode))
        out: Writer = self._out
        if self.count == 0:
            out.raw(self._prefix)
        flags: cython.int = _HAS_CONTEXTS if contexts_size else 0
        if publisher is not self._publisher:
            flags |= _HAS_PUBLISHER if publisher != self._publisher else 0
            self._publisher = publisher
        if typecode is not self._type:
            flags |= _HAS_TYPE if typecode != self._type else 0
            self._type = typecode
        head: cython.p_uchar = extend(out, 3)
        head[0] = kind
        head[1] = flags
        head[2] = subject_size
        put(out, subject, subject_size)
        if flags & _HAS_PUBLISHER:
            extend(out, 1)[0] = len(publisher)
            out.raw(publisher)
        if flags & _HAS_TYPE:
            write_varint(out, len(typecode))
            out.raw(typecode)
        if contexts_size:
            write_varint(out, contexts_size)
            put(out, contexts, contexts_size)
        write_varint(out, data_size)
        put(out, data, data_size)
        self.count += 1
        self.size = out.size
        return 0
