"""PGM packets as odsbus uses them, declared for reading. The fast codec is tested against this."""

import construct as c

Host = c.Struct(
    "version" / c.Byte,
    "host" / c.Int64ub,
    "starts" / c.Default(c.Int32ub, 0),
    "name" / c.PascalString(c.Byte, "utf8"),
)

_OPTION_BODIES = {
    0x01: c.Struct("first" / c.Int32ub, "offset" / c.Int32ub, "total" / c.Int32ub),
    0x02: c.GreedyRange(c.Int32ub),
    0x60: Host,
    0x61: c.Struct("uptime_us" / c.Int64ub, "clock" / c.Int64ub),
    0x62: c.GreedyRange(c.Struct("run" / c.Int64ub, "nonce" / c.Int64ub)),
    0x63: c.GreedyRange(c.Struct("nonce" / c.Int64ub, "first" / c.Int32ub, "flags" / c.Int32ub)),
    0x64: c.GreedyRange(
        c.Struct("run" / c.Int64ub, "have" / c.Int32ub, "allow" / c.Int32ub, "lost" / c.Int32ub)
    ),
    0x65: c.GreedyRange(c.Int64ub),
    0x66: c.GreedyRange(c.Int64ub),
    0x67: c.Struct("run" / c.Int64ub, "round_trip_us" / c.Int32ub),
    0x68: c.GreedyRange(c.Struct("id" / c.Int64ub, "age_ms" / c.Int32ub)),
    0x69: c.GreedyRange(c.Struct("host" / c.Int64ub, "age_ms" / c.Int32ub)),
    0x6F: c.Struct(
        "key" / c.Bytes(4), "session" / c.Bytes(8), "counter" / c.Int64ub, "tag" / c.Bytes(16)
    ),
}

Option = c.Struct(
    "head" / c.BitStruct("last" / c.Flag, "type" / c.BitsInteger(7)),
    "length" / c.Byte,
    c.Padding(2),
    "body"
    / c.FixedSized(c.this.length - 4, c.Switch(c.this.head.type, _OPTION_BODIES, c.GreedyBytes)),
)

Options = c.Struct(
    c.Const(b"\x00\x04"),
    "total_length" / c.Int16ub,
    "list" / c.RepeatUntil(lambda option, _, __: option["head"]["last"], Option),
)

Address = c.FocusedSeq(
    "bytes",
    "family" / c.Rebuild(c.Int16ub, lambda this: 2 if len(this.bytes) == 16 else 1),
    c.Padding(2),
    "bytes" / c.Bytes(lambda this: 16 if this.family == 2 else 4),
)

_Spm = c.Struct("number" / c.Int32ub, "trail" / c.Int32ub, "lead" / c.Int32ub, "path" / Address)
_Data = c.Struct("number" / c.Int32ub, "trail" / c.Int32ub)
_Nak = c.Struct("number" / c.Int32ub, "source" / Address, "group" / Address)

Packet = c.Struct(
    "source_port" / c.Int16ub,
    "destination_port" / c.Int16ub,
    "type" / c.Enum(c.Byte, SPM=0x00, ODATA=0x04, RDATA=0x05, NAK=0x08, NCF=0x0A, SPMR=0x0C),
    "has" / c.FlagsEnum(c.Byte, options=0x01, network_significant=0x02),
    "checksum" / c.Int16ub,
    "gsi" / c.Bytes(6),
    "payload_length" / c.Int16ub,
    "fields"
    / c.Switch(
        c.this.type, {"SPM": _Spm, "ODATA": _Data, "RDATA": _Data, "NAK": _Nak, "NCF": _Nak}
    ),
    "options" / c.If(c.this.has.options, Options),
    "payload" / c.Bytes(c.this.payload_length),
    c.Terminated,
)
