from odsbus._protocol.records cimport Cursor

cdef class AttributeStore:
    cdef dict _decoded
    cdef unsigned char* _recent
    cdef int _recent_size
    cdef bint _flattens

    cdef bint replace(self, Cursor change) except -1
    cdef put(self, Cursor change, object value)
    cpdef dict copy_attributes(self)
    cdef object all_decoded(self)
    cdef int _find(self, const unsigned char* name, int size) noexcept
