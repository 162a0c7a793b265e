"""A network that can lose packets, and needs no root."""

import contextlib
import random
import selectors
import socket
import threading
from collections.abc import Iterable

_LOOPBACK = socket.inet_aton("127.0.0.1")
_BUFFER_BYTES = 4 * 1024 * 1024


class LossyNetwork:
    """Gives each host its own multicast group on loopback, and relays datagrams between them.

    It drops the fraction `loss` of them, and all to or from the hosts in `cut_off`.
    """

    def __init__(self, hosts: Iterable[str], port: int) -> None:
        self.loss = 0.0
        self.cut_off: frozenset[str] = frozenset()
        self._groups = {name: (f"239.255.79.{71 + n}", port) for n, name in enumerate(hosts)}
        self._out = socket.socket(type=socket.SOCK_DGRAM)
        self._out.bind(("127.0.0.1", 0))
        self._out.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, _LOOPBACK)
        self._out.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 0)
        self._selector = selectors.DefaultSelector()
        for name, group in self._groups.items():
            receiver = socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
            receiver.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
            receiver.bind(group)
            membership = socket.inet_aton(group[0]) + _LOOPBACK
            receiver.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
            self._selector.register(receiver, selectors.EVENT_READ, (name, receiver))
        threading.Thread(target=self._relay, name="network", daemon=True).start()

    @property
    def groups(self) -> dict[str, str]:
        return {name: f"{address}:{port}" for name, (address, port) in self._groups.items()}

    def _relay(self) -> None:
        own = self._out.getsockname()
        while True:
            for key, _ in self._selector.select():
                sender, receiver = key.data
                with contextlib.suppress(OSError):
                    datagram, source = receiver.recvfrom(65536)
                    if source != own and source[0] == own[0] and sender not in self.cut_off:
                        self._forward(datagram, sender)

    def _forward(self, datagram: bytes, sender: str) -> None:
        for name, group in self._groups.items():
            if name != sender and name not in self.cut_off and random.random() >= self.loss:
                self._out.sendto(datagram, group)
