cimport cython
from odsbus._protocol.records cimport Cursor
from odsbus.daemons.host.clients.channel cimport ClientChannel

@cython.final
cdef class WatchFeed:
    cdef dict __dict__
    cdef readonly ClientChannel channel
    cdef readonly bint plain
    cdef frozenset _names
    cdef double _interval_s
    cdef readonly object filter

    cdef show_set(self, Cursor record, object value)
