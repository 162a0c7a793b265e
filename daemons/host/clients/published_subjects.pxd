cimport cython

@cython.final
cdef class PublishedSubjects:
    cdef unsigned int* _slots
    cdef int _count

    cdef int add(self, const unsigned char* subject, Py_ssize_t size) except -1
    cdef unsigned int _place_of(self, unsigned int digest) noexcept
