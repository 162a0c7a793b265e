from odsbus._codec.buffer cimport Reader
from odsbus._codec.typecode cimport TypeCode

cpdef object read_value(Reader reader, TypeCode code, int depth=*)
cpdef object read_any(Reader reader, int depth=*)
