from odsbus._client.core.outbox cimport Outbox
from odsbus._client.daemon_socket cimport DaemonSocket

cdef class Driver:
    cdef object __weakref__
    cdef readonly object core, path
    cdef readonly Outbox outbox
    cdef readonly DaemonSocket daemon_socket
    cdef readonly list transactions
    cdef object _given_path, _give_up_at, _program
    cdef str _problem
