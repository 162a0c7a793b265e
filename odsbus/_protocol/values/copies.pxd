cdef object copied_value(object value)
