cimport cython
from odsbus.daemons.host.channels cimport Backlogs
from odsbus.daemons.host.clients cimport Clients
from odsbus.daemons.host.connection cimport Connection
from odsbus.daemons.host.inbound cimport Inbound
from odsbus.daemons.host.intake cimport Intake
from odsbus.daemons.host.stream cimport Stream
from odsbus.transports.pgm.engine cimport Engine
from odsbus.transports.pgm.events cimport Delivered

@cython.final
cdef class Host:
    cdef dict __dict__
    cdef readonly Engine engine
    cdef readonly Backlogs backlogs
    cdef readonly Intake intake
    cdef readonly Clients clients
    cdef readonly object advisories, answerer, desk, disk, registration, roster, unmerged
    cdef readonly bint ready, stopped
    cdef public double deadline
    cdef Stream _stream
    cdef Inbound _inbound
    cdef object _asks, _own, _own_answerer, _parts, _owners_jobs, _publishers_jobs, _chores
    cdef object _expected
    cdef dict _circuits, _sources
    cdef double _review_at, _note_at, _linger_until, _stall_s
    cdef bint _unsettled, _wire_was_free

    cpdef set_time(self, double now)
    cpdef list forward(self, double now)
    cpdef list attend(self, double now)
    cpdef list poll_output(self)
    cdef _handle_event(self, object event, double now)
    cdef double _work(self, bint on_the_wire, double now) except? -1
