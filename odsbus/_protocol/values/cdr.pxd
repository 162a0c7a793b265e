cimport cython
from libc.string cimport memcpy

cdef extern from "Python.h":
    const bint PY_LITTLE_ENDIAN

@cython.final
cdef class Writer:
    cdef unsigned char* data
    cdef readonly Py_ssize_t size
    cdef Py_ssize_t capacity
    cdef public Py_ssize_t origin
    cdef readonly bint big_endian

    cdef int _grow(self, Py_ssize_t capacity) except -1
    cpdef int raw(self, bytes data) except -1
    cpdef int align(self, Py_ssize_t width) except -1
    cpdef int number(self, unsigned long long value, Py_ssize_t width) except -1
    cpdef int octets(self, bytes data) except -1
    cpdef int string(self, str text) except -1
    cpdef int clear(self) except -1
    cpdef bytes take(self)

@cython.final
cdef class Reader:
    cdef bytes source
    cdef const unsigned char* data
    cdef readonly Py_ssize_t position
    cdef readonly Py_ssize_t end
    cdef Py_ssize_t origin
    cdef public bint big_endian
    cdef Py_ssize_t containers
    cdef bint flattens
    cdef bytearray cleared

    cdef int aim(self, bytes source, Py_ssize_t start, Py_ssize_t end) except -1
    cdef int _end_too_soon(self) except -1
    cdef int _clear(self, Py_ssize_t start, Py_ssize_t count) except -1
    cdef Py_ssize_t _rest_of_varint(self, Py_ssize_t value) except -1
    cpdef bytes raw(self, Py_ssize_t count)
    cpdef int align(self, Py_ssize_t width) except -1
    cpdef unsigned long long number(self, Py_ssize_t width) except? 0xBAD
    cpdef Py_ssize_t count(self) except -1
    cpdef bytes octets(self)
    cpdef str string(self)
    cpdef Reader encapsulation(self)

cdef str utf8(const unsigned char* start, Py_ssize_t size)

# These run several times for each message. Here, they are inlined into every module that uses them.

cdef inline unsigned char* extend(Writer out, Py_ssize_t count) except NULL:
    """Add `count` bytes for the caller to fill."""
    cdef Py_ssize_t start = out.size
    if start + count >= out.capacity:
        out._grow(max(2 * out.capacity, start + count + 64))
    out.size = start + count
    return out.data + start

cdef inline int put(Writer out, const void* source, Py_ssize_t count) except -1:
    if count:
        memcpy(extend(out, count), source, count)
    return 0

cdef inline int write_varint(Writer out, Py_ssize_t value) except -1:
    while value > 0x7F:
        extend(out, 1)[0] = (value & 0x7F) | 0x80
        value >>= 7
    extend(out, 1)[0] = value
    return 0

cdef inline int write_number(Writer out, unsigned long long value, Py_ssize_t width) except -1:
    """Write the low `width` bytes of `value`; `width` is 1, 2, 4 or 8."""
    if (out.size - out.origin) & (width - 1):
        out.align(width)
    cdef unsigned char* target = extend(out, width)
    cdef Py_ssize_t index
    if PY_LITTLE_ENDIAN and not out.big_endian:
        memcpy(target, &value, width)
    else:
        for index in range(width):
            target[width - 1 - index if out.big_endian else index] = value >> (8 * index) & 0xFF
    return 0

cdef inline const unsigned char* advance(Reader reader, Py_ssize_t count) except NULL:
    if count < 0 or count > reader.end - reader.position:
        reader._end_too_soon()
    reader.position += count
    return reader.data + reader.position - count

cdef inline Py_ssize_t read_varint(Reader reader) except -1:
    cdef Py_ssize_t first = advance(reader, 1)[0]
    return first if first < 0x80 else reader._rest_of_varint(first & 0x7F)

cdef inline unsigned long long read_number(Reader reader, Py_ssize_t width) except? 0xBAD:
    cdef Py_ssize_t padding = (reader.origin - reader.position) & (width - 1)
    cdef const unsigned char* start = advance(reader, padding + width) + padding
    cdef unsigned long long value = 0
    cdef Py_ssize_t index
    if reader.cleared is not None:
        reader._clear(reader.position - width - padding, padding)
    if PY_LITTLE_ENDIAN and not reader.big_endian:
        memcpy(&value, start, width)
    else:
        for index in range(width):
            value = value << 8 | start[index if reader.big_endian else width - 1 - index]
    return value
