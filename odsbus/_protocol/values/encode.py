"""Python values to CDR. `_describe` finds a value's type, and `_write` writes it as that type."""

import re
import sys
import zlib
from datetime import UTC, datetime, timedelta
from typing import Any

import cython
from cython.cimports.cpython.long import PyLong_AsLongLongAndOverflow
from cython.cimports.cpython.object import Py_SIZE
from cython.cimports.cpython.unicode import PyUnicode_AsUTF8AndSize
from cython.cimports.libc.string import memchr, memcmp, memcpy
from cython.cimports.odsbus._protocol.values.cdr import Writer, extend, write_number
from cython.cimports.odsbus._protocol.values.tckind import Tk

from odsbus._protocol.values.decode import IdlValue
from odsbus._protocol.values.models import plain_value
from odsbus._protocol.values.object_ref import ObjectRef
from odsbus._protocol.values.typecode import DICT_ID, TEXT_ID, TIME_ID, TYPED_ID

MAX_VALUE_BYTES = 16 * 1024 * 1024
_MAX_STRING_BYTES = cython.declare(cython.Py_ssize_t, MAX_VALUE_BYTES)
_MAX_BYTES = cython.declare(cython.Py_ssize_t, MAX_VALUE_BYTES + 1024)  # Room for its framing.
_MAX_NESTING = cython.declare(cython.int, 32)
_MAX_MEMBERS = cython.declare(cython.Py_ssize_t, 64)
_MAX_MEMBER_NAME = cython.declare(cython.Py_ssize_t, 64)
_CACHE_ENTRIES = 4096
_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


@cython.final
@cython.cclass
class _Form:
    """A type that values are written as."""

    kind: cython.uint
    typecode: bytes  # Little-endian.
    parts: bytes  # The kind of a sequence's elements, or of each of a struct's members.

    def __init__(self, kind: cython.uint, parameters: bytes = b"", parts: bytes = b"") -> None:
        out = Writer()
        out.number(kind, 4)
        if parameters or kind == Tk.STRING:
            out.octets(parameters)
        self.kind = kind
        self.typecode = out.take()
        self.parts = parts


def _parameters(*fields: Any) -> bytes:
    """The encapsulated parameters of a TypeCode, from strings, numbers and types."""
    out = Writer()
    out.number(1, 1)
    for field in fields:
        if isinstance(field, str):
            out.string(field)
        elif isinstance(field, int):
            out.number(field, 4)
        else:
            out.align(4)
            out.raw(cython.cast(_Form, field).typecode)
    return out.take()


_PLAIN = cython.declare(list, [_Form(kind) for kind in range(Tk.LONGLONG + 1)])
_SEQUENCES = cython.declare(
    list,
    [_Form(Tk.SEQUENCE, _parameters(form, 0), bytes([kind])) for kind, form in enumerate(_PLAIN)],
)
_TEXT = cython.declare(_Form, _Form(Tk.ALIAS, _parameters(TEXT_ID, "Text", _SEQUENCES[Tk.OCTET])))
_TYPED = cython.declare(
    _Form, _Form(Tk.ALIAS, _parameters(TYPED_ID, "Typed", _SEQUENCES[Tk.OCTET]))
)
_DICT = cython.declare(_Form, _Form(Tk.ALIAS, _parameters(DICT_ID, "Dict", _SEQUENCES[Tk.ANY])))
_OBJECT = cython.declare(
    _Form, _Form(Tk.OBJREF, _parameters("IDL:omg.org/CORBA/Object:1.0", "Object"))
)
_TIME_MEMBERS = ("microseconds", _PLAIN[Tk.LONGLONG], "utc_offset", _PLAIN[Tk.LONG])
_TIME = cython.declare(_Form, _Form(Tk.STRUCT, _parameters(TIME_ID, "Time", 2, *_TIME_MEMBERS)))

# A dict's signature is the kind and key of each item. Most dicts have that of the one before.
_signature = cython.declare(Writer, Writer())
_structs = cython.declare(dict, {})
_last_signature = cython.declare(bytes, b"")
_last_struct = cython.declare(_Form, _DICT)


def write_value(out: Writer, value: object, depth: cython.int = 0) -> bytes:
    """Write the data of `value`, and return its TypeCode."""
    start: cython.Py_ssize_t = out.size
    try:
        form: _Form = _describe(value)
        _write(out, form, value, depth)
        return form.typecode
    except TypeError:  # Only now is it searched for models, so that plain values pay nothing.
        out.size = start
    value = plain_value(value)
    form = _describe(value)
    _write(out, form, value, depth)
    return form.typecode


def write_any(out: Writer, value: object, depth: cython.int = 0) -> cython.int:
    """Write the TypeCode of `value`, then its data."""
    kind: cython.int = _member_kind(value)
    if kind != Tk.ANY:
        write_number(out, kind, 4)
        if kind == Tk.STRING:
            write_number(out, 0, 4)  # It has no bound.
        return _write_member(out, kind, value, depth)
    form: _Form = _describe(value)
    typecode: bytes = form.typecode
    if out.big_endian:  # Only kind and length change: an encapsulation names its own order.
        typecode = typecode[:4][::-1] + typecode[4:8][::-1] + typecode[8:]
    out.align(4)
    out.raw(typecode)
    return _write(out, form, value, depth)


def encode(value: object, big_endian: bool = False) -> bytes:
    """`value` as an `any` that stands alone."""
    out = Writer(big_endian)
    return _finished(out, value)


def encode_encapsulated(value: object) -> bytes:
    out = Writer()
    out.number(1, 1)  # Little-endian.
    return _finished(out, value)


@cython.cfunc
def _finished(out: Writer, value: object) -> bytes:
    start: cython.Py_ssize_t = out.size
    try:
        write_any(out, value, -1)
        return out.take()
    except TypeError:  # See write_value.
        out.size = start
    write_any(out, plain_value(value), -1)
    return out.take()


def is_scalar(value: object) -> cython.bint:
    """Whether a value is plain, and cannot be changed in place."""
    kind = type(value)
    if kind is str or kind is int or kind is float or kind is bool or value is None:
        return True
    return kind is bytes or kind is datetime or kind is ObjectRef or kind is IdlValue


@cython.cfunc
def _is_any(value: object) -> cython.bint:
    if value is None or type(value) is bool:
        return False
    return type(value) is getattr(sys.modules.get("omniORB.CORBA"), "Any", None)


@cython.cfunc
@cython.inline
def _check_size(size: cython.Py_ssize_t, limit: cython.Py_ssize_t) -> cython.int:
    if size > limit:
        raise ValueError(f"a value may take at most {MAX_VALUE_BYTES >> 20} MB")
    return 0


@cython.cfunc
def _member_kind(value: object) -> cython.int:
    """The kind under which a struct or sequence holds `value`: its own if scalar, else any."""
    if type(value) is str:
        size: cython.Py_ssize_t = 0
        start: cython.p_const_char = PyUnicode_AsUTF8AndSize(value, cython.address(size))
        _check_size(size, _MAX_STRING_BYTES)
        kind: cython.int = Tk.ANY if memchr(start, 0, size) else Tk.STRING
    elif type(value) is int:
        overflow: cython.int = 0
        number: cython.longlong = PyLong_AsLongLongAndOverflow(value, cython.address(overflow))
        if overflow:
            raise ValueError("an int must fit in 64 bits, signed")
        kind = Tk.LONG if number == cython.cast(cython.int, number) else Tk.LONGLONG
    elif type(value) is float:
        kind = Tk.DOUBLE
    elif type(value) is bool:
        kind = Tk.BOOLEAN
    else:
        kind = Tk.ANY
    return kind


@cython.cfunc
def _describe(value: Any) -> _Form:
    kind: cython.int = _member_kind(value)
    form: _Form
    if kind != Tk.ANY:
        form = _PLAIN[kind]
    elif type(value) is dict:
        form = _describe_dict(value)
    elif type(value) is list or type(value) is tuple:
        form = _SEQUENCES[_element_kind(value)]
    elif value is None:
        form = _PLAIN[Tk.NULL_]
    elif type(value) is bytes:
        form = _SEQUENCES[Tk.OCTET]
    elif type(value) is str:
        form = _TEXT
    elif type(value) is datetime:
        form = _TIME
    elif type(value) is ObjectRef:
        form = _OBJECT
    elif type(value) is IdlValue or _is_any(value):
        form = _TYPED
    else:
        raise TypeError(f"a value of type {type(value).__name__} is not plain")
    return form


@cython.cfunc
def _element_kind(items: Any) -> cython.int:
    """Of a list or tuple: the kind that all its items have, or else any."""
    kind: cython.int = _member_kind(items[0]) if Py_SIZE(items) else Tk.ANY
    index: cython.Py_ssize_t = 1
    while kind != Tk.ANY and index < Py_SIZE(items):
        if _member_kind(items[index]) != kind:
            kind = Tk.ANY
        index += 1
    return kind


@cython.cfunc
def _describe_dict(value: dict[Any, Any]) -> _Form:
    global _last_signature, _last_struct
    if not 0 < len(value) <= _MAX_MEMBERS:
        return _DICT  # type: ignore[no-any-return]
    size: cython.Py_ssize_t = 0
    _signature.size = 0
    for key, item in value.items():
        start: cython.p_const_char = PyUnicode_AsUTF8AndSize(_text_key(key), cython.address(size))
        if size > _MAX_MEMBER_NAME:
            return _DICT  # type: ignore[no-any-return]
        kind: cython.int = _member_kind(item)
        target: cython.p_uchar = extend(_signature, size + 2)
        target[0] = kind
        target[1] = size
        memcpy(target + 2, start, size)
    size = _signature.size
    last: cython.p_const_char = _last_signature
    if size == len(_last_signature) and memcmp(_signature.data, last, size) == 0:
        return _last_struct  # type: ignore[no-any-return]
    signature: bytes = _signature.take()
    form: _Form | None = _structs.get(signature)
    if form is None:
        form = _new_struct(list(value), bytes([_member_kind(item) for item in value.values()]))
        if len(_structs) >= _CACHE_ENTRIES:
            _structs.clear()
        _structs[signature] = form
    _last_signature, _last_struct = signature, form
    return form


@cython.cfunc
def _text_key(key: object) -> object:
    if type(key) is not str:
        raise TypeError(f"a dict's keys must be str, not {type(key).__name__}")
    return key


@cython.cfunc
def _new_struct(keys: list[str], kinds: bytes) -> _Form:
    # IDL tells no case apart.
    if not all(map(_IDENTIFIER.fullmatch, keys)) or len(set(map(str.lower, keys))) < len(keys):
        return _DICT  # type: ignore[no-any-return]
    members: list[object] = []
    for key, kind in zip(keys, kinds, strict=True):
        members += [key, _PLAIN[kind]]
    # omniORBpy takes an empty repository id for Object's, and an ORB may cache types by their ids.
    type_id = f"LOCAL:{zlib.crc32(' '.join(keys).encode() + kinds):08x}"
    return _Form(Tk.STRUCT, _parameters(type_id, "", len(keys), *members), kinds)


@cython.cfunc
def _write(out: Writer, form: _Form, value: Any, depth: cython.int) -> cython.int:
    if form.kind == Tk.NULL_:
        pass
    elif form is _TEXT:
        out.octets(value.encode())
    elif form is _TIME:
        _write_time(out, value)
    elif form is _OBJECT:
        value._write(out)
    elif form is _TYPED:
        out.octets((value if type(value) is IdlValue else IdlValue.from_any(value)).cdr)
    elif type(value) is bytes:
        _check_size(len(value), _MAX_STRING_BYTES)
        out.octets(value)
    elif is_scalar(value):
        _write_member(out, form.kind, value, depth)
    elif depth >= _MAX_NESTING:
        raise ValueError(f"a value may be nested at most {_MAX_NESTING} levels deep")
    else:
        _write_container(out, form, value, depth + 1)
    return _check_size(out.size - out.origin, _MAX_BYTES)


@cython.cfunc
def _write_container(out: Writer, form: _Form, value: Any, depth: cython.int) -> cython.int:
    parts: cython.p_const_uchar = form.parts
    expected: cython.Py_ssize_t = len(value)
    written: cython.Py_ssize_t = 0
    if form is _DICT:
        out.number(2 * expected, 4)
        for key, item in cython.cast(dict, value).items():
            write_any(out, _text_key(key), depth)
            write_any(out, item, depth)
            written += 1
    elif form.kind == Tk.STRUCT:
        expected = len(form.parts)
        for item in cython.cast(dict, value).values():
            if written < expected:
                _write_member(out, parts[written], item, depth)
            written += 1
    else:
        write_number(out, expected, 4)
        while written < Py_SIZE(value):
            _write_member(out, parts[0], value[written], depth)
            written += 1
    if written != expected:
        raise RuntimeError("a value changed while it was being sent")
    return 0


@cython.cfunc
def _write_member(out: Writer, kind: cython.uint, value: Any, depth: cython.int) -> cython.int:
    if kind == Tk.STRING:
        out.string(value)  # A list can hold one long string many times, so check after each.
        return _check_size(out.size - out.origin, _MAX_BYTES)
    if kind == Tk.ANY:
        return write_any(out, value, depth)
    if kind == Tk.BOOLEAN:
        return write_number(out, value is True, 1)
    bits: cython.longlong = 0
    if kind == Tk.DOUBLE:
        real: cython.double = value
        memcpy(cython.address(bits), cython.address(real), 8)
    else:
        bits = value
    if kind == Tk.LONG:
        write_number(out, bits, 4)
    else:
        write_number(out, bits, 8)
    return 0


@cython.cfunc
def _write_time(out: Writer, value: datetime) -> cython.int:
    offset = value.utcoffset()
    if offset is None:
        raise ValueError("a datetime needs a time zone, such as tzinfo=datetime.UTC")
    if offset.microseconds:
        raise ValueError("a datetime's offset from UTC must be whole seconds")
    _write_member(out, Tk.LONGLONG, (value - _EPOCH) // _MICROSECOND, 0)
    return _write_member(out, Tk.LONG, int(offset.total_seconds()), 0)
