cimport cython

@cython.final
cdef class DaemonSocket:
    cdef public object socket
    cdef readonly str problem
    cdef readonly int descriptor
    cdef readonly bytes unsent
    cdef readonly bint busy
    cdef public bint broken
    cdef Py_ssize_t _sent
    cdef object _core

    cpdef write(self)
    cpdef bint read(self) except -1
    cdef bint _exclusively(self, bint writing) except -1
    cdef bint _write(self) except -1
    cdef bint _read(self) except -1
