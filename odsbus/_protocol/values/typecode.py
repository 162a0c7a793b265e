"""Reads CORBA TypeCodes, indirections included, and remembers the ones it has seen."""

from typing import Any

import cython
from cython.cimports.odsbus._protocol.values.cdr import Reader, advance
from cython.cimports.odsbus._protocol.values.tckind import Tk

from odsbus._errors import DecodeError

TIME_ID = "IDL:ODS/Time:1.0"
TEXT_ID = "IDL:ODS/Text:1.0"
DICT_ID = "IDL:ODS/Dict:1.0"
TYPED_ID = "IDL:ODS/Typed:1.0"
ATTR_SEQ_ID = "IDL:ODS/AttrSeq:1.0"

_MAX_DEPTH = 64
_CACHE_ENTRIES = 4096
_CACHED_BYTES = 4096
_INDIRECTION = 0xFFFFFFFF


class TypeCode:
    """What a reader of values needs to know of a type.

    `names` are those of members or enumerators. `content` is the type of an element, of what an
    alias names, or of a union's discriminator, whose `cases` map labels to types.
    """

    def __init__(self, kind: cython.uint) -> None:
        self.kind = kind
        self.id = ""
        self.names: list[str] = []
        self.members: list[TypeCode] = []
        self.content: TypeCode = None  # type: ignore[assignment]
        self.length = 0
        self.cases: dict[object, TypeCode] = {}
        self.default: TypeCode | None = None


_SIMPLE = cython.declare(list, [TypeCode(kind) for kind in range(Tk.WSTRING + 1)])
_cache = cython.declare(dict, {})


def read_typecode(reader: Reader) -> TypeCode:
    kind: cython.uint = reader.number(4)
    start: cython.Py_ssize_t = reader.position - 4
    code: TypeCode | None = _read_simple(reader, kind)
    if code is not None:
        return code
    if reader.cleared is not None:  # The cache would skip the padding within.
        reader.position = start
        return _read_nested(reader, {}, 0)
    advance(reader, reader.count())
    key = reader.source[start : reader.position]
    code = _cache.get(key)
    if code is None:
        code = _read_nested(Reader(key, reader.big_endian), {}, 0)
        if len(key) <= _CACHED_BYTES:
            if len(_cache) >= _CACHE_ENTRIES:
                _cache.clear()
            _cache[key] = code
    return code


@cython.cfunc
def _read_simple(reader: Reader, kind: cython.uint) -> TypeCode | None:
    """The type, unless its parameters are in an encapsulation."""
    if kind in (Tk.STRING, Tk.WSTRING):
        reader.number(4)  # The bound is the writer's concern.
    elif not (kind <= Tk.ANY or kind in (Tk.LONGLONG, Tk.ULONGLONG, Tk.WCHAR)):
        if not Tk.OBJREF <= kind <= Tk.EXCEPT:
            raise DecodeError(f"TypeCode kind {kind} is not supported")
        return None
    code: TypeCode = _SIMPLE[kind]
    return code


@cython.cfunc
def _read_nested(reader: Reader, seen: dict[int, TypeCode], depth: cython.int) -> TypeCode:
    kind: cython.uint = reader.number(4)
    start = reader.position - 4
    code: TypeCode | None
    if kind == _INDIRECTION:
        offset: cython.int = cython.cast(cython.int, reader.number(4))
        code = seen.get(start + 4 + offset)
        if code is None:
            raise DecodeError("a TypeCode indirection points at no TypeCode")
        return code
    if depth > _MAX_DEPTH:
        raise DecodeError("a TypeCode is nested too deeply")
    code = _read_simple(reader, kind)
    if code is not None:
        seen[start] = code
        return code
    code = seen[start] = TypeCode(kind)
    _read_parameters(reader.encapsulation(), code, seen, depth + 1)
    return code


@cython.cfunc
def _read_parameters(
    inner: Reader, code: TypeCode, seen: dict[int, TypeCode], depth: cython.int
) -> cython.int:
    if code.kind in (Tk.SEQUENCE, Tk.ARRAY):
        code.content = _read_part(inner, seen, depth)
        code.length = inner.number(4)
        if code.kind == Tk.ARRAY and code.length == 0:
            raise DecodeError("an array type has no elements")
        return 0
    code.id = inner.string()
    inner.string()
    if code.kind == Tk.ALIAS:
        code.content = _read_part(inner, seen, depth)
    elif code.kind == Tk.ENUM:
        code.names = [inner.string() for _ in range(inner.count())]
    elif code.kind == Tk.UNION:
        _read_cases(inner, code, seen, depth)
    elif code.kind != Tk.OBJREF:
        for _ in range(inner.count()):
            code.names.append(inner.string())
            code.members.append(_read_part(inner, seen, depth))
        if not code.members and depth > 1:
            raise DecodeError("a struct type has no members")
    if "" in code.names:
        raise DecodeError("a compact TypeCode lacks the names of its members")
    return 0


@cython.cfunc
def _read_part(inner: Reader, seen: dict[int, TypeCode], depth: cython.int) -> TypeCode:
    """A member or element. Each must take room, or a few bytes could stand for a huge value."""
    code: TypeCode = _read_nested(inner, seen, depth)
    if code.kind <= Tk.VOID:
        raise DecodeError("a member or element has no type")
    return code


@cython.cfunc
def _read_cases(
    inner: Reader, code: TypeCode, seen: dict[int, TypeCode], depth: cython.int
) -> cython.int:
    code.content = _read_part(inner, seen, depth)
    for _ in range(_MAX_DEPTH):
        if code.content.kind == Tk.ALIAS and code.content.content is not None:
            code.content = code.content.content
    default: cython.int = cython.cast(cython.int, inner.number(4))
    for index in range(inner.count()):
        label = read_discrete(inner, code.content)
        inner.string()
        member = _read_part(inner, seen, depth)
        if index == default:
            code.default = member
        else:
            code.cases[label] = member
    return 0


def read_discrete(reader: Reader, code: TypeCode) -> Any:
    """A value of a type that can be a union's discriminator; an enumerator as its number."""
    kind: cython.uint = code.kind
    if kind == Tk.LONG:
        return cython.cast(cython.int, reader.number(4))
    if kind == Tk.LONGLONG:
        return cython.cast(cython.longlong, reader.number(8))
    if kind == Tk.BOOLEAN:
        return reader.number(1) != 0
    if kind in (Tk.ULONG, Tk.ENUM):
        return reader.number(4)
    if kind == Tk.SHORT:
        return cython.cast(cython.short, reader.number(2))
    if kind == Tk.USHORT:
        return reader.number(2)
    if kind == Tk.ULONGLONG:
        return reader.number(8)
    if kind == Tk.OCTET:
        return reader.number(1)
    if kind == Tk.CHAR:
        return chr(reader.number(1))
    raise DecodeError(f"TypeCode kind {kind} cannot be a discriminator")
