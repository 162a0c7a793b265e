from odsbus._protocol.records cimport Cursor

cdef class AttributeStore:
    cdef dict _decoded, _times
    cdef unsigned char* _recent
    cdef int _recent_size
    cdef bint _flattens
    cdef public bint is_batched
    cdef readonly long long revision
    cdef long long _time

    cpdef load(self, dict attributes, bytes stamp)
    cpdef merge(self, Cursor record, dict changes)
    cdef merge_write(self, dict changes, long long revision, long long time)
    cdef bint replace(self, Cursor change) except -1
    cdef bint can_replace(self, Cursor change) except -1
    cdef unsigned char* _place_for(self, Cursor change, int name_size) except? NULL
    cdef put(self, Cursor change, object value)
    cpdef dict copy_attributes(self)
    cdef object all_decoded(self)
    cdef dict _own_times(self)
    cdef int _find(self, const unsigned char* name, int size) noexcept
