cimport cython
from odsbus._client.threaded.lock cimport Lock
from odsbus._client.core.objects.owned_object cimport OwnedState
from odsbus._client.driver_base cimport Driver

@cython.final
cdef class ThreadedDriver(Driver):
    cdef public object on_tick
    cdef readonly bint inherited
    cdef Lock _lock
    cdef list _controls
    cdef object _changed, _maintenance_wanted
    cdef unsigned long _reader
    cdef int _followers, _wake_fd
    cdef bint _lingering, _close_wanted
    cdef double _published_at, _written_at, _ticked_at, _maintained_at, _tick_s

    cdef set_attribute(self, OwnedState owned, object name, object value)
    cpdef take(self, object pop)
    cpdef wait(self, object ready, object timeout=*)
    cpdef wake_maintenance(self)
    cdef _begin_change(self)
    cdef _after_publishing(self)
    cdef _write(self)
    cdef _wait(self, object ready, double deadline)
    cdef _wake(self)
    cdef _catch_up(self)
    cdef _follow(self, double timeout_s)
    cdef _read(self, double timeout_s)
    cdef _handle_change(self)
