"""omniORBpy's anys to CDR and back, and its descriptors of types."""

import functools
import keyword
import sys
from collections import deque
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
    "survive_unknown_interfaces",
    "tcInternal",
    "unmarshal",
]

_PROBE = "ü€"
_INDIRECT = (-1, 0xFFFFFFFF)  # In stubs, and as it is received.
_INTERFACES = (tcInternal.tv_objref, tcInternal.tv_abstract_interface)
_MAX_UNKNOWN_INTERFACES = 4096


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
    survive_unknown_interfaces()
    return started


@functools.cache
def survive_unknown_interfaces() -> None:
    """Works around a crash in omniORBpy on an any that holds a reference.

    If it has a stub for the reference's own type but none for the interface that the TypeCode
    names, it follows a null pointer. It makes the TypeCode before it reads the value, so that is
    the moment to enter CORBA.Object as the missing stub.
    """
    create, stubs = tcInternal.createTypeCode, omniORB.objrefMapping
    entered: deque[str] = deque()

    def create_typecode(descriptor: Any, *more: Any) -> Any:
        for type_id in _interfaces_in(descriptor):
            if type_id not in stubs:
                stubs[type_id] = CORBA.Object
                entered.append(type_id)
        while len(entered) > _MAX_UNKNOWN_INTERFACES:
            if stubs.get(oldest := entered.popleft()) is CORBA.Object:
                del stubs[oldest]
        return create(descriptor, *more)

    tcInternal.createTypeCode = create_typecode
    sys.modules["_omnipy"].registerPyObjects(omniORB)


def _interfaces_in(descriptor: Any) -> list[str]:
    """The repository ids. An indirection is a list, and is not followed."""
    found, waiting = [], [descriptor]
    while waiting:
        if type(parts := waiting.pop()) is tuple and parts:
            if len(parts) == 3 and parts[0] in _INTERFACES and type(parts[2]) is str:
                found.append(parts[1])
            waiting.extend(parts)
    return found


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
