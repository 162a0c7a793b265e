cimport cython
from odsbus._protocol.records cimport Cursor
from odsbus._protocol.values.attribute_store cimport AttributeStore

@cython.final
cdef class OwnedEntry(AttributeStore):
    cdef public object writer
    cdef public int marked
    cdef public bint is_timed
    cdef public double written_at, interval_s
    cdef bytes _history
    cdef long long _writes
    cdef public object key, epoch, owner, size, grown, reason

    cdef bint apply(self, Cursor record, object make_room) except -1
