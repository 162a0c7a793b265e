cimport cython

from odsbus.transports.pgm.engine cimport Engine
from odsbus.transports.security.sealing cimport Sealer

@cython.final
cdef class NetworkStack:
    cdef dict __dict__
    cdef readonly Sealer sealer
    cdef public double due_at
    cdef Engine _engine
    cdef object _peers, _duplicates
    cdef int _port
    cdef bint _is_migrating

    cpdef handle_datagrams(self, list[bytes] datagrams, int lan, double now)
