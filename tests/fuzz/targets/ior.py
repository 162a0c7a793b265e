"""An object reference: its bytes, its text, or the lines of text that one is made from."""

from odsbus import ObjectRef
from odsbus._protocol.values.cdr import Writer
from odsbus._protocol.values.decode import decode
from odsbus._protocol.values.encode import encode
from tests.fuzz.mutation import changed_bytes
from tests.fuzz.samples import REFERENCE

_BYTES, _TEXT, _PARTS = b"b", b"t", b"p"


def seeds():
    big_endian = Writer(True)
    big_endian.number(0, 1)
    REFERENCE._write(big_endian)
    references = [REFERENCE, ObjectRef("", ()), ObjectRef("IDL:Ils:1.0", ((7, b"abc"),))]
    return [
        _BYTES + big_endian.take(),
        *(_BYTES + _bytes_of(one) for one in references),
        *(_TEXT + str(one).encode() for one in references),
        _PARTS + b"\nODS.FRA.modify.LH1.>",
        _PARTS + "corbaloc:iiop:1.2@tower:7501/ODS\nWX.Zürich\nATIS.*".encode(),
    ]


def mutate(data, rng):
    reference = _read(data)
    if reference is None or not reference.profiles:
        return changed_bytes(data, rng)
    profiles = rng.choices(reference.profiles, k=rng.randint(1, len(reference.profiles) + 1))
    tag, profile = profiles.pop()
    changed = ObjectRef(reference.type_id, (*profiles, (tag, changed_bytes(profile, rng))))
    return _BYTES + _bytes_of(changed)


def run(data):
    reference = _read(data)
    if reference is None:
        return False
    text = str(reference)
    assert ObjectRef.parse(text) == ObjectRef.parse(text.upper()) == reference
    assert decode(encode(reference)) == decode(encode(reference, True), True) == reference
    assert _parse(text[:-2]) is None, "a reference was read without its last byte"
    if data[:1] != _PARTS:
        assert sum(8 + len(profile) for _, profile in reference.profiles) <= len(data)
    try:
        subjects = reference.subjects
    except ValueError:
        return False
    assert len(subjects) <= len(reference.profiles)
    return True


def _bytes_of(reference):
    return bytes.fromhex(str(reference).removeprefix("IOR:"))


def _read(data):
    form, text = data[:1], data[1:].decode(errors="surrogateescape")  # As in sys.argv.
    if form != _PARTS:
        return _parse(text if form == _TEXT else f"IOR:{data[1:].hex()}")
    gateway, _, lines = text.partition("\n")
    subjects = tuple(lines.split("\n"))
    try:
        reference = ObjectRef.for_subjects(*subjects, gateway=gateway or None)
    except ValueError as error:
        assert type(error) is ValueError, "the error is one of Python's, and names no cause"
        return None
    assert reference.subjects == subjects
    return reference


def _parse(text):
    try:
        return ObjectRef.parse(text)
    except ValueError as error:
        assert str(error).startswith("not an object reference: ")
        return None
