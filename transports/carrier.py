"""What the daemon needs of whatever carries its datagrams to the other hosts."""

from typing import Protocol

from odsbus.transports.pgm.control import NetworkPath


class Carrier(Protocol):
    """Neither sending nor receiving blocks. A datagram that cannot be sent counts as lost."""

    path: NetworkPath

    def fileno(self) -> int:
        """Readable while `receive` has something."""

    def receive(self) -> list[bytes]: ...

    def send(self, datagrams: list[bytes]) -> None: ...

    def close(self) -> None: ...


def window_for(packet_bytes: int, window_packets: int, buffer_bytes: int) -> int:
    """A window counts as packets of 1,500 bytes, and must fit the buffer with its overhead."""
    return max(4, min(window_packets * 1472, buffer_bytes) // max(packet_bytes, 1472))
