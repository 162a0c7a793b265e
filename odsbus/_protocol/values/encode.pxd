from odsbus._protocol.values.cdr cimport Writer

cpdef bytes write_value(Writer out, object value, int depth=*)
cpdef int write_any(Writer out, object value, int depth=*) except -1
cdef bint is_scalar(object value) noexcept
