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
