"""Moves many datagrams through a UDP socket with each system call."""

import os
from socket import IPPROTO_UDP

import cython
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.libc import errno
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.odsbus._libc import (
    CMSG_DATA,
    CMSG_FIRSTHDR,
    CMSG_LEN,
    CMSG_SPACE,
    cmsghdr,
    mmsghdr,
    msghdr,
    recvmmsg,
    sendmsg,
)
from cython.cimports.posix.uio import iovec

_UDP_SEGMENT = 103  # Linux's, which the socket module lacks.
_LARGEST_READ_BYTES = cython.declare(cython.Py_ssize_t, 65536)
_LARGEST_SEND_BYTES = cython.declare(cython.Py_ssize_t, 65000)
_DATAGRAMS_AT_ONCE = cython.declare(cython.Py_ssize_t, 128)
# The lengths of the arrays below, which must be written out there.
_READS_AT_ONCE = cython.declare(cython.int, 8)
_MAX_SEGMENTS = cython.declare(cython.Py_ssize_t, 64)


@cython.cclass
class BatchedSocket:
    """Reads one non-blocking socket, and writes to another, which is connected."""

    send_error = cython.declare(object, visibility="readonly")  # Why sending last failed, or None.
    _in_fd: cython.int
    _out_fd: cython.int
    _segmenting: cython.bint
    _buffer: bytes
    _messages = cython.declare(mmsghdr[8])
    _slots = cython.declare(iovec[8])
    _control_messages = cython.declare(cmsghdr[16])  # Per message: a header and its data.
    _pieces = cython.declare(iovec[64])

    def __init__(self, in_fd: int, out_fd: int) -> None:
        self.send_error = None
        self._in_fd, self._out_fd = in_fd, out_fd
        self._segmenting = True
        # Left unwritten, so that only the pages that datagrams reach are ever resident.
        self._buffer = PyBytes_FromStringAndSize(cython.NULL, _READS_AT_ONCE * _LARGEST_READ_BYTES)
        space: cython.p_char = self._buffer
        index: cython.Py_ssize_t
        for index in range(_READS_AT_ONCE):
            self._slots[index].iov_base = space + index * _LARGEST_READ_BYTES
            self._slots[index].iov_len = _LARGEST_READ_BYTES
            message = cython.address(self._messages[index].msg_hdr)
            message.msg_iov, message.msg_iovlen = cython.address(self._slots[index]), 1
            message.msg_control = cython.address(self._control_messages[2 * index])

    def forget_sockets(self) -> None:
        """Call before closing the sockets, since other files will reuse their descriptors."""
        self._in_fd = self._out_fd = -1

    def receive(self) -> list[bytes]:
        datagrams: list[bytes] = []
        count: cython.int = _READS_AT_ONCE
        index: cython.int
        while count == _READS_AT_ONCE and len(datagrams) < _DATAGRAMS_AT_ONCE:
            for index in range(_READS_AT_ONCE):
                self._messages[index].msg_hdr.msg_controllen = 2 * cython.sizeof(cmsghdr)
            count = recvmmsg(self._in_fd, self._messages, _READS_AT_ONCE, 0, cython.NULL)
            for index in range(count):
                self._split_segments(index, datagrams)
        return datagrams

    def send(self, datagrams: list[bytes]) -> None:
        """Datagrams of one size, and a shorter one after them, go in one system call."""
        start: cython.Py_ssize_t = 0
        while start < len(datagrams):
            count: cython.Py_ssize_t = self._gather(datagrams, start)
            failure: cython.int = self._send_pieces(count)
            if count > 1 and failure in (errno.EIO, errno.EINVAL, errno.EMSGSIZE):
                self._segmenting = False  # The device or the kernel lacks UDP segmentation.
                continue
            if failure not in (errno.EAGAIN, errno.ENOBUFS):
                self.send_error = repr(os.strerror(failure)) if failure else None
            start += count

    @cython.cfunc
    def _split_segments(self, index: cython.int, datagrams: list[bytes]) -> cython.int:
        data: cython.p_char = cython.cast(cython.p_char, self._slots[index].iov_base)
        total: cython.int = self._messages[index].msg_len
        size: cython.int = total
        control = CMSG_FIRSTHDR(cython.address(self._messages[index].msg_hdr))
        if control:  # The kernel has joined several datagrams of this size.
            memcpy(cython.address(size), CMSG_DATA(control), cython.sizeof(size))
        while 0 < size < total:
            datagrams.append(PyBytes_FromStringAndSize(data, size))
            data += size
            total -= size
        datagrams.append(PyBytes_FromStringAndSize(data, total))
        return 0

    @cython.cfunc
    def _gather(self, datagrams: list[bytes], start: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Point `_pieces` at the datagrams that one system call can send. Returns their count."""
        size: cython.Py_ssize_t = len(datagrams[start])
        most: cython.Py_ssize_t = min(len(datagrams) - start, _MAX_SEGMENTS)
        most = min(most, _LARGEST_SEND_BYTES // max(1, size)) if self._segmenting else 1
        count: cython.Py_ssize_t = 0
        while count < max(1, most):
            datagram: bytes = datagrams[start + count]
            if len(datagram) > size:
                break
            self._pieces[count].iov_base = cython.cast(cython.p_char, datagram)
            self._pieces[count].iov_len = len(datagram)
            count += 1
            if len(datagram) < size:
                break
        return count

    @cython.cfunc
    def _send_pieces(self, count: cython.Py_ssize_t) -> cython.int:
        """Returns the error's number, or 0."""
        message = cython.declare(msghdr)
        space = cython.declare(cmsghdr[2])
        memset(cython.address(message), 0, cython.sizeof(message))
        message.msg_iov, message.msg_iovlen = self._pieces, count
        if count > 1:
            size: cython.ushort = self._pieces[0].iov_len
            memset(space, 0, cython.sizeof(space))
            message.msg_control, message.msg_controllen = space, CMSG_SPACE(cython.sizeof(size))
            control = CMSG_FIRSTHDR(cython.address(message))
            control.cmsg_level, control.cmsg_type = IPPROTO_UDP, _UDP_SEGMENT
            control.cmsg_len = CMSG_LEN(cython.sizeof(size))
            memcpy(CMSG_DATA(control), cython.address(size), cython.sizeof(size))
        if sendmsg(self._out_fd, cython.address(message), 0) < 0:
            return errno.errno  # type: ignore[no-any-return]
        return 0
