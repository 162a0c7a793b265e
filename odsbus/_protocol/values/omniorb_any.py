"""omniORBpy's anys to CDR and back, and its descriptors of types."""

import functools
import keyword
from typing import Any

from odsbus._extras import needs_extra

with needs_extra("corba", "a value with an IDL type"):
    import omniORB
    from omniORB import CORBA, tcInternal

__all__ = [
    "CORBA",
    "marshal",
    "omniORB",
    "orb",
    "parts_of",
    "plain_name",
    "tcInternal",
    "unmarshal",
]

_PROBE = "ü€"
_INDIRECT = (-1, 0xFFFFFFFF)  # In stubs, and as it is received.


@functools.cache
def orb() -> Any:
    """The program's own ORB, if it has one. It opens no port for this."""
    started = omniORB.orb or CORBA.ORB_init(["odsbus", "-ORBnativeCharCodeSet", "UTF-8"])
    try:
        is_utf8 = _PROBE.encode() in omniORB.cdrMarshal(CORBA.TC_string, _PROBE)
    except CORBA.SystemException:
        is_utf8 = False
    if not is_utf8:
        raise RuntimeError(
            "text on the bus is UTF-8: pass -ORBnativeCharCodeSet UTF-8 to CORBA.ORB_init"
        )
    return started


def marshal(value: Any) -> bytes:
    orb()
    try:
        return bytes(omniORB.cdrMarshal(CORBA.TC_any, value))
    except CORBA.SystemException as error:
        raise TypeError(f"a value does not fit its IDL type: {_describe(error)}") from None


def unmarshal(data: bytes) -> Any:
    orb()
    try:
        return omniORB.cdrUnmarshal(CORBA.TC_any, data)
    except CORBA.SystemException as error:
        raise ValueError(f"an IDL value cannot be read: {_describe(error)}") from None


def parts_of(descriptor: Any) -> tuple[Any, ...]:
    """A type's kind, and then its parameters. It follows a recursive type's indirection."""
    if isinstance(descriptor, int):
        return (descriptor,)
    if descriptor[0] in _INDIRECT:
        _, (target,) = descriptor
        return parts_of(omniORB.findType(target) if isinstance(target, str) else target)
    return tuple(descriptor)


def plain_name(name: str) -> str:
    """omniidl puts an underscore before a name that Python reserves."""
    return name[1:] if name[0] == "_" and keyword.iskeyword(name[1:]) else name


def _describe(error: Any) -> str:
    details = [one for one in getattr(error, "_info", None) or () if isinstance(one, str)]
    return str(details[0] if details else omniORB.minorCodeToString(error) or type(error).__name__)
