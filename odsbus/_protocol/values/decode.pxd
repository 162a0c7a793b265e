from odsbus._protocol.values.cdr cimport Reader
from odsbus._protocol.values.typecode cimport TypeCode

cpdef object read_value(Reader reader, TypeCode code, int depth=*)
cpdef object read_any(Reader reader, int depth=*)
