"""Packs datagrams into NATS messages (bundles), and queues them between two threads."""

import os
import threading
from collections import deque
from collections.abc import Iterator

from odsbus._errors import DecodeError

EMPTY_BUNDLE = b"\x01"  # The version.
LENGTH_BYTES = 2


def write_bundles(datagrams: list[bytes], most_bytes: int) -> Iterator[bytes]:
    bundle = bytearray(EMPTY_BUNDLE)
    for datagram in datagrams:
        if len(bundle) + LENGTH_BYTES + len(datagram) > most_bytes:
            yield bytes(bundle)
            bundle = bytearray(EMPTY_BUNDLE)
        bundle += len(datagram).to_bytes(LENGTH_BYTES)
        bundle += datagram
    if datagrams:
        yield bytes(bundle)


def read_bundle(bundle: bytes) -> list[bytes]:
    if not bundle.startswith(EMPTY_BUNDLE):
        raise DecodeError("a bundle is of an unknown version")
    datagrams, end = [], len(EMPTY_BUNDLE)
    while end < len(bundle):
        start = end + LENGTH_BYTES
        end = start + int.from_bytes(bundle[end:start])
        if not start < end <= len(bundle):
            raise DecodeError("a bundle's lengths do not add up")
        datagrams.append(bundle[start:end])
    return datagrams


class DatagramQueue:
    """A thread-safe queue that acts like a socket: readable unless empty, and lossy when full."""

    _OVERHEAD_BYTES = 64  # The memory that Python needs per datagram, beyond its bytes.

    def __init__(self, most_bytes: int) -> None:
        self.dropped = 0
        self._max_bytes = most_bytes
        self._size_bytes = 0
        self._datagrams: deque[bytes] = deque()
        self._lock = threading.Lock()
        self._event = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def fileno(self) -> int:
        return self._event

    def put(self, datagrams: list[bytes]) -> None:
        with self._lock:
            was_empty = not self._datagrams
            for datagram in datagrams:
                if self._size_bytes < self._max_bytes:
                    self._datagrams.append(datagram)
                    self._size_bytes += len(datagram) + self._OVERHEAD_BYTES
                else:
                    self.dropped += 1
            if was_empty and self._datagrams:
                os.eventfd_write(self._event, 1)

    def take(self, most: int) -> list[bytes]:
        with self._lock:
            taken = [self._datagrams.popleft() for _ in range(min(most, len(self._datagrams)))]
            self._size_bytes -= sum(map(len, taken)) + self._OVERHEAD_BYTES * len(taken)
            if taken and not self._datagrams:
                os.eventfd_read(self._event)
        return taken

    def close(self) -> None:
        os.close(self._event)
