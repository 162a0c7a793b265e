cimport cython

@cython.final
cdef class FreshnessReport:
    cdef readonly double sent_at, expires_at, due_at, first_due_at
    cdef readonly dict late
    cdef double _lease_s, _due_s
