"""Converts between CORBA anys and the bus's values. What has no equivalent raises ValueError."""

from datetime import datetime, timedelta, timezone
from typing import Any

from omniORB import CORBA, tcInternal

import odsbus
from odsbus._protocol.values.omniorb_any import parts_of, plain_name
from odsbus.daemons.iiop.orb import ODS, describe, to_object, to_reference

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_MAX_DEPTH = 200  # A value has up to 32 levels, and each takes up to five here.
_UNNAMED = (
    "the TypeCode of {} does not name its members: have your ORB send full TypeCodes, "
    "in JacORB by jacorb.compactTypecodes=off"
)
# Not wchar: omniORBpy 4.3.3 reads only its first byte, and so gives a wrong character.
_ALREADY_PLAIN = frozenset(
    getattr(tcInternal, f"tv_{name}")
    for names in (
        "null void boolean octet short ushort long ulong longlong ulonglong",
        "float double char string wstring",
    )
    for name in names.split()
)


def from_any(value: Any) -> Any:
    """Plain if `to_any` would give it the same type again, and else an IdlValue."""
    return _keeping_types(value, plain(value))


def plain(value: Any) -> Any:
    """By the same rules as the bus's own codec reads an any."""
    try:
        return _plain(tcInternal.tv_any, value, 0)
    except (TypeError, AttributeError, LookupError, OverflowError, CORBA.Exception) as error:
        raise ValueError(f"a value does not fit its type: {describe(error)}") from None


def to_any(value: Any) -> Any:
    """Uses only types that ODS.idl names, so that a subscriber needs no DynAny."""
    match value:
        case None:
            return CORBA.Any(CORBA.TC_null, None)
        case bool():
            return CORBA.Any(CORBA.TC_boolean, value)
        case int() if value >= 2**63:  # Only from a publisher that writes its own CDR.
            return CORBA.Any(CORBA.TC_ulonglong, value)
        case int():
            return CORBA.Any(
                CORBA.TC_long if -(2**31) <= value < 2**31 else CORBA.TC_longlong, value
            )
        case float():
            return CORBA.Any(CORBA.TC_double, value)
        case str() if "\0" in value:
            return CORBA.Any(ODS._tc_Text, value.encode())
        case str():
            return CORBA.Any(CORBA.TC_string, value)
        case bytes():
            return CORBA.Any(ODS._tc_Bytes, value)
        case datetime():
            return CORBA.Any(ODS._tc_Time, _to_time(value))
        case odsbus.ObjectRef():
            return CORBA.Any(CORBA.TC_Object, _to_object(value))
        case odsbus.IdlValue():
            return value.to_any()
        case list():
            return CORBA.Any(ODS._tc_List, [to_any(item) for item in value])
        case dict() if any("\0" in key for key in value):
            return CORBA.Any(ODS._tc_Dict, [to_any(one) for pair in value.items() for one in pair])
        case dict():
            return CORBA.Any(ODS._tc_AttrSeq, [ODS.Attr(key, to_any(value[key])) for key in value])
    raise ValueError(f"a value of type {type(value).__name__} has no CORBA form")


def _keeping_types(value: Any, flat: Any) -> Any:
    descriptor, inner = value.typecode()._d, value.value()
    is_alias = isinstance(descriptor, tuple) and descriptor[0] == tcInternal.tv_alias
    type_id = descriptor[1] if is_alias else None
    if type_id == ODS._tc_List.id():
        return [from_any(item) for item in inner]
    if type_id == ODS._tc_AttrSeq.id():
        return {attr.name: from_any(attr.value) for attr in inner}
    if type_id == ODS._tc_Dict.id():
        return dict(zip(map(plain, inner[::2]), map(from_any, inner[1::2]), strict=True))
    is_single = not isinstance(flat, list | dict) and descriptor != tcInternal.tv_ulonglong
    if is_single and to_any(flat).typecode()._d == descriptor:
        return flat
    return odsbus.IdlValue.from_any(value)


def _plain(descriptor: Any, value: Any, depth: int) -> Any:
    """Walks omniORBpy's type descriptors, because its TypeCode objects fail on recursive types."""
    kind, *parts = parts_of(descriptor)
    if kind in _ALREADY_PLAIN:
        return value
    if depth > _MAX_DEPTH:
        raise ValueError("a value is nested too deeply")
    depth += 1
    match kind:
        case tcInternal.tv_any:
            return _plain(value.typecode()._d, value.value(), depth)
        case tcInternal.tv_alias:
            type_id, _, content = parts
            return _unalias(type_id, _plain(content, value, depth))
        case tcInternal.tv_sequence | tcInternal.tv_array:
            if isinstance(value, bytes):
                return value
            return [_plain(parts[0], item, depth) for item in value]
        case tcInternal.tv_struct | tcInternal.tv_except:
            _, type_id, _, *members = parts
            fields = _from_struct(members, value, depth)
            return _from_time(**fields) if type_id == ODS._tc_Time.id() else fields
        case tcInternal.tv_union:
            _, _, _, discriminator, _, _, default, cases = parts
            member = cases.get(value._d, default)  # Its label, name and type.
            return {
                "discriminator": _plain(discriminator, value._d, depth),
                "value": member and _plain(member[2], value._v, depth),
            }
        case tcInternal.tv_enum:
            if not str(value):
                raise ValueError(_UNNAMED.format("an enum"))
            return str(value)
        case tcInternal.tv_objref:
            return to_reference(value)
    raise ValueError(
        f"the gateway cannot take a {str(CORBA.TCKind._item(kind)).rpartition('tk_')[2]}"
    )


def _from_struct(members: list[Any], value: Any, depth: int) -> dict[str, Any]:
    fields = {}
    for name, descriptor in zip(members[::2], members[1::2], strict=True):
        if not name:
            raise ValueError(_UNNAMED.format("a struct"))
        fields[plain_name(name)] = _plain(descriptor, getattr(value, name), depth)
    return fields


def _unalias(type_id: str, value: Any) -> Any:
    if type_id == ODS._tc_Text.id():
        return value.decode()
    if type_id == ODS._tc_AttrSeq.id():
        return {attr["name"]: attr["value"] for attr in value}
    if type_id == ODS._tc_Dict.id():
        if len(value) % 2:
            raise ValueError("an ODS::Dict lacks the value of its last key")
        return dict(zip(value[::2], value[1::2], strict=True))
    return value


def _from_time(microseconds: int, utc_offset: int) -> datetime:
    offset = timedelta(seconds=utc_offset)
    # Adding the offset first keeps the ends of the calendar in range.
    return (_EPOCH + (microseconds * _MICROSECOND + offset)).replace(tzinfo=timezone(offset))


def _to_time(moment: datetime) -> Any:
    offset = moment.utcoffset() or timedelta()
    since = moment.replace(tzinfo=None) - _EPOCH - offset
    return ODS.Time(since // _MICROSECOND, int(offset.total_seconds()))


def _to_object(reference: odsbus.ObjectRef) -> Any:
    try:
        return to_object(reference)
    except CORBA.SystemException as error:
        raise ValueError(f"an object reference is damaged: {describe(error)}") from None
