cimport cython
from odsbus._protocol.records cimport Batch
from odsbus.transports.pgm.engine cimport Engine

@cython.final
cdef class Stream:
    cdef readonly Batch batch
    cdef Engine _engine
    cdef readonly object sent, looped_back
    cdef list _ended, _sent, _looped_back
    cdef Py_ssize_t _wrapped

    cpdef cut(self)
    cpdef send(self)
    cdef _put(self, bytes payload, Py_ssize_t count)
