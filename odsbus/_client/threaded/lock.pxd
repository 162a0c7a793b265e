cimport cython

@cython.final
cdef class _Turn:
    cdef unsigned long thread
    cdef void* signal

@cython.final
cdef class Lock:
    cdef unsigned long _owner
    cdef Py_ssize_t _depth
    cdef list _waiting

    cpdef bint acquire(self) except -1
    cpdef bint release(self) except -1
    cdef Py_ssize_t release_all(self) except -1
    cdef bint regain(self, Py_ssize_t depth) except -1
    cdef bint _await_turn(self, unsigned long thread) except -1
