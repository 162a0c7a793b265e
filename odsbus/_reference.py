"""CORBA object references as values."""

from dataclasses import dataclass
from typing import Self

from odsbus._codec.buffer import Reader, Writer


@dataclass(frozen=True, slots=True)
class ObjectRef:
    """A CORBA object reference. `str()` gives its `IOR:` form. odsbus never connects to one."""

    type_id: str
    profiles: tuple[tuple[int, bytes], ...]
    """Each profile's tag and bytes, as they came."""

    def __post_init__(self) -> None:
        if type(self.type_id) is not str or type(self.profiles) is not tuple:
            raise TypeError("an ObjectRef takes a str and a tuple of profiles")
        for profile in self.profiles:
            if type(profile) is not tuple or tuple(map(type, profile)) != (int, bytes):
                raise TypeError("a profile must be a tuple of an int and bytes")
            if profile[0] >> 32:
                raise ValueError("a profile's tag must fit in 32 bits, unsigned")

    @classmethod
    def parse(cls, ior: str) -> Self:
        """Read an `IOR:` string; raises ValueError if it is none."""
        try:
            if ior[:4].upper() != "IOR:":
                raise ValueError("it does not start with 'IOR:'")
            reader = Reader(bytes.fromhex(ior[4:]))
            reader.big_endian = reader.number(1) == 0
            return cls._read(reader)
        except ValueError as error:
            raise ValueError(f"not an object reference: {error}") from None

    def __str__(self) -> str:
        writer = Writer()
        writer.number(1, 1)
        self._write(writer)
        return f"IOR:{writer.take().hex()}"

    @classmethod
    def _read(cls, reader: Reader) -> Self:
        type_id = reader.string()
        profiles = [(reader.number(4), reader.octets()) for _ in range(reader.count())]
        return cls(type_id, tuple(profiles))

    def _write(self, writer: Writer) -> None:
        writer.string(self.type_id)
        writer.number(len(self.profiles), 4)
        for tag, data in self.profiles:
            writer.number(tag, 4)
            writer.octets(data)
