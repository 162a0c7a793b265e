"""Receives live SBS-1 messages from a TCP port."""

import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from odsbus.daemons._tracks.findings import BadRow, Findings, SourceError, counted
from odsbus.daemons._tracks.merging import MessageMerger
from odsbus.daemons._tracks.report import TrackReport
from odsbus.daemons._tracks.sbs import has_time, is_sbs, read_message
from odsbus.daemons._tracks.times import int_if_whole
from odsbus.daemons.feed.freshness import Repeats
from odsbus.daemons.feed.source_state import Arrivals

MAX_LINE_BYTES = 1024
CONNECT_TIMEOUT_S = 3.0
RETRY_S = 1.0
# How much may arrive without one SBS-1 line before the port is taken to be the wrong one.
MAX_UNRECOGNISED_BYTES = 4096
_POLL_S = 0.1


@dataclass(eq=False)
class SbsReceiver:
    """A connection to a decoder. The first attempt must succeed; later it reconnects by itself.

    Reports are stamped with their arrival time, because the decoder's times have no zone.
    """

    address: tuple[str, int]
    notify: Callable[[str], object]
    clock: Callable[[], float] = time.monotonic
    wall_clock: Callable[[], float] = time.time
    sleep: Callable[[float], object] = time.sleep

    def __post_init__(self) -> None:
        self.findings = Findings()
        self._name = f"{self.address[0]} port {self.address[1]}"
        self._merger = MessageMerger()
        self._repeats, self._repeated = Repeats(), 0
        self._partial = b""
        self._line_number = 0
        self._unrecognised_bytes: int | None = 0
        self._retry_at = 0.0
        self._socket: socket.socket | None = None
        try:
            self._connect()
        except OSError as error:
            raise SourceError(
                f"cannot connect to {self._name}: {error.strerror or error}. Check that the "
                "decoder runs and serves SBS-1 there (usually on port 30003)."
            ) from error

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def finish(self) -> None:
        if self._repeated:
            self.findings.notes.append(f"left out {counted(self._repeated, 'repeated report')}")

    def poll(self) -> Arrivals:
        """Waits briefly for reports."""
        data = self._receive()
        now, repeated = self.clock(), self._repeated
        reports = [self._merger.merge(message, now) for message in self._messages(data, now)]
        if self._unrecognised_bytes is not None:
            self._unrecognised_bytes += len(data)
            if self._unrecognised_bytes > MAX_UNRECOGNISED_BYTES:
                raise SourceError(
                    f"{self._name} does not send SBS-1. Decoders usually serve it on port 30003; "
                    "30002 and 30005 have other formats."
                )
        # Decoders send an empty line when they have nothing else to send.
        is_usable = bool(reports or data.isspace())
        is_connected, has_repeats = self._socket is not None, self._repeated > repeated
        return Arrivals(now, reports, bool(data), is_usable, is_connected, has_repeats)

    def _connect(self) -> None:
        connection = socket.create_connection(self.address, CONNECT_TIMEOUT_S)
        connection.settimeout(_POLL_S)
        # We never send, so only keepalive probes can tell a dead link from a lack of traffic.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 15)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3)
        self._socket, self._partial = connection, b""
        self.notify(f"connected to {self._name}")

    def _receive(self) -> bytes:
        if self._socket is None:
            self._reconnect_when_due()
            return b""
        try:
            if data := self._socket.recv(1 << 16):
                return data
            cause = "closed by the other end"
        except OSError as error:
            # Our own time-out has no error number, unlike that of the probes.
            if isinstance(error, TimeoutError) and error.errno is None:
                return b""
            cause = str(error.strerror)
        self.close()
        self._retry_at = self.clock() + RETRY_S
        self.notify(f"lost {self._name} ({cause}); trying again every {RETRY_S:g} s")
        return b""

    def _reconnect_when_due(self) -> None:
        if self.clock() < self._retry_at:
            self.sleep(_POLL_S)
            return
        try:
            self._connect()
        except OSError:
            self._retry_at = self.clock() + RETRY_S

    def _messages(self, data: bytes, now: float) -> Iterator[TrackReport]:
        *lines, partial = (self._partial + data).split(b"\n")
        # One byte over the limit is enough to refuse the line once it ends.
        self._partial = partial[: MAX_LINE_BYTES + 1]
        arrival = int_if_whole(round(self.wall_clock(), 3))
        for line in lines:
            self._line_number += 1
            if not line.strip():
                continue
            with self.findings.reading(place := f"line {self._line_number}"):
                if len(line) > MAX_LINE_BYTES:
                    raise BadRow(f"it has over {MAX_LINE_BYTES:,} bytes")
                cells = line.decode("utf-8-sig", "surrogateescape").strip().split(",")
                if self._unrecognised_bytes is not None and is_sbs(cells):
                    self._unrecognised_bytes = None
                if message := read_message(cells, arrival, place, self.findings):
                    # Only its time tells a line from an earlier one with the same values.
                    if has_time(cells) and self._repeats.is_repeat(line, now):
                        self._repeated += 1
                    else:
                        yield message
