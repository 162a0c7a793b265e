"""omniORB's values to and from plain ones, by the rules in docs/wire.md. Runs beside the ORB."""

import re
from datetime import datetime, timedelta, timezone

import ODS
import omniORB
from omniORB import CORBA

from odsbus import ObjectRef

EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)


def plain(code, value):
    """A value that omniORB has read as this type."""
    kind = code.kind()
    if kind == CORBA.tk_any:
        return plain(value.typecode(), value.value())
    if kind == CORBA.tk_objref:
        return ObjectRef.parse(omniORB.orb.object_to_string(value))
    if kind in (CORBA.tk_sequence, CORBA.tk_array) and not isinstance(value, bytes):
        return [plain(code.content_type(), item) for item in value]
    if code.equal(ODS._tc_Time):
        offset = timedelta(seconds=value.utc_offset)
        local = EPOCH + (value.microseconds * MICROSECOND + offset)
        return local.replace(tzinfo=timezone(offset))
    if code.equal(ODS._tc_Text):
        return value.decode()
    if code.equal(ODS._tc_Dict):
        items = plain(code.content_type(), value)
        return dict(zip(items[::2], items[1::2], strict=True))
    if code.equal(ODS._tc_AttrSeq):
        return {attr.name: plain(CORBA.TC_any, attr.value) for attr in value}
    if code.equal(ODS._tc_List):
        return plain(code.content_type(), value)
    if kind == CORBA.tk_alias:
        return plain(code.content_type(), value)
    if kind == CORBA.tk_enum:
        return str(value)
    if kind == CORBA.tk_union:
        return {"discriminator": plain(code.discriminator_type(), value._d), "value": value._v}
    if kind in (CORBA.tk_struct, CORBA.tk_except):
        # omniORB puts an underscore before a member that is named as a Python keyword.
        return {
            name.removeprefix("_"): plain(member, getattr(value, name))
            for name, member in _members(code)
        }
    return value


def typed(code, value):
    """What omniORB needs in order to write a plain value as this type."""
    kind = code.kind()
    if kind == CORBA.tk_any:
        return as_any(value)
    if kind == CORBA.tk_objref:
        return omniORB.orb.string_to_object(str(value))
    if kind == CORBA.tk_alias:
        return typed(code.content_type(), value)
    if kind in (CORBA.tk_sequence, CORBA.tk_array) and not isinstance(value, bytes):
        return [typed(code.content_type(), item) for item in value]
    if kind == CORBA.tk_enum:
        return next(item for item in code._d[3] if str(item) == value)
    if kind in (CORBA.tk_struct, CORBA.tk_except):
        return code._d[1](*[typed(member, value[name]) for name, member in _members(code)])
    if kind == CORBA.tk_union:
        return code._d[1](typed(code.discriminator_type(), value["discriminator"]), value["value"])
    if kind == CORBA.tk_fixed:
        return CORBA.fixed(value)
    return value


def as_any(value):
    if isinstance(value, datetime):
        offset = value.utcoffset()
        since = value.replace(tzinfo=None) - EPOCH - offset
        return CORBA.Any(ODS._tc_Time, ODS.Time(since // MICROSECOND, int(offset.total_seconds())))
    if isinstance(value, str) and "\0" in value:
        return CORBA.Any(ODS._tc_Text, value.encode())
    if isinstance(value, dict):
        return _dict_as_any(value)
    if isinstance(value, list):
        codes = [_scalar_type(item) for item in value]
        uniform = codes and all(code is codes[0] for code in codes)
        code = omniORB.orb.create_sequence_tc(0, codes[0] if uniform else CORBA.TC_any)
    elif isinstance(value, bytes):
        code = omniORB.orb.create_sequence_tc(0, CORBA.TC_octet)
    elif isinstance(value, ObjectRef):
        code = CORBA.TC_Object
    else:
        code = CORBA.TC_null if value is None else _scalar_type(value)
    return CORBA.Any(code, typed(code, value))


def _dict_as_any(value):
    if value and all(re.fullmatch(r"[A-Za-z]\w*", key, re.ASCII) for key in value):
        members = [CORBA.StructMember(key, _scalar_type(item), None) for key, item in value.items()]
        code = omniORB.orb.create_struct_tc("IDL:Sample/Unnamed:1.0", "Unnamed", members)
        return CORBA.Any(code, typed(code, value))
    return CORBA.Any(ODS._tc_Dict, [as_any(part) for item in value.items() for part in item])


def _scalar_type(value):
    if type(value) is int:
        return CORBA.TC_long if -(2**31) <= value < 2**31 else CORBA.TC_longlong
    if type(value) is str and "\0" not in value:
        return CORBA.TC_string
    return {bool: CORBA.TC_boolean, float: CORBA.TC_double}.get(type(value), CORBA.TC_any)


def _members(code):
    indexes = range(int(code.member_count()))  # omniORBpy returns a float.
    return [(code.member_name(index), code.member_type(index)) for index in indexes]
