cimport cython
from odsbus.daemons.host.clients.channel cimport Backlogs
from odsbus.daemons.host.local_protocol.server cimport LocalServer
from odsbus.daemons.host.clients.connection cimport Connection
from odsbus.daemons.host.clock cimport Clock
from odsbus.daemons.host.forwarding.from_network cimport NetworkForwarder
from odsbus.daemons.host.forwarding.from_clients cimport ClientForwarder
from odsbus.daemons.host.stream cimport Stream
from odsbus.transports.pgm.engine cimport Engine
from odsbus.transports.pgm.events cimport Delivered

@cython.final
cdef class Host:
    cdef dict __dict__
    cdef readonly Engine engine
    cdef readonly Clock clock
    cdef readonly ClientForwarder from_clients
    cdef readonly LocalServer server
    cdef readonly object advisories, disk, ledger_queue, roster
    cdef readonly bint ready, stopped
    cdef public double deadline
    cdef Stream _stream
    cdef Backlogs _backlogs
    cdef NetworkForwarder _from_network
    cdef object _requests, _expected, _registration, _snapshots, _unmerged
    cdef object _snapshot_server, _own_server, _owners_jobs, _publishers_jobs, _cleanup_jobs
    cdef dict _circuits, _sources
    cdef double _review_at, _report_own_at, _linger_until, _stall_s
    cdef bint _may_owe_synced, _wire_was_free

    cpdef set_time(self, double now)
    cpdef list forward(self, double now)
    cpdef list attend(self, double now)
    cpdef list poll_output(self)
    cdef _handle_event(self, object event, double now)
    cdef double _work(self, bint wire_is_free, double now) except? -1
