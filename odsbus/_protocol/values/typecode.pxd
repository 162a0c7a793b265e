cimport cython
from odsbus._protocol.values.cdr cimport Reader

@cython.final
cdef class TypeCode:
    cdef readonly unsigned int kind
    cdef readonly str id
    cdef readonly list names
    cdef readonly list members
    cdef readonly TypeCode content
    cdef readonly Py_ssize_t length
    cdef readonly dict cases
    cdef readonly TypeCode default

cpdef TypeCode read_typecode(Reader reader)
cdef object read_discrete(Reader reader, TypeCode code)
