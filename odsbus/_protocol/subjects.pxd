cdef str problem_of(const unsigned char* text, Py_ssize_t size, bint wildcards)
cdef str problem_to_publish(const unsigned char* subject, Py_ssize_t size)
cpdef bytes check_publishable(object subject)
