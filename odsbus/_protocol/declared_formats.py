"""Batches and frames, declared for reading. The compiled codec is tested against this."""

import construct as c

Claim = c.Struct(
    "epoch" / c.Int64ul,
    "host" / c.Int64ul,
    "incarnation" / c.Int64ul,
    "session" / c.Int64ul,
    "status" / c.Byte,
)

Context = c.Struct("id" / c.Byte, "data" / c.Prefixed(c.VarInt, c.GreedyBytes))

Record = c.Struct(
    "kind" / c.Byte,
    "has" / c.FlagsEnum(c.Byte, publisher=1, type=2, contexts=4),
    "subject" / c.PascalString(c.Byte, "utf8"),
    "publisher" / c.If(c.this.has.publisher, c.PascalString(c.Byte, "utf8")),
    "type" / c.If(c.this.has.type, c.Prefixed(c.VarInt, c.GreedyBytes)),
    "contexts" / c.If(c.this.has.contexts, c.Prefixed(c.VarInt, c.GreedyRange(Context))),
    "data" / c.Prefixed(c.VarInt, c.GreedyBytes),
)

Batch = c.Struct("version" / c.Const(1, c.Byte), "records" / c.GreedyRange(Record), c.Terminated)

Frame = c.Struct(
    "size" / c.Rebuild(c.Int32ul, c.len_(c.this.body)),
    "type" / c.Enum(c.Byte, control=1, data=2, events=3),
    "body" / c.Bytes(c.this.size),
)
