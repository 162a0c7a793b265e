cimport cython
from odsbus.transports.pgm.transmit_window cimport TransmitWindow

@cython.final
cdef class Sender:
    cdef readonly TransmitWindow window
    cdef readonly long long queued_end
    cdef readonly bint backed_up
    cdef readonly double tail_at
    cdef unsigned long long _incarnation
    cdef object _limits, _counters
    cdef list _queue
    cdef long long _window_packets
    cdef double _floor_at, _packet_floor_s, _message_floor_s, _tail_s
    cdef double _repeat_at, _lossy_until

    cpdef enqueue(self, bytes payload, long long messages, int port, int packet_bytes)
    cpdef list poll_data(self, double allow, double now)
    cpdef list poll_repeat(self, double now)
    cpdef double poll_deadline(self, double allow) noexcept
