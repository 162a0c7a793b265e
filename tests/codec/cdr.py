"""Little-endian TypeCodes made by hand, for input that our own writer never produces."""

import struct

NULL, LONG, BOOLEAN, OCTET, ANY = (struct.pack("<I", kind) for kind in (0, 3, 8, 10, 11))
ULONGLONG, STRING, WSTRING = struct.pack("<I", 24), *(struct.pack("<II", n, 0) for n in (18, 27))


def u32(number):
    return struct.pack("<I", number & 0xFFFFFFFF)


def padded(data):
    return data + bytes(-len(data) % 4)


def string(text):
    return padded(u32(len(text) + 1) + text.encode() + b"\0")


def _complex(kind, *parameters):
    body = b"\x01\0\0\0" + b"".join(parameters)
    return u32(kind) + u32(len(body)) + body


def struct_of(*members, type_id="", **named):
    named = {f"m{index}": member for index, member in enumerate(members)} | named
    parts = [string(name) + member for name, member in named.items()]
    return _complex(15, string(type_id), string(""), u32(len(parts)), *parts)


def union_of(discriminator, label, member):
    return _complex(
        16, string(""), string(""), discriminator, u32(-1), u32(1), label, string("m"), member
    )


def enum_of(*names):
    return _complex(17, string(""), string(""), u32(len(names)), *map(string, names))


def sequence_of(element):
    return _complex(19, element, u32(0))


def array_of(element, length):
    return _complex(20, element, u32(length))


def alias_of(content, type_id=""):
    return _complex(21, string(type_id), string(""), content)


def indirection(offset):
    return u32(-1) + u32(offset)


def recursive(make):
    """`make(part)`, where `part` is an indirection to the whole."""
    position = make(b"POSITION").index(b"POSITION")
    return make(indirection(-position - 4))
