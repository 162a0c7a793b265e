cimport cython

@cython.final
cdef class Report:
    cdef readonly double sent_at, expires_at, due_at, first_due_at
    cdef readonly dict late
    cdef double _lease_s, _due_s
