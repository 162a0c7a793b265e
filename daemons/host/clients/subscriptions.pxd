cimport cython

@cython.final
cdef class Subscriptions:
    cdef readonly dict channels
    cdef readonly Py_ssize_t on_objects
    cdef dict _cache, _results
    cdef object _trie

    cpdef tuple find(self, bytes subject)
