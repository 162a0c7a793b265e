cimport cython

@cython.final
cdef class PeerLease:
    cdef readonly double current_at
    cdef public bint lapsed
    cdef public object freshness
    cdef double _started_at, _measured_at
    cdef list _checkpoints

    cpdef handle_progress(self, long long delivered_end)
