cimport cython
from odsbus._client.core.outbox cimport Outbox
from odsbus._protocol.values.attribute_store cimport AttributeStore

@cython.final
cdef class OwnedState(AttributeStore):
    cdef readonly bytes key
    cdef readonly str tag
    cdef public object epoch, ended, before_write
    cdef public int status, unanswered
    cdef public bint denied
    cdef Outbox _outbox
    cdef bytes _prefix
    cdef bytes _history
    cdef long long _writes
    cdef Py_ssize_t _size_bound

    cpdef set(self, object name, object value)
    cdef _check_owner(self)
    cdef _count_write(self)
    cdef _check_size(self, dict changes)
    cdef dict _copied(self, object attributes)
    cdef bytes _checked_name(self, object name)
