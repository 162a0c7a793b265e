cimport cython
from odsbus._protocol.frames cimport Framer
from odsbus.daemons.host.clients.published_subjects cimport PublishedSubjects

@cython.final
cdef class Connection:
    cdef dict __dict__
    cdef readonly object number, inbox
    cdef readonly Framer framer
    cdef readonly PublishedSubjects subjects
    cdef public object access_check
    cdef public bytes publisher
    cdef public bint welcomed, closed, has_sent_messages
    cdef public double heard_at
    cdef public long long unframed_bytes, received, taken, taken_told, published, backlog_bytes
    cdef public list output
    cdef public Py_ssize_t unsent_bytes
    cdef dict _unwritten

    cpdef send(self, bytes frame)
    cpdef send_events(self, bytes frame)
