cimport cython
from odsbus.transports.pgm.lease cimport PeerLease
from odsbus.transports.pgm.receive_window cimport ReceiveWindow

@cython.final
cdef class Peer:
    cdef dict __dict__
    cdef readonly object incarnation
    cdef readonly ReceiveWindow window
    cdef readonly PeerLease lease
    cdef public double ack_at
    cdef public bint final
