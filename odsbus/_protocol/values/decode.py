"""CDR to Python values, by TypeCode. Bad input raises DecodeError and nothing else.

A value that keeps its IDL type becomes an `IdlValue`, which is decoded only on request.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any, Self

import cython
from cython.cimports.libc.string import memcpy
from cython.cimports.odsbus._protocol.values.cdr import Reader, read_number
from cython.cimports.odsbus._protocol.values.tckind import Tk
from cython.cimports.odsbus._protocol.values.typecode import TypeCode, read_discrete, read_typecode

from odsbus._errors import DecodeError
from odsbus._protocol.values.object_ref import ObjectRef
from odsbus._protocol.values.typecode import ATTR_SEQ_ID, DICT_ID, TEXT_ID, TIME_ID, TYPED_ID

# One level of a Python value takes up to four here: any, alias, sequence and struct.
_MAX_DEPTH = cython.declare(cython.int, 140)
_FREE_CONTAINERS = cython.declare(cython.Py_ssize_t, 65536)
_EPOCH = datetime(1970, 1, 1)
_WCHAR_KIND = b"\x1a"  # Where no byte has this value, no TypeCode is a wchar's.


@dataclass(frozen=True, slots=True)
class IdlValue:
    """A CORBA `any`, as a CDR encapsulation whose text is UTF-8.

    Subscribers get its plain `value`, unless they have connected with `idl_types=True`.
    """

    cdr: bytes

    def __post_init__(self) -> None:
        if type(self.cdr) is not bytes:
            raise TypeError("an IdlValue takes bytes; IdlValue.from_any() takes a CORBA.Any")

    @classmethod
    def from_any(cls, value: Any) -> Self:
        """Raises TypeError if its value does not fit its type, ValueError if it is of no use."""
        from odsbus._protocol.values.omniorb_any import marshal

        return cls(_clear_padding(marshal(value)))

    def to_any(self) -> Any:
        """As omniORBpy's `CORBA.Any`."""
        from odsbus._protocol.values.omniorb_any import unmarshal

        plain = self.value  # Some types that have no plain form would crash omniORBpy.
        typed = unmarshal(self.cdr)
        if _WCHAR_KIND in self.cdr and repr(self.from_any(typed).value) != repr(plain):
            raise ValueError("omniORBpy misreads a wchar in this value: use a wstring")
        return typed

    @property
    def value(self) -> Any:
        """Its plain form. Raises ValueError if it has none."""
        return read_any(_open_encapsulation(self.cdr))


def decode(data: bytes, big_endian: bool = False, flatten: bool = False) -> Any:
    """The value of an `any` that stands alone. With `flatten`, an IdlValue in it is made plain."""
    reader: Reader = Reader(data, big_endian)
    reader.flattens = flatten
    return read_any(reader)


def _clear_padding(data: bytes) -> bytes:
    """An encapsulated any with zeros between its parts, where an ORB leaves bytes of its heap."""
    reader: Reader = _open_encapsulation(data)
    reader.cleared = cleared = bytearray(data)
    read_any(reader)
    return bytes(cleared)


@cython.cfunc
def _open_encapsulation(data: bytes) -> Reader:
    reader: Reader = Reader(data)
    reader.big_endian = reader.number(1) == 0
    reader.flattens = True
    return reader


@cython.cfunc
def _read_typed(reader: Reader, code: TypeCode, depth: cython.int) -> object:
    """A value with no plain form stays an IdlValue, so that its object remains readable."""
    earned: cython.Py_ssize_t = (reader.position - reader.origin) // 4
    data = read_value(reader, code.content, depth)
    if type(data) is not bytes:
        raise DecodeError(f"a value does not fit {TYPED_ID}")
    if reader.flattens and data:
        inner: Reader = _open_encapsulation(data)
        inner.containers = reader.containers - earned  # One allowance for the whole value.
        try:
            return read_any(inner, depth)
        except DecodeError:
            pass
        finally:
            reader.containers = inner.containers + earned
    return IdlValue(data)


def read_any(reader: Reader, depth: cython.int = 0) -> Any:
    kind: cython.uint = read_number(reader, 4)
    if kind == Tk.STRING:
        read_number(reader, 4)  # The bound is the writer's concern.
    if _is_common(kind):
        return _read_common(reader, kind)
    reader.position -= 4
    return read_value(reader, read_typecode(reader), depth + 1)


@cython.cfunc
@cython.inline
def _is_common(kind: cython.uint) -> cython.bint:
    return kind in (Tk.STRING, Tk.LONG, Tk.LONGLONG, Tk.DOUBLE)


@cython.cfunc
@cython.inline
def _read_common(reader: Reader, kind: cython.uint) -> object:
    if kind == Tk.STRING:
        return reader.string()
    if kind == Tk.LONG:
        return cython.cast(cython.int, read_number(reader, 4))
    wide: cython.ulonglong = read_number(reader, 8)
    if kind == Tk.LONGLONG:
        return cython.cast(cython.longlong, wide)
    double: cython.double = 0
    memcpy(cython.address(double), cython.address(wide), 8)
    return double


def read_value(reader: Reader, code: TypeCode, depth: cython.int = 0) -> Any:
    kind: cython.uint = code.kind
    if _is_common(kind):
        return _read_common(reader, kind)
    if kind <= Tk.VOID:
        return None
    if depth > _MAX_DEPTH:
        raise DecodeError("a value is nested too deeply")
    if kind in (Tk.STRUCT, Tk.EXCEPT):
        return _read_struct(reader, code, depth + 1)
    if kind == Tk.ANY:
        return read_any(reader, depth)
    if kind in (Tk.SEQUENCE, Tk.ARRAY):
        return _read_elements(reader, code, depth + 1)
    return _read_rare(reader, code, depth + 1)


@cython.cfunc
@cython.inline
def _count_container(reader: Reader) -> cython.int:
    """Structs and arrays take no room of their own, so nesting could make each byte many dicts."""
    reader.containers += 1
    if reader.containers > _FREE_CONTAINERS + (reader.position - reader.origin) // 4:
        raise DecodeError("a value has too many structs and arrays for its size")
    return 0


@cython.cfunc
def _read_struct(reader: Reader, code: TypeCode, depth: cython.int) -> object:
    index: cython.Py_ssize_t
    fields: dict[str, Any] = {}
    _count_container(reader)
    if code.kind == Tk.EXCEPT:
        reader.string()  # Its repository id.
    for index in range(len(code.members)):
        fields[code.names[index]] = read_value(reader, code.members[index], depth)
    return _as_time(fields) if code.id and code.id == TIME_ID else fields


@cython.cfunc
def _read_elements(reader: Reader, code: TypeCode, depth: cython.int) -> object:
    if code.kind == Tk.ARRAY:
        _count_container(reader)
    count: cython.Py_ssize_t = code.length if code.kind == Tk.ARRAY else reader.count()
    if code.content.kind == Tk.OCTET:
        return reader.raw(count)
    _: cython.Py_ssize_t
    if code.content.kind == Tk.ANY and depth <= _MAX_DEPTH:
        return [read_any(reader, depth) for _ in range(count)]
    return [read_value(reader, code.content, depth) for _ in range(count)]


@cython.cfunc
def _read_rare(reader: Reader, code: TypeCode, depth: cython.int) -> object:
    kind: cython.uint = code.kind
    if kind == Tk.ALIAS and code.id == TYPED_ID:
        return _read_typed(reader, code, depth)
    if kind == Tk.ALIAS:
        return _unalias(code.id, read_value(reader, code.content, depth))
    if kind == Tk.FLOAT:
        narrow: cython.uint = reader.number(4)
        single: cython.float = 0
        memcpy(cython.address(single), cython.address(narrow), 4)
        return single
    if kind == Tk.OBJREF:
        return ObjectRef._read(reader)
    if kind == Tk.WCHAR:
        return _wide_text(reader.raw(reader.number(1)))
    if kind == Tk.WSTRING:
        return _wide_text(reader.octets())
    if kind == Tk.UNION:
        _count_container(reader)
        label = read_discrete(reader, code.content)
        member: TypeCode | None = code.cases.get(label, code.default)
        value = None if member is None else read_value(reader, member, depth)
        return {"discriminator": _named(code.content, label), "value": value}
    return _named(code, read_discrete(reader, code))


@cython.cfunc
def _named(code: TypeCode, label: Any) -> object:
    if code.kind != Tk.ENUM:
        return label
    if label >= len(code.names):
        raise DecodeError("an enum value is out of range")
    return code.names[label]


@cython.cfunc
def _wide_text(data: bytes) -> str:
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-16-be")
    except UnicodeDecodeError:
        raise DecodeError("wide text is not UTF-16") from None


@cython.cfunc
def _unalias(type_id: str, value: Any) -> object:
    try:
        if type_id == TEXT_ID:
            return value.decode()
        if type_id == DICT_ID:
            pairs = list(zip(value[::2], value[1::2], strict=True))
        elif type_id == ATTR_SEQ_ID:
            pairs = [(attribute["name"], attribute["value"]) for attribute in value]
        else:
            return value
    except (ValueError, TypeError, AttributeError, KeyError):
        raise DecodeError(f"a value does not fit {type_id}") from None
    for key, _ in pairs:
        if type(key) is not str:
            raise DecodeError("a dict's key is not text")
    return dict(pairs)


@cython.cfunc
def _as_time(fields: dict[str, Any]) -> object:
    try:
        offset = timedelta(seconds=fields["utc_offset"])
        # Adding the offset first keeps the ends of the calendar in range.
        local = _EPOCH + (timedelta(microseconds=fields["microseconds"]) + offset)
        return local.replace(tzinfo=timezone(offset))
    except (ValueError, TypeError, OverflowError, KeyError):
        raise DecodeError("a time is out of range") from None
