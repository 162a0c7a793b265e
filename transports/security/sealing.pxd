cimport cython

@cython.final
cdef class _PeerSession:
    cdef bytes session
    cdef object cipher
    cdef unsigned long long newest
    cdef bytearray _seen

    cdef bint is_new(self, unsigned long long number) except -1

@cython.final
cdef class Sealer:
    cdef dict __dict__
    cdef dict _keys
    cdef readonly dict _sessions, _unjoined
    cdef bytes _session
    cdef unsigned long long _counter
    cdef long long _session_packets_left

    cpdef list seal(self, list[bytes] datagrams)
    cpdef list open(self, list[bytes] datagrams, int port)
    cpdef follow(self, object peers)
    cdef bytes _open(self, bytes datagram, int port)
