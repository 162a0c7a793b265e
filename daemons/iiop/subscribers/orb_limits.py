"""Gives a subscriber each value in a form that its ORB can hold."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from omniORB import CORBA

import odsbus
from odsbus._protocol.values.object_ref import IIOP_PROFILE, UTF8
from odsbus.daemons.iiop.orb import ODS
from odsbus.daemons.iiop.profiles import first_profile
from odsbus.daemons.iiop.values import to_any

_JDK_KEY_PREFIX = b"\xaf\xab\xcb"
_JACORB_TYPE = 0x4A414300


def check_callback(callback: odsbus.ObjectRef) -> None:
    """Over GIOP 1.0 text is Latin-1, but JacORB reads it in its platform's encoding."""
    mark = _JACORB_TYPE.to_bytes(4)
    if first_profile(callback) is None and any(mark in data for _, data in callback.profiles):
        raise ValueError("JacORB misreads text over GIOP 1.0: set jacorb.giop_minor_version=2")


class OrbLimits:
    """What one subscriber's ORB cannot take, judged by the reference of its callback.

    A Java ORB keeps a list or a struct within an any in a code set of its own, whatever the
    connection's. The JDK's fails on text beyond Latin-1 there, and on a reference that has no IIOP
    profile. JacORB silently changes all but ASCII, unless its native code set is UTF-8.
    """

    def __init__(self, callback: odsbus.ObjectRef, gateway: str) -> None:
        profile = first_profile(callback)
        self._gateway = gateway
        self._is_jdk = bool(profile and profile.key.startswith(_JDK_KEY_PREFIX))
        self._encoding = "latin-1" if self._is_jdk else None  # Of text in a compound value.
        if profile and profile.orb_type == _JACORB_TYPE and profile.native_code_set != UTF8:
            self._encoding = "ascii"

    def to_attrs(self, attributes: dict[str, Any]) -> list[Any]:
        """Raises ValueError for a value that has no such form."""
        convert = self._to_any if self._encoding else to_any
        return [
            ODS.Attr(name, to_any(value) if isinstance(value, str) else convert(value))
            for name, value in attributes.items()
        ]

    def _to_any(self, value: Any) -> Any:
        match value:
            case str() if self._lacks(value):
                return CORBA.Any(ODS._tc_Text, value.encode())
            case list():
                return CORBA.Any(ODS._tc_List, [self._to_any(item) for item in value])
            case dict() if any("\0" in key or self._lacks(key) for key in value):
                items = [self._to_any(one) for pair in value.items() for one in pair]
                return CORBA.Any(ODS._tc_Dict, items)
            case dict():
                attrs = [ODS.Attr(key, self._to_any(item)) for key, item in value.items()]
                return CORBA.Any(ODS._tc_AttrSeq, attrs)
            case odsbus.ObjectRef() if self._is_jdk:
                return to_any(self._with_iiop_profile(value))
            case odsbus.IdlValue():
                # A wstring is safe, and is not in the CDR as UTF-8.
                if any(
                    self._lacks(one) and one.encode() in value.cdr for one in _texts(value.value)
                ):
                    raise ValueError(
                        f"your ORB can hold only {self._encoding} text in a value with an IDL type"
                    )
        return to_any(value)

    def _lacks(self, text: str) -> bool:
        try:
            text.encode(self._encoding or "utf-8")
        except UnicodeEncodeError:
            return True
        return False

    def _with_iiop_profile(self, reference: odsbus.ObjectRef) -> odsbus.ObjectRef:
        if IIOP_PROFILE in dict(reference.profiles) or not reference.subjects:
            return reference
        ours = odsbus.ObjectRef.for_subjects(reference.subjects[0], gateway=self._gateway)
        return replace(reference, profiles=(ours.profiles[0], *reference.profiles))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
