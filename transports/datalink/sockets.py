"""What both ends need to open a link: the default port, the kind of key, and socket options."""

import zmq

from odsbus.transports.curve import sockets as curve
from odsbus.transports.curve.keys import KeyKind, KeyPair
from odsbus.transports.datalink.packets import MAX_PACKET_BYTES

DEFAULT_PORT = 7503
KEYS = KeyKind("link", "odsbus link keygen FILE")
HANDSHAKE_S = 30  # Six round trips, on the slowest of links.


def new_socket(context: zmq.Context[curve.Socket], kind: int, key: KeyPair) -> curve.Socket:
    socket = curve.new_socket(context, kind, key)
    socket.linger, socket.maxmsgsize, socket.handshake_ivl = 0, MAX_PACKET_BYTES, HANDSHAKE_S * 1000
    socket.sndhwm = 50_000  # More than the largest send window holds, even of small packets.
    socket.rcvhwm = 256
    return socket
