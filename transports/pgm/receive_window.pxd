cimport cython
from odsbus.transports.pgm.packets cimport Packet

@cython.final
cdef class ReceiveWindow:
    cdef readonly long long next, end
    cdef readonly object gaps
    cdef object _sender, _counters
    cdef Py_ssize_t _reorder_packets, _fragment_bytes
    cdef list _events, _fragments
    cdef dict _early
    cdef long long _searched

    cpdef handle_data(self, Packet packet, double now)
    cpdef handle_edges(self, long long trail, long long lead)
    cdef _deliver(self, Packet packet)
