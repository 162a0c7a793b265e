"""The interface between the daemon and the network that carries its datagrams."""

from typing import Protocol

from odsbus.transports.pgm.control_packets import NetworkPath


class Carrier(Protocol):
    """Sends and receives without blocking. A datagram that cannot be sent counts as lost."""

    path: NetworkPath

    def fileno(self) -> int:
        """Readable while `receive` has datagrams to return."""

    def receive(self) -> list[bytes]: ...

    def send(self, datagrams: list[bytes]) -> None: ...

    def close(self) -> None: ...


def window_for(packet_bytes: int, window_packets: int, buffer_bytes: int) -> int:
    """The receive window, in packets, that fits the socket buffer.

    `window_packets` is configured for an MTU of 1,500 bytes, so larger packets get fewer.
    """
    return max(4, min(window_packets * 1472, buffer_bytes) // max(packet_bytes, 1472))


def common_path(paths: list[NetworkPath]) -> NetworkPath:
    """The first path's addresses, with sizes that fit every path."""
    return paths[0]._replace(
        packet_bytes=min(path.packet_bytes for path in paths),
        window_packets=min(path.window_packets for path in paths),
    )
