cimport cython
from odsbus.transports.pgm.lease cimport PeerLease
from odsbus.transports.pgm.packets cimport Packet
from odsbus.transports.pgm.peer cimport Peer
from odsbus.transports.pgm.sender cimport Sender
from odsbus.transports.pgm.receive_window cimport ReceiveWindow

@cython.final
cdef class Engine:
    cdef dict __dict__
    cdef readonly Sender sender
    cdef readonly object counters
    cdef object _path, _heartbeats
    cdef int _port, _packet_bytes
    cdef list _events, _outgoing
    cdef dict _peers, _touched, _repairing
    cdef public bint has_caught_up
    cdef bint _holding
    cdef double _late_s, _allow, _review_at

    cpdef send(self, bytes payload, long long messages=*)
    cpdef bint is_heartbeat_due(self, double now) except -1
    cpdef hold(self, bint holding)
    cpdef handle_datagram(self, bytes datagram, double now)
    cpdef list poll_events(self, double now)
    cpdef list poll_data(self, double now)
    cpdef list poll_datagrams(self, double now)
    cpdef double poll_deadline(self) except? -1
    cdef _follow_up(self, Peer peer, double now)
