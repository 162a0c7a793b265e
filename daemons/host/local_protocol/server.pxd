cimport cython
from odsbus.daemons.host.clients.connection cimport Connection
from odsbus.daemons.host.forwarding.from_clients cimport ClientForwarder

@cython.final
cdef class LocalServer:
    cdef dict __dict__
    cdef readonly dict connections, unwritten
    cdef ClientForwarder _from_clients
    cdef double _lease_s

    cpdef handle_bytes(self, object number, bytes data, double now)
