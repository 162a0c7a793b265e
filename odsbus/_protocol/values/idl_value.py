"""Values that keep their IDL type on the bus.

The decoder creates `IdlValue`s, and an `IdlValue` decodes itself on request, so its methods import
the decoder when they run.
"""

from dataclasses import dataclass
from typing import Any, Self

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
        from odsbus._protocol.values.corba_any import marshal
        from odsbus._protocol.values.decode import clear_padding

        return cls(clear_padding(marshal(value)))

    def to_any(self) -> Any:
        """As omniORBpy's `CORBA.Any`."""
        from odsbus._protocol.values.corba_any import unmarshal

        plain = self.value  # Some types that have no plain form would crash omniORBpy.
        typed = unmarshal(self.cdr)
        if _WCHAR_KIND in self.cdr and repr(self.from_any(typed).value) != repr(plain):
            raise ValueError("omniORBpy misreads a wchar in this value: use a wstring")
        return typed

    @property
    def value(self) -> Any:
        """Its plain form. Raises ValueError if it has none."""
        from odsbus._protocol.values.decode import decode_encapsulated

        return decode_encapsulated(self.cdr)
