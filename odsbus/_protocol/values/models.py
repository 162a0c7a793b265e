"""Converts applications' own types, such as dataclasses, to plain values and back.

Only plain values travel, so a program needs none of its peers' classes. pydantic and numpy are
never imported here: a value of theirs can exist only if the application has imported them.
"""

import dataclasses
import sys
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, get_args, get_origin, get_type_hints
from uuid import UUID

import msgspec

from odsbus._protocol.values.decode import IdlValue
from odsbus._protocol.values.object_ref import ObjectRef

_PLAIN = frozenset([type(None), bool, int, float, str, bytes, datetime, ObjectRef, IdlValue])
_AS_TEXT = (UUID, timedelta)
# Outside a model these would arrive as another type, with nothing to say which they had.
_AS_TEXT_IN_MODELS = (date, time, Decimal)
# By the kind of a numpy type: the kinds of value that it can be made from.
_NUMPY_SOURCES = {"b": "b", "i": "iu", "u": "iu", "f": "iuf", "U": "U", "S": "S"}
_MAX_NESTING = 33  # The encoder refuses what is deeper.


def plain_value(value: Any, path: str = "$", in_model: bool = False, depth: int = 0) -> Any:
    """The value with its models and other types converted. An error names the bad value's path."""
    kind = type(value)
    if kind is datetime and value.utcoffset() is None:
        raise ValueError(f"the datetime at {path} needs a time zone, such as tzinfo=datetime.UTC")
    if kind is int and not -(1 << 63) <= value < 1 << 63:
        raise ValueError(f"the int at {path} must fit in 64 bits, signed")
    if kind in _PLAIN or kind is _loaded("omniORB.CORBA", "Any"):
        return value
    if depth > _MAX_NESTING:
        raise ValueError(f"a value may be nested at most {_MAX_NESTING - 1} levels deep")
    if isinstance(value, Enum):
        return plain_value(value.value, path, in_model, depth + 1)
    if _is_a(kind, _loaded("pydantic.root_model", "RootModel")):
        return plain_value(value.root, path, True, depth + 1)
    if (fields := _fields_of(value)) is not None:
        value, in_model = list(fields.values()) if _is_array_like(kind) else fields, True
        kind = type(value)
    if kind is dict:
        return {
            _plain_key(key, path, in_model): plain_value(one, f"{path}.{key}", in_model, depth + 1)
            for key, one in value.items()
        }
    in_model |= _is_named_tuple(kind)
    if kind in (list, tuple) or (in_model and isinstance(value, tuple | set | frozenset)):
        numbered = enumerate(value)
        return [plain_value(one, f"{path}[{at}]", in_model, depth + 1) for at, one in numbered]
    if kind in _AS_TEXT or (in_model and kind in _AS_TEXT_IN_MODELS):
        return msgspec.to_builtins(value)
    # numpy's times have no zone, and would become numbers.
    if _is_numpy(kind) and value.dtype.kind not in "mM" and type(value.tolist()) is not kind:
        return plain_value(value.tolist(), path, in_model, depth + 1)
    raise TypeError(
        f"cannot send a value of type {kind.__name__} at {path}: convert it to None, bool, int, "
        "float, str, bytes, an aware datetime, an ObjectRef, a model, or a list or dict of these"
    )


def attributes_of(model: Any) -> dict[str, Any]:
    """A model's fields, as the attributes of an object."""
    fields = model._asdict() if _is_named_tuple(type(model)) else _fields_of(model)
    if fields is None or _is_array_like(type(model)):
        raise TypeError(
            f"attributes must be a mapping or a model with named fields, not {type(model).__name__}"
        )
    attributes: dict[str, Any] = plain_value(fields, in_model=True)
    return attributes


def defaults_of(model: Any) -> dict[str, Any] | None:
    """Each field's default, or None, by the name that it travels under. None for a model that
    does not list its fields."""
    if _is_pydantic(model):
        fields = model.__pydantic_fields__.items()
        return {
            _name_read_by(name, one): None
            if one.is_required() or getattr(one, "default_factory_takes_validated_data", False)
            else one.get_default(call_default_factory=True)
            for name, one in fields
        }
    ModelType(model)  # It says why one cannot be used.
    info: Any = msgspec.inspect.type_info(model)
    if not hasattr(info, "fields"):
        return None
    defaults = {info.tag_field: info.tag} if getattr(info, "tag_field", None) else {}
    for one in info.fields:
        default = one.default if one.default_factory is msgspec.NODEFAULT else one.default_factory()
        is_none = default is msgspec.NODEFAULT or default is msgspec.UNSET
        defaults[one.encode_name] = None if is_none else default
    return defaults


class ModelType:
    """Makes instances of one model from plain values. Fields that it lacks are ignored."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._name = getattr(model, "__name__", str(model))
        try:
            info = msgspec.inspect.type_info(Any if _is_pydantic(model) else model)
        except (TypeError, NameError) as error:
            raise TypeError(f"{self._name} cannot be a model: {error}") from None
        if nested := next(filter(_is_pydantic, _dataclasses_in(info, set())), None):
            raise TypeError(
                f"{self._name} cannot be a model: the checks of the pydantic dataclass "
                f"{nested.__name__} would be skipped inside it. Make that a BaseModel"
            )
        if isinstance(info, msgspec.inspect.CustomType) and not _is_numpy(
            get_origin(info.cls) or info.cls  # `model` may be an alias, as NDArray is.
        ):
            raise TypeError(
                f"{self._name} cannot be a model: use a dataclass, a NamedTuple, a TypedDict, or "
                "a class of msgspec or pydantic"
            )
        # An object's attributes come by name, but msgspec reads a NamedTuple by position.
        self._by_name = _with_named_fields(model) if _is_named_tuple(model) else None

    def make(self, value: Any) -> Any:
        """Raises ValueError, with the path of the first field that does not fit."""
        try:
            if self._by_name and type(value) is dict:
                return self._model(*msgspec.structs.astuple(_convert(self._by_name, value)))
            return (_make_other if _is_pydantic(self._model) else _convert)(self._model, value)
        except Exception as error:  # A model's own checks may raise anything.
            raise ValueError(f"it does not fit {self._name}: {error}") from None


def _convert(model: Any, value: Any) -> Any:
    return msgspec.convert(value, model, str_keys=True, builtin_types=[bytes], dec_hook=_make_other)


def _make_other(kind: Any, value: Any) -> Any:
    if _is_pydantic(kind):
        try:
            return kind.__pydantic_validator__.validate_python(value)
        except _loaded("pydantic_core", "ValidationError") as error:
            first = error.errors()[0]
            raise ValueError(f"{first['msg']} - at `{'.'.join(map(str, first['loc']))}`") from None
    if (get_origin(kind) or kind) is _loaded("numpy", "ndarray"):
        element = get_args(get_args(kind)[1])[0] if get_args(kind) else None
        return _array_of(value, element if _is_numpy(element) else None)
    if _is_numpy(kind):
        return _array_of(value, kind)[()]
    return value  # msgspec checks the result's type.


def _array_of(value: Any, element: Any) -> Any:
    """numpy by itself would turn "false" into True, and 2.9 into 2."""
    numpy = sys.modules["numpy"]
    given = numpy.array(value)
    wanted = numpy.dtype(element) if element else given.dtype
    if given.size and given.dtype.kind not in _NUMPY_SOURCES.get(wanted.kind, ""):
        raise TypeError(f"Expected values of `{wanted}`, got `{given.dtype}`")
    return numpy.array(value, wanted)


def _dataclasses_in(info: Any, seen: set[int]) -> Iterator[type]:
    """Walks what `msgspec.inspect` says of a type."""
    if isinstance(info, msgspec.inspect.DataclassType):
        yield info.cls
    if (
        isinstance(info, tuple | msgspec.inspect.Type | msgspec.inspect.Field)
        and id(info) not in seen
    ):
        seen.add(id(info))
        for part in info if isinstance(info, tuple) else msgspec.structs.astuple(info):
            yield from _dataclasses_in(part, seen)


def _fields_of(value: Any) -> dict[str, Any] | None:
    """The fields of a model, or None for any other value. Defaults are never left out, or an
    `update` could not set a field back to its default."""
    kind = type(value)
    if isinstance(value, msgspec.Struct):
        config, values = value.__struct_config__, msgspec.structs.astuple(value)
        fields = {config.tag_field: config.tag} if config.tag_field else {}
        named = zip(kind.__struct_encode_fields__, values, strict=True)
        return fields | {name: one for name, one in named if one is not msgspec.UNSET}
    if _is_pydantic(kind):
        declared = kind.__pydantic_fields__.items()
        fields = {_name_read_by(name, one): getattr(value, name) for name, one in declared}
        return fields | (getattr(value, "__pydantic_extra__", None) or {})
    if dataclasses.is_dataclass(kind) and not isinstance(value, ObjectRef | IdlValue):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    return None


def _name_read_by(name: str, field: Any) -> str:
    """A pydantic field is sent under the name by which it is read. Its serialization alias may
    differ, and the reader would then take the default."""
    alias = field.validation_alias or field.alias or name
    for choice in getattr(alias, "choices", [alias]):
        if isinstance(choice, str):
            return choice
    raise TypeError(f"cannot send the field {name}, since its alias is a path")


def _plain_key(key: Any, path: str, in_model: bool) -> str:
    key = key.value if isinstance(key, Enum) else key
    if type(key) is UUID or (in_model and type(key) is int):
        return str(key)
    if type(key) is not str:
        raise TypeError(f"a dict's keys must be str, not {type(key).__name__}, at {path}")
    return key


def _with_named_fields(named_tuple: Any) -> Any:
    types, defaults = get_type_hints(named_tuple), named_tuple._field_defaults
    fields = [
        (name, types.get(name, Any), defaults.get(name, msgspec.NODEFAULT))
        for name in named_tuple._fields
    ]
    return msgspec.defstruct(named_tuple.__name__, fields)


def _loaded(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, ())


def _is_a(kind: Any, base: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)


def _is_named_tuple(kind: Any) -> bool:
    return _is_a(kind, tuple) and hasattr(kind, "_fields")


def _is_pydantic(kind: Any) -> bool:
    """True of its dataclasses too."""
    return isinstance(kind, type) and hasattr(kind, "__pydantic_validator__")


def _is_array_like(kind: Any) -> bool:
    return _is_a(kind, msgspec.Struct) and kind.__struct_config__.array_like


def _is_numpy(kind: Any) -> bool:
    return _is_a(kind, (_loaded("numpy", "generic"), _loaded("numpy", "ndarray")))
