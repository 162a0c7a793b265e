cimport cython
from odsbus._protocol.values.cdr cimport Reader, Writer
from odsbus._protocol.values.typecode cimport TypeCode

@cython.final
cdef class Cursor:
    cdef Reader _records
    cdef Reader _value
    cdef TypeCode _code
    cdef readonly int kind
    cdef public bytes publisher
    cdef const unsigned char* _subject
    cdef Py_ssize_t _subject_size
    cdef bytes _type
    cdef const unsigned char* _contexts
    cdef readonly Py_ssize_t contexts_size
    cdef const unsigned char* _data
    cdef readonly Py_ssize_t data_size

    cdef _open(self, bytes records, Py_ssize_t start)
    cpdef flatten(self, bint flattens)
    cpdef bint next(self) except -1
    cdef bint is_on_last(self) noexcept
    cpdef bytes subject(self)
    cpdef str subject_text(self)
    cpdef bytes key(self)
    cpdef str tag(self)
    cpdef str attribute(self)
    cpdef object value(self)
    cpdef dict attributes(self)
    cpdef bytes context(self, int wanted)
    cpdef bytes stamp(self)
    cdef const unsigned char* stamp_of_write(self) noexcept
    cpdef bint is_plain(self) noexcept
    cpdef list removed(self)
    cpdef bint keeps_status(self) except -1
    cdef int attribute_size(self) noexcept
    cdef int _locate(self, Py_ssize_t* domain_end, Py_ssize_t* tag_end) except -1

cdef Cursor cursor_on(bytes records, Py_ssize_t start)
cpdef bytes new_stamp_context(long long revision, long long time)

@cython.final
cdef class Batch:
    cdef Writer _out
    cdef bytes _prefix
    cdef bytes _publisher
    cdef bytes _type
    cdef readonly Py_ssize_t count
    cdef readonly Py_ssize_t size
    cdef readonly int atomic_depth
    cdef readonly list finished
    cdef Py_ssize_t _run_count

    cpdef Py_ssize_t add(self, int kind, bytes subject, object value, bytes contexts=*, bytes publisher=*) except -1
    cpdef int copy(self, Cursor record) except -1
    cpdef int extend(self, Cursor record, bytes contexts) except -1
    cpdef bytes take(self)
    cdef int _continue_run(self, Py_ssize_t data_size) except -1
    cdef int _end_run(self) except -1
    cdef int _add_marker(self, int kind) except -1
    cdef int _append(
        self,
        int kind,
        const unsigned char* subject,
        Py_ssize_t subject_size,
        bytes publisher,
        bytes typecode,
        const unsigned char* contexts,
        Py_ssize_t contexts_size,
        const unsigned char* data,
        Py_ssize_t data_size,
    ) except -1
