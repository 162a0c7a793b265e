"""Receives live ASTERIX from a UDP port or a multicast group."""

import ipaddress
import select
import socket
import struct
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import date

from odsbus.daemons._tracks.asterix.decoder import AsterixDecoder, Radars, position_request
from odsbus.daemons._tracks.days import DayCounter
from odsbus.daemons._tracks.findings import Findings, SourceError, counted
from odsbus.daemons._tracks.merging import MessageMerger
from odsbus.daemons._tracks.report import TrackReport
from odsbus.daemons.feed.freshness import Repeats, ReportOrder
from odsbus.daemons.feed.source_state import Arrivals

_POLL_S = 0.1
_BUFFER_BYTES = 4 << 20  # The kernel cuts this to net.core.rmem_max.
_SO_RXQ_OVFL = 40  # Linux then tells with each datagram how many it has dropped.
_DROPS_INTERVAL_S = 10.0


@dataclass(eq=False)
class AsterixReceiver:
    """Reports keep their own time of day. Their date is `first_day`, or that of the clock."""

    address: tuple[str, int]
    notify: Callable[[str], object]
    interface: str | None
    first_day: date | None
    radars: Radars
    clock: Callable[[], float] = time.monotonic
    wall_clock: Callable[[], float] = time.time

    def __post_init__(self) -> None:
        self.findings = Findings()
        self._days = DayCounter(self.first_day)
        self._decoder = AsterixDecoder(self.findings, self._days, self.radars)
        self._merger = MessageMerger()
        self._order = ReportOrder()
        self._repeated_reports, self._repeated_datagrams = Repeats(), Repeats()
        self._datagrams = self._dropped = 0
        self._tell_drops_at = 0.0
        self._asked_for: set[str] = set()
        name = f"{self.address[0]} port {self.address[1]}"
        try:
            self._socket = _listening_socket(*self.address, self.interface)
        except OSError as error:
            raise SourceError(
                f"cannot listen on {name}: {error.strerror or error}. Give a multicast group with "
                "--interface, or an address of this machine."
            ) from error
        self.notify(f"listening on {name}")

    def close(self) -> None:
        self._socket.close()

    def finish(self) -> None:
        self._decoder.finish()

    def poll(self) -> Arrivals:
        """Waits briefly for one datagram."""
        if not select.select([self._socket], [], [], _POLL_S)[0]:
            return Arrivals(self.clock())
        try:
            data, details, _, _ = self._socket.recvmsg(1 << 16, socket.CMSG_SPACE(4))
        except BlockingIOError:  # Its checksum was wrong.
            return Arrivals(self.clock())
        now, wall_time, decoder = self.clock(), self.wall_clock(), self._decoder
        for _, _, count in details:
            self._note_drops(struct.unpack("I", count)[0], now)
        if self.first_day is None:
            self._days.set_clock(wall_time)
        self._datagrams += 1
        understood = decoder.service_messages
        decoder.add_blocks(f"datagram {self._datagrams}, ", data, is_surely_asterix=True)
        messages, decoder.reports = decoder.reports, []
        if (radar := decoder.unplaced_radar) and radar not in self._asked_for:
            self._asked_for.add(radar)
            self.notify(f"{position_request(radar)}, unless it does so within a turn")
        reports = [
            self._merger.merge(one, now) for one in messages if self._is_new(one, now, wall_time)
        ]
        has_service = decoder.service_messages > understood
        # A service message has a time of day too, so a radar that works never sends one twice.
        is_alive = has_service and not self._repeated_datagrams.is_repeat(data, now)
        return Arrivals(
            now,
            reports,
            has_data=True,
            is_usable=bool(reports) or is_alive,
            is_understood=bool(messages) or has_service,
            lag_s=max((wall_time - one.time for one in reports), key=abs, default=None),
        )

    def _is_new(self, message: TrackReport, now: float, wall_time: float) -> bool:
        if self._repeated_reports.is_repeat((message.icao24, message.time), now):
            self._decoder.left_out["repeated report"] += 1
        elif not self._order.admit(message.icao24, message.time, now, wall_time):
            self._decoder.left_out["late report"] += 1
        else:
            return True
        return False

    def _note_drops(self, dropped: int, now: float) -> None:
        if dropped > self._dropped:
            self._decoder.left_out["dropped datagram"] = self._dropped = dropped
            if now >= self._tell_drops_at:
                self._tell_drops_at = now + _DROPS_INTERVAL_S
                lost = counted(dropped, "datagram")
                self.notify(f"lost {lost} so far, which came faster than they could be decoded")


def _listening_socket(host: str, port: int, interface: str | None) -> socket.socket:
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
    group = ipaddress.ip_address(address[0])
    if interface and not group.is_multicast:
        raise SourceError(f"{host} is no multicast group. Leave out --interface.")
    index = socket.if_nametoindex(interface) if interface else 0
    with ExitStack() as on_failure:
        listener = on_failure.enter_context(socket.socket(family, socket.SOCK_DGRAM))
        listener.setblocking(False)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        with suppress(OSError):
            listener.setsockopt(socket.SOL_SOCKET, _SO_RXQ_OVFL, 1)
        # Programs can share a group, but on any other address one would take the other's data.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, group.is_multicast)
        # Bound to the group, it gets nothing of other groups on the same port.
        listener.bind((*address[:3], index) if group.version == 6 and index else address)
        if group.is_multicast and group.version == 4:
            request = struct.pack("4s4xi", group.packed, index)
            listener.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, request)
        elif group.is_multicast:
            request = struct.pack("16sI", group.packed, index)
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, request)
        on_failure.pop_all()
    return listener
