"""CORBA object references as values."""

import re
from dataclasses import dataclass
from typing import Self

from odsbus._protocol.subjects import check_pattern
from odsbus._protocol.values.cdr import Reader, Writer

IIOP_PROFILE, _SUBJECT_PROFILE = 0, 0x4F445300
_SUBJECT_PROFILE_VERSION = 1
CODE_SETS_COMPONENT = 1
UTF8, _UTF16 = 0x05010001, 0x00010109
_GATEWAY_KEY_PREFIX = b"\xffODS\0"  # How omniORB names an object of the gateway's adapter "ODS".
_GATEWAY = re.compile(
    r"(?:corbaloc:(?:iiop)?:(?:1\.\d@)?)?(?P<host>[\w.-]+):(?P<port>\d{1,5})(?:/ODS)?", re.ASCII
)
_OBJECT_SUBJECT = re.compile(r"ODS\.[^.]+\.(modify|create)\.")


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
            return cls._read(read_encapsulation(bytes.fromhex(ior[4:])))
        except ValueError as error:
            raise ValueError(f"not an object reference: {error}") from None

    @classmethod
    def for_subjects(
        cls, *subjects: str, type_id: str | None = None, gateway: str | None = None
    ) -> Self:
        """A reference with one profile for each subject or pattern.

        With `gateway`, the address of an `odsbus iiop` as HOST:PORT or as it prints it, any ORB
        can call the reference, and so reaches the first subject. `type_id` is by default that of
        ODS::RealPublisher if the first subject is an object's, and else that of ODS::Subject.
        """
        if not subjects:
            raise TypeError("a reference needs at least one subject")
        profiles = [_subject_profile(subject) for subject in subjects]
        if gateway is not None:
            profiles.insert(0, _gateway_profile(gateway, subjects[0]))
        if type_id is None:
            interface = "RealPublisher" if _OBJECT_SUBJECT.match(subjects[0]) else "Subject"
            type_id = f"IDL:ODS/{interface}:1.0"
        return cls(type_id, tuple(profiles))

    @property
    def subjects(self) -> tuple[str, ...]:
        """The subjects in its profiles. Raises ValueError if such a profile is damaged."""
        readers = [
            read_encapsulation(data) for tag, data in self.profiles if tag == _SUBJECT_PROFILE
        ]
        return tuple(
            reader.string() for reader in readers if reader.number(1) == _SUBJECT_PROFILE_VERSION
        )

    def __str__(self) -> str:
        writer = write_encapsulation()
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


def read_encapsulation(data: bytes) -> Reader:
    reader = Reader(data)
    reader.big_endian = reader.number(1) == 0
    return reader


def write_encapsulation() -> Writer:
    writer = Writer()
    writer.number(1, 1)  # Little-endian.
    return writer


def _subject_profile(subject: str) -> tuple[int, bytes]:
    check_pattern(subject)
    profile = write_encapsulation()
    profile.number(_SUBJECT_PROFILE_VERSION, 1)
    profile.string(subject)
    return _SUBJECT_PROFILE, profile.take()


def _gateway_profile(gateway: str, subject: str) -> tuple[int, bytes]:
    address = _GATEWAY.fullmatch(gateway)
    if not address or not 0 < int(address["port"]) < 65536:
        raise ValueError(
            f"bad gateway {gateway!r}: give HOST:PORT, or the address that `odsbus iiop` prints"
        )
    # Without this component an ORB would send Latin-1.
    code_sets = write_encapsulation()
    for native in UTF8, _UTF16:
        code_sets.number(native, 4)
        code_sets.number(0, 4)  # No others to convert to.
    profile = write_encapsulation()
    profile.raw(bytes([1, 2]))  # IIOP 1.2
    profile.string(address["host"])
    profile.number(int(address["port"]), 2)
    profile.octets(_GATEWAY_KEY_PREFIX + subject.encode())
    profile.number(1, 4)
    profile.number(CODE_SETS_COMPONENT, 4)
    profile.octets(code_sets.take())
    return IIOP_PROFILE, profile.take()
