cimport cython

cpdef bytes frame(int kind, bytes body)
cpdef bytes events_frame(unsigned int channel, double sent_at, bytes records)
cdef long long read_events_header(bytes body, double* sent_at) except -2

@cython.final
cdef class Framer:
    cdef list _pieces
    cdef Py_ssize_t _lacking

    cpdef list feed(self, bytes data)
