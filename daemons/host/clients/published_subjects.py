"""Which subjects a client has published, for `odsbus why`.

Every message is noted, so a subject is kept only as a hash in a flat table.
"""

import cython
from cython.cimports.cpython.mem import PyMem_Calloc, PyMem_Free
from cython.cimports.libc.string import memcpy, memset

_MOST = cython.declare(cython.int, 4096)  # One more, and all are forgotten.
_SLOTS = cython.declare(cython.uint, 8192)
_MULTIPLIER = cython.declare(cython.ulonglong, 0x9E3779B97F4A7C15)


class PublishedSubjects:
    """A bounded set of subjects' hashes, with open addressing."""

    def __init__(self) -> None:
        self._slots: cython.p_uint  # Made for the first subject. An empty slot holds 0.
        self._count = 0

    def __dealloc__(self) -> None:
        PyMem_Free(self._slots)

    def __contains__(self, subject: bytes) -> bool:
        digest: cython.uint = _hash_of(subject, len(subject))
        return self._count > 0 and self._slots[self._place_of(digest)] == digest

    def add(self, subject: cython.p_const_uchar, size: cython.Py_ssize_t) -> cython.int:
        if not self._slots:
            self._slots = cython.cast(cython.p_uint, PyMem_Calloc(_SLOTS, cython.sizeof(_SLOTS)))
            if not self._slots:
                raise MemoryError
        digest: cython.uint = _hash_of(subject, size)
        if self._slots[self._place_of(digest)] != digest:
            if self._count == _MOST:
                memset(self._slots, 0, _SLOTS * cython.sizeof(_SLOTS))
                self._count = 0
            self._slots[self._place_of(digest)] = digest
            self._count += 1
        return 0

    def _place_of(self, digest: cython.uint) -> cython.uint:
        place: cython.uint = (digest >> 1) & (_SLOTS - 1)
        while self._slots[place] and self._slots[place] != digest:
            place = (place + 1) & (_SLOTS - 1)
        return place


@cython.cfunc
@cython.exceptval(check=False)
def _hash_of(subject: cython.p_const_uchar, size: cython.Py_ssize_t) -> cython.uint:
    mixed: cython.ulonglong = size
    word: cython.ulonglong = 0
    while size >= 8:
        memcpy(cython.address(word), subject, 8)
        mixed = (mixed ^ word) * _MULTIPLIER
        mixed ^= mixed >> 32
        subject += 8
        size -= 8
    word = 0
    while size:
        size -= 1
        word = word << 8 | subject[size]
    digest: cython.uint = ((mixed ^ word) * _MULTIPLIER) >> 32
    return digest | 1
