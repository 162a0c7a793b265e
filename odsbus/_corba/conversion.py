"""Between the values of a stub's types and the bus's, by omniORBpy's descriptors of types."""

from contextlib import suppress
from typing import Any

from odsbus._protocol.values.decode import IdlValue
from odsbus._protocol.values.encode import encode_encapsulated
from odsbus._protocol.values.object_ref import ObjectRef
from odsbus._protocol.values.omniorb_any import (
    CORBA,
    marshal,
    orb,
    parts_of,
    plain_name,
    tcInternal,
    unmarshal,
)


def to_bus(descriptor: Any, value: Any) -> IdlValue:
    """Raises TypeError if the value is not of that type."""
    if descriptor == tcInternal.tv_any:
        return IdlValue.from_any(value)
    if isinstance(value, ObjectRef):
        value = _build(descriptor, value)
    return IdlValue.from_any(CORBA.Any(tcInternal.createTypeCode(descriptor), value))


def from_bus(descriptor: Any, value: Any) -> Any:
    """Also takes a plain value of the right shape, as a program without stubs sends it."""
    typecode = tcInternal.createTypeCode(descriptor)
    if isinstance(value, IdlValue) and descriptor != tcInternal.tv_any:
        with suppress(ValueError):  # What omniORBpy misreads can be built from the plain form.
            typed = value.to_any()
            if tcInternal.equivalentDescriptors(typed.typecode()._d, descriptor):
                return typed.value()
    try:
        built = _build(descriptor, value)
    except KeyError as error:
        raise TypeError(f"a value does not fit its IDL type: it lacks {error}") from None
    marshal(CORBA.Any(typecode, built))  # Which checks each number and text.
    return built


def _build(descriptor: Any, value: Any) -> Any:
    kind, *parts = parts_of(descriptor)
    if kind == tcInternal.tv_any:
        return (
            value.to_any() if isinstance(value, IdlValue) else unmarshal(encode_encapsulated(value))
        )
    if isinstance(value, IdlValue):
        value = value.value
    match kind:
        case tcInternal.tv_alias:
            return _build(parts[2], value)
        case tcInternal.tv_sequence | tcInternal.tv_array if isinstance(value, list):
            items = [_build(parts[0], item) for item in value]
            return "".join(items) if parts[0] == tcInternal.tv_char else items
        case tcInternal.tv_boolean if not isinstance(value, bool):
            raise TypeError(f"a boolean is true or false, not {value!r:.60}")
        case tcInternal.tv_struct | tcInternal.tv_except:
            cls, _, name, *members = parts
            if not isinstance(value, dict):
                raise TypeError(f"a {name} is a dict of its members, not {type(value).__name__}")
            pairs = zip(members[::2], members[1::2], strict=True)
            return cls(*(_build(member, value[plain_name(key)]) for key, member in pairs))
        case tcInternal.tv_union:
            cls, _, _, discriminator, _, _, default, cases = parts
            label = _build(discriminator, value["discriminator"])
            member = cases.get(label, default)  # Its label, name and type.
            return cls(label, member and _build(member[2], value["value"]))
        case tcInternal.tv_enum:
            _, name, items = parts
            named = {plain_name(str(item)): item for item in items}
            if not isinstance(value, str) or value not in named:
                raise TypeError(f"a {name} is one of {', '.join(named)}, not {value!r:.60}")
            return named[value]
        case tcInternal.tv_objref if isinstance(value, ObjectRef):
            return orb().string_to_object(str(value))
    return value
