from odsbus._codec.attributes cimport Attributed

cdef class Written(Attributed):
    cdef public object writer
    cdef public int marked
    cdef bytes _history
    cdef long long _writes

cdef class Followed(Attributed):
    cdef public object following
    cdef public list watches
    cdef object _claim
    cdef bint _is_live
    cdef long long _writes
