cimport cython

@cython.final
cdef class Packet:
    cdef readonly int type, port
    cdef readonly unsigned long long incarnation
    cdef readonly unsigned int number, trail, lead, offset, total
    cdef readonly bytes address, payload
    cdef readonly object options

cpdef int signed_distance(long long number, long long origin) noexcept
cpdef Packet read_packet(bytes datagram)
cpdef list write_data(
    unsigned long long incarnation,
    int port,
    unsigned long long number,
    unsigned long long trail,
    bytes payload,
    Py_ssize_t packet_bytes,
)
cpdef tuple split(bytes packet)
cpdef bytes join(bytes head, bytes payload)
cpdef bytes add_seal(bytes head, bytes seal, bytes payload)
cpdef tuple remove_seal(bytes datagram)
