# What the data path needs of the C library and of Python, and Cython does not declare.

from posix.time cimport itimerspec, timespec
from posix.uio cimport iovec

cdef extern from "pythread.h" nogil:
    int PyThread_acquire_lock_timed(void* lock, long long wait_us, int interruptible)

cdef extern from "<sys/socket.h>" nogil:
    enum: MSG_NOSIGNAL
    struct msghdr:
        iovec* msg_iov
        size_t msg_iovlen
        void* msg_control
        size_t msg_controllen
    struct mmsghdr:
        msghdr msg_hdr
        unsigned int msg_len
    struct cmsghdr:
        size_t cmsg_len
        int cmsg_level
        int cmsg_type
    size_t CMSG_LEN(size_t size)
    size_t CMSG_SPACE(size_t size)
    unsigned char* CMSG_DATA(cmsghdr* header)
    cmsghdr* CMSG_FIRSTHDR(msghdr* message)
    ssize_t recv(int descriptor, void* data, size_t size, int flags)
    ssize_t send(int descriptor, const void* data, size_t size, int flags)
    ssize_t sendmsg(int descriptor, const msghdr* message, int flags)
    int recvmmsg(int descriptor, mmsghdr* messages, unsigned int count, int flags, timespec* wait)

cdef extern from "<poll.h>" nogil:
    enum: POLLIN, POLLOUT
    struct pollfd:
        int fd
        short events
        short revents
    int ppoll(pollfd* watched, unsigned long count, const timespec* wait, const void* signals)

cdef extern from "<sys/epoll.h>" nogil:
    enum: EPOLLOUT
    ctypedef union epoll_data_t:
        int fd
    struct epoll_event:
        unsigned int events
        epoll_data_t data
    int epoll_wait(int descriptor, epoll_event* events, int count, int wait_ms)

cdef extern from "<time.h>" nogil:
    enum: CLOCK_BOOTTIME

cdef extern from "<sys/timerfd.h>" nogil:
    enum: TFD_CLOEXEC
    int timerfd_create(int clock, int flags)
    int timerfd_settime(int descriptor, int flags, const itimerspec* new, itimerspec* old)
