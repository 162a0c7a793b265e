cimport cython
from odsbus._protocol.records cimport Cursor
from odsbus._protocol.values.attribute_store cimport AttributeStore

@cython.final
cdef class RealPublisher(AttributeStore):
    cdef public object following
    cdef public list watches
    cdef object _claim
    cdef bint _is_live
    cdef long long _writes
    cdef public object key, source, absent, seeded_at, is_second_hand
    cdef public object values_from, kept_from, charged, is_of_group
    cdef public bint has_unshown_changes

    cdef int handle_change(self, Cursor record) except -1
