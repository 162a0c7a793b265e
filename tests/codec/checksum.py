"""The Internet checksum of a PGM packet, done the slow and plain way."""

import struct


def with_checksum(packet):
    blank = packet[:6] + bytes(2) + packet[8:]
    total = sum(word for (word,) in struct.iter_unpack("!H", blank + bytes(len(blank) % 2)))
    return packet[:6] + struct.pack("!H", 0xFFFF - total % 0xFFFF) + packet[8:]
