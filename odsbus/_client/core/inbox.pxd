from odsbus._protocol.records cimport Cursor

cdef int fill_slot(object event, object slot, object value) except? -1

cdef class Inbox:
    cdef readonly dict spec
    cdef public object channel, ended, on_ready, filter
    cdef readonly bint is_catching_up
    cdef public bint keeps_types
    cdef readonly object _connection
    cdef object _clock, _chunks, _chunk_channel, _final_error
    cdef double _credited_at, _cursor_sent_at
    cdef bint _at_credit_step, _is_listed_as_unread
    cdef int _outages
    cdef Cursor _cursor
    cdef Py_ssize_t _read_records, _read_bytes
    cdef bytes _publisher
    cdef str _publisher_text

    cpdef object pop(self)
    cdef _start(self, object chunk)
    cdef _credit_if_due(self)
    cdef _send_credit(self)
    cpdef _discard(self)
    cpdef object _daemon_lost(self)
    cdef object _last_gap(self)
    cdef object _undecodable(self, str reason)
    cpdef object _read(self, Cursor record)
    cpdef object _message(self, Cursor record, object ack, bint redelivered)
