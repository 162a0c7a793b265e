"""The encoding of the messages in auxiliary packets."""

from typing import Annotated, TypeVar

import msgspec

from odsbus._errors import DecodeError

_Message = TypeVar("_Message")

Unsigned = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class ArrayMessage(msgspec.Struct, array_like=True, frozen=True):
    """A MessagePack array of its fields. A reader ignores further ones, so fields can be added."""

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)


def decode(data: bytes, kind: type[_Message]) -> _Message:
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise DecodeError(f"a message is malformed: {error}") from None
