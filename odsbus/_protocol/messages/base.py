"""Reads and writes a declared message as the dict that travels on the wire."""

from typing import Annotated, Any, Self, TypeVar

import msgspec

from odsbus._errors import DecodeError

_T = TypeVar("_T")

# A peer can send 64 unsigned bits, which this side could not encode again.
Int = Annotated[int, msgspec.Meta(le=(1 << 63) - 1)]
Unsigned = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]
Epoch = Annotated[int, msgspec.Meta(ge=0, le=(1 << 62) - 1)]


def checked(value: object, wanted: type[_T]) -> _T:
    """A value from a peer as the type `wanted`. Raises DecodeError, which names the bad field."""
    try:
        return msgspec.convert(value, wanted, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise DecodeError(f"a message is malformed: {error}") from None


class WireMessage(msgspec.Struct, kw_only=True):
    """Fields are written in their declared order. A reader ignores those that it does not know, so
    a field can be added if it has a default. One that is `msgspec.UNSET` is not written."""

    @classmethod
    def read(cls, value: object) -> Self:
        return checked(value, cls)

    def as_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self, builtin_types=(bytes,))
        return fields
