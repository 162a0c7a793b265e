"""Finds the UDP datagram in a captured frame."""

import ipaddress
import struct
from typing import NamedTuple

RAW_IP = 101
_ETHERNET = 1
# By link type: where its header has the EtherType, if it has one, and the header's size.
LINKS: dict[int, tuple[int | None, int]] = {
    0: (None, 4),  # BSD loopback.
    _ETHERNET: (12, 14),
    12: (None, 0),
    RAW_IP: (None, 0),
    108: (None, 4),
    113: (14, 16),  # Linux's "any" device.
    228: (None, 0),
    229: (None, 0),
    276: (0, 20),  # The same, version 2.
}
_VLAN_TAGS = (b"\x81\x00", b"\x88\xa8", b"\x91\x00")
_IP_TYPES = (b"\x08\x00", b"\x86\xdd")
_UDP, _IPV6_FRAGMENT, _IPV6_OPTIONS = 17, 44, (0, 43, 60)
_UDP_HEADER = struct.Struct("!HHH2x")


class Datagram(NamedTuple):
    """A UDP datagram as it was captured, with its addresses."""

    source: str
    destination: str
    port: int
    data: bytes
    size: int  # On the wire. More than `data` if the capture or IP has cut it.
    fragmented: bool


def datagram_in(link: int, frame: bytes) -> Datagram | None:
    """None for anything but UDP, and for IP fragments after the first."""
    type_at, start = LINKS[link]
    if type_at is not None:
        kind = frame[type_at : type_at + 2]
        while kind in _VLAN_TAGS:
            kind, start = frame[start + 2 : start + 4], start + 4
        if kind not in _IP_TYPES:
            return None
    packet = frame[start:]
    if len(packet) < 20:
        return None
    if packet[0] >> 4 == 4:
        ends, protocol, start = (packet[12:16], packet[16:20]), packet[9], 4 * (packet[0] & 15)
        offset, fragmented = int.from_bytes(packet[6:8]) & 0x1FFF, bool(packet[6] & 0x20)
    elif packet[0] >> 4 == 6:
        ends, protocol, start = (packet[8:24], packet[24:40]), packet[6], 40
        offset, fragmented = 0, False
        while protocol in (_IPV6_FRAGMENT, *_IPV6_OPTIONS) and len(packet) >= start + 8:
            if protocol == _IPV6_FRAGMENT:
                offset, fragmented = int.from_bytes(packet[start + 2 : start + 4]) >> 3, True
            protocol, start = packet[start], start + 8 + 8 * packet[start + 1]
    else:
        return None
    if protocol != _UDP or offset or len(packet) < start + _UDP_HEADER.size:
        return None
    _, port, length = _UDP_HEADER.unpack_from(packet, start)
    source, destination = (str(ipaddress.ip_address(end)) for end in ends)
    data = packet[start + _UDP_HEADER.size : start + length]
    return Datagram(source, destination, port, data, length - _UDP_HEADER.size, fragmented)
