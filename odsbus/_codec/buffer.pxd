cimport cython

@cython.final
cdef class Writer:
    cdef unsigned char* data
    cdef readonly Py_ssize_t size
    cdef Py_ssize_t capacity
    cdef public Py_ssize_t origin
    cdef readonly bint big_endian

    cdef unsigned char* extend(self, Py_ssize_t count) except NULL
    cdef int _grow(self, Py_ssize_t capacity) except -1
    cdef int put(self, const void* source, Py_ssize_t count) except -1
    cdef int varint(self, Py_ssize_t value) except -1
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

    cdef int aim(self, bytes source, Py_ssize_t start, Py_ssize_t end) except -1
    cdef const unsigned char* advance(self, Py_ssize_t count) except NULL
    cdef Py_ssize_t varint(self) except -1
    cpdef bytes raw(self, Py_ssize_t count)
    cpdef int align(self, Py_ssize_t width) except -1
    cpdef unsigned long long number(self, Py_ssize_t width) except? 0xBAD
    cpdef Py_ssize_t count(self) except -1
    cpdef bytes octets(self)
    cpdef str string(self)
    cpdef Reader encapsulation(self)

cdef str utf8(const unsigned char* start, Py_ssize_t size)
