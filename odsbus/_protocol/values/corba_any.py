"""omniORBpy's anys to CDR and back."""

import functools
from typing import Any

try:
    import omniORB
    from omniORB import CORBA, tcInternal
except ImportError as error:
    raise ImportError("IDL types need omniORBpy: pip install 'odsbus[corba]'") from error

__all__ = ["CORBA", "marshal", "omniORB", "orb", "tcInternal", "unmarshal"]

_PROBE = "ü€"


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


def _describe(error: Any) -> str:
    details = [one for one in getattr(error, "_info", None) or () if isinstance(one, str)]
    return str(details[0] if details else omniORB.minorCodeToString(error) or type(error).__name__)
