"""Reads and changes the IIOP profiles of object references, which omniORBpy does not expose."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import odsbus
from odsbus._protocol.values.cdr import Reader
from odsbus._protocol.values.object_ref import (
    CODE_SETS_COMPONENT,
    IIOP_PROFILE,
    UTF8,
    read_encapsulation,
    write_encapsulation,
)

_ORB_TYPE_COMPONENT, _ALTERNATE_ADDRESS_COMPONENT = 0, 3
_OMNIORB_TYPE = 0x41545400


@dataclass(frozen=True)
class IiopProfile:
    """A profile of IIOP 1.1 or later. One of IIOP 1.0 has no components, and is not read."""

    version: bytes
    host: str
    port: int
    key: bytes
    components: tuple[tuple[int, bytes], ...]

    @classmethod
    def read(cls, tag: int, data: bytes) -> Self | None:
        if tag == IIOP_PROFILE:
            with suppress(ValueError):
                reader = read_encapsulation(data)
                head = reader.raw(2), reader.string(), reader.number(2), reader.octets()
                components = [(reader.number(4), reader.octets()) for _ in range(reader.count())]
                return cls(*head, tuple(components))
        return None

    def pack(self) -> bytes:
        writer = write_encapsulation()
        writer.raw(self.version)
        writer.string(self.host)
        writer.number(self.port, 2)
        writer.octets(self.key)
        writer.number(len(self.components), 4)
        for tag, data in self.components:
            writer.number(tag, 4)
            writer.octets(data)
        return bytes(writer.take())

    @property
    def native_code_set(self) -> int | None:
        """Of `char` and `string`."""
        return self._first_number(CODE_SETS_COMPONENT)

    @property
    def orb_type(self) -> int | None:
        return self._first_number(_ORB_TYPE_COMPONENT)

    def _first_number(self, component: int) -> int | None:
        with suppress(KeyError, ValueError):
            return int(read_encapsulation(dict(self.components)[component]).number(4))
        return None


def first_profile(reference: odsbus.ObjectRef) -> IiopProfile | None:
    return next(filter(None, (IiopProfile.read(*one) for one in reference.profiles)), None)


def preferring_utf8(reference: odsbus.ObjectRef) -> odsbus.ObjectRef:
    """Makes omniORB send UTF-8 to an ORB that can convert it.

    Otherwise omniORB sends in that ORB's native code set, which in the JDK is Latin-1. Another
    omniORB would gain nothing, since it hands text to its program in that code set.
    """

    def change(profile: IiopProfile) -> IiopProfile:
        if profile.orb_type == _OMNIORB_TYPE:
            return profile
        components = [
            (tag, _with_utf8_as_native(data) if tag == CODE_SETS_COMPONENT else data)
            for tag, data in profile.components
        ]
        return replace(profile, components=tuple(components))

    return _changed(reference, change)


def with_address_repeated(reference: odsbus.ObjectRef) -> odsbus.ObjectRef:
    """Makes JacORB open another connection. It shares one only if all addresses are the same."""

    def change(profile: IiopProfile) -> IiopProfile:
        address = write_encapsulation()
        address.string(profile.host)
        address.number(profile.port, 2)
        added = (_ALTERNATE_ADDRESS_COMPONENT, address.take())
        return replace(profile, components=(*profile.components, added))

    return _changed(reference, change)


def _changed(
    reference: odsbus.ObjectRef, change: Callable[[IiopProfile], IiopProfile]
) -> odsbus.ObjectRef:
    profiles = [
        (tag, change(profile).pack() if (profile := IiopProfile.read(tag, data)) else data)
        for tag, data in reference.profiles
    ]
    return replace(reference, profiles=tuple(profiles))


def _with_utf8_as_native(code_sets: bytes) -> bytes:
    reader = read_encapsulation(code_sets)
    narrow, wide = _read_code_sets(reader), _read_code_sets(reader)
    if UTF8 not in narrow:
        return code_sets
    writer = write_encapsulation()
    for native, *others in [UTF8], wide:
        for number in native, len(others), *others:
            writer.number(number, 4)
    return bytes(writer.take())


def _read_code_sets(reader: Reader) -> list[int]:
    """The native one, and then those that the ORB can convert."""
    return [reader.number(4), *[reader.number(4) for _ in range(reader.count())]]
