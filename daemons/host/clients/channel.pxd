cimport cython
from odsbus._protocol.records cimport Batch, Cursor
from odsbus.daemons.host.clients.connection cimport Connection
from odsbus.daemons.host.clock cimport Clock

@cython.final
cdef class Backlogs:
    cdef readonly Clock clock
    cdef readonly object settings
    cdef object _advisories
    cdef readonly double check_at
    cdef readonly dict behind, throttling
    cdef readonly int atomic_depth
    cdef public long long gaps
    cdef list _filling, _in_run
    cdef long long _most_user_bytes

    cpdef flush(self)

@cython.final
cdef class ClientChannel:
    cdef readonly unsigned int number
    cdef readonly Connection connection
    cdef readonly dict spec
    cdef readonly bint mute, slow
    cdef readonly Py_ssize_t overflows, credited_records, backlog_records, backlog_bytes
    cdef object _user, _waiting
    cdef Backlogs _backlogs
    cdef Batch _batch
    cdef Py_ssize_t _wrapped, _sent_bytes, _sample_records, _sample_bytes
    cdef double _max_age_s, _sample_at, _slow_since, _queued_at, _unanswered_since
    cdef bint _named, _is_watch

    cpdef copy(self, Cursor record)
    cpdef flush(self)
    cdef _queue(self, bytes records, Py_ssize_t count)
    cdef int _join_run(self) except -1
    cdef int _added(self) except -1
    cdef int _send(self, bytes frame) except -1
    cdef bint _over_limit(self, Py_ssize_t more) except -1
    cdef int _overflow(self, str why) except -1
    cdef int _account(self, Py_ssize_t records, Py_ssize_t size) except -1
