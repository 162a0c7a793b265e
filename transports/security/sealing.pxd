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
    cdef dict _keys, _owners
    cdef readonly list key_packets
    cdef readonly dict _sessions, _unjoined
    cdef object _sealing_key, _session_hash
    cdef unsigned long long _counter

    cpdef list seal(self, list[bytes] datagrams)
    cpdef list open(self, list[bytes] datagrams, int port)
    cpdef follow(self, object peers)
    cdef bytes _open(self, bytes datagram, int port)
