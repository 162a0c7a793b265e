cimport cython

@cython.final
cdef class NetworkForwarder:
    cdef dict __dict__
    cdef object _subscriptions, _own
    cdef dict _watched, _watches
    cdef bint _is_in_run

    cpdef deliver(self, object source, bytes payload)
    cdef _route(self, object source, bytes records, Py_ssize_t start)
