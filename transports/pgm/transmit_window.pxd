cimport cython

@cython.final
cdef class TransmitWindow:
    cdef readonly long long trail, end, size_bytes
    cdef object _limits, _bursts
    cdef long long _max_bytes
    cdef dict _packets, _repaired_at
    cdef double _last_freed_sent_at

    cpdef add(self, list[bytes] packets, double now)
    cdef _free_oldest(self)
