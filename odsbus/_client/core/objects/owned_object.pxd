cimport cython
from odsbus._client.core.outbox cimport Outbox
from odsbus._protocol.values.attribute_store cimport AttributeStore

@cython.final
cdef class StampSource:
    cdef readonly object clock, now_us
    cdef object _rng

@cython.final
cdef class OwnedState(AttributeStore):
    cdef readonly bytes key
    cdef readonly str tag
    cdef public object epoch, ended, member, on_edit, on_written, reason
    cdef public int status, unanswered
    cdef public bint denied
    cdef Outbox _outbox
    cdef StampSource _source
    cdef bytes _prefix
    cdef bytes _history
    cdef long long _writes
    cdef double _interval_s, _written_at
    cdef Py_ssize_t _unmeasured_room

    cpdef set(self, object name, object value)
    cpdef check_owner(self)
    cpdef dict checked_changes(self, object attributes, object options)
    cpdef dict checked_attributes(self, object attributes)
    cpdef check_size(self, dict changes)
    cpdef write(self, dict changes, object options, bytes contexts)
    cdef _settle_conflict(self)
    cdef _count_write(self, bint keeps_status)
    cdef _measure(self, dict changes)
    cdef _note_size(self, Py_ssize_t size)
    cdef bytes _checked_name(self, object name)
