"""Packets that share the group with the engine's, but belong to no stream.

Each is an SPM request that a host addresses to itself, with one option that says what its payload
is. PGM receivers ignore a request for another source, so one that knows no such option does too.
"""

from odsbus.transports.pgm import packets
from odsbus.transports.pgm.packets import Packet

SUPERVISION, KEY_EXCHANGE = 0x6A, 0x6B
HEAD_BYTES = 24


def write(option: int, incarnation: int, port: int, payload: bytes) -> bytes:
    head = packets.write_control(packets.SPMR, incarnation, port, b"", [(option, b"")])
    return packets.join(head[:14] + len(payload).to_bytes(2) + head[16:], payload)


def has_option(packet: Packet, option: int) -> bool:
    return packet.type == packets.SPMR and (option, b"") in packet.options
