cimport cython
from odsbus.daemons.host.clients.channel cimport Backlogs
from odsbus.daemons.host.clients.connection cimport Connection
from odsbus.daemons.host.clock cimport Clock
from odsbus.daemons.host.stream cimport Stream
from odsbus.transports.pgm.engine cimport Engine

@cython.final
cdef class ClientForwarder:
    cdef readonly dict waiting, flushing, restoring
    cdef readonly long long messages
    cdef public bint granting
    cdef Engine _engine
    cdef Stream _stream
    cdef Backlogs _backlogs
    cdef Clock _clock
    cdef readonly object handlers, protocol_violated, purged
    cdef object _owners, _restoration, _unmerged, _make_room, _overdue, _batch
    cdef double _floor_at, _floor_messages_per_s
    cdef Py_ssize_t _budget
    cdef list _flush_numbers

    cpdef receive(self, Connection connection, bytes records, double now)
    cpdef double poll_deadline(self) noexcept
    cpdef run(self, double now, bint sharing)
    cdef Py_ssize_t _take_frame(self, Connection connection, double now) except -1
    cdef Py_ssize_t _admit(self, Connection connection, bytes records, double now) except -1
