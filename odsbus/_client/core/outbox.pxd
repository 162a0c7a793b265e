cimport cython
from odsbus._protocol.records cimport Batch, Cursor

@cython.final
cdef class Outbox:
    cdef readonly bint connected, used, waiting, has_whole_frame, full
    cdef public bint closed
    cdef public object denied
    cdef object _permitted, _refuse
    cdef set _subjects
    cdef Batch _batch, _scratch
    cdef bint _batch_has_messages
    cdef list _frames
    cdef Py_ssize_t _queued_bytes, _buffer_bytes
    cdef long long _window, _sent, _taken, _safe, _last_message_end

    cpdef bytes permitted(self, object subject)
    cpdef Py_ssize_t publish(self, object subject, object value, object headers) except -1
    cpdef Py_ssize_t add(self, int kind, bytes subject, object value, bytes contexts=*) except -1
    cdef Cursor encoded(self, int kind, bytes subject, object value, bytes contexts)
    cdef add_change(self, Cursor change)
    cpdef add_records(self, bytes records, bint only_buffered=*)
    cpdef poll_frames(self, list[bytes] out)
    cdef Py_ssize_t _add_while_away(self, int kind, bytes subject, object value, bytes contexts) except -1
    cdef _added(self, int kind)
    cdef _end_frame(self)
    cdef _update_flags(self)
