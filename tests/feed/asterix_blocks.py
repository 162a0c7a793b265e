"""Writes ASTERIX byte by byte from the specifications, without the library that the feed uses."""

import struct

_ITEMS = {
    21: "010 040 161 015 071 130 131 072 150 151 080 073 074 075 076 140 090 210 070 230 145 "
    "152 200 155 157 160 165 077 170 020 220 146 148 110 016 008 271",
    34: "010 000 030 020 041 050 060 070 100 110 120",
    48: "010 140 020 040 070 090 130 220 240 250 161 042 200 170 210 030 080 100 110 120 230",
}


def block(category, **items):
    """One record. An item is named as `i010`, and left out if it is None."""
    order = _ITEMS[category].split()
    given = sorted((order.index(name[1:]), data) for name, data in items.items() if data)
    fields = bytearray([1] * (given[-1][0] // 7) + [0])
    for index, _ in given:
        fields[index // 7] |= 0x80 >> index % 7
    record = bytes(fields) + b"".join(data for _, data in given)
    return struct.pack(">BH", category, 3 + len(record)) + record


def _degrees(*angles):
    return b"".join(round(one * 2**23 / 180).to_bytes(3, signed=True) for one in angles)


def _time(seconds):
    return round(seconds * 128).to_bytes(3)


def ads_b(seconds, address=0x4B1900, **items):
    usual = {"i010": b"\1\2", "i040": b"\0", "i071": _time(seconds), "i130": _degrees(45, 11.25)}
    return block(21, **usual | {"i080": address.to_bytes(3)} | items)


def plot(seconds, range_nm=20, azimuth=90, level=100, address=0x3C6444, radar=1, **items):
    usual = {
        "i010": bytes([25, radar]),
        "i140": _time(seconds),
        "i020": b"\xa0",
        "i040": struct.pack(">HH", round(range_nm * 256), round(azimuth * 65536 / 360)),
        "i090": (round(level * 4) & 0x3FFF).to_bytes(2),
        "i220": address and address.to_bytes(3),
    }
    return block(48, **usual | items)


def north_marker(seconds, position=(45, 11.25), height_m=400, radar=1, **items):
    site = position and height_m.to_bytes(2) + _degrees(*position)
    return block(34, i010=bytes([25, radar]), i000=b"\1", i030=_time(seconds), i120=site, **items)
