"""Object references as text. They are only decoded: nothing here connects to one."""

import re

import pytest
from hypothesis import given, settings

from odsbus import ObjectRef
from odsbus._protocol.values.cdr import Reader
from odsbus._protocol.values.decode import decode
from odsbus._protocol.values.encode import encode
from tests import needs
from tests.codec.strategies import references


@pytest.fixture(scope="module")
def real_iors():
    """Each with a summary of what it holds."""
    lines = needs.data_file("giop/iors.tsv").read_text().splitlines()
    rows = [line.split("\t") for line in lines if not line.startswith("#")]
    assert len(rows) == 14
    return [(row[5], row[2]) for row in rows]


def describe_profile(tag, data):
    if tag != 0:
        return f"profile tag {tag:#x}"
    reader = Reader(data, big_endian=data[0] == 0)
    _, major, minor = reader.raw(3)
    host, port, key = reader.string(), reader.number(2), reader.octets()
    return f"IIOP {major}.{minor} {host}:{port} key {len(key)} bytes"


def test_the_references_of_other_orbs_are_read(real_iors):
    for ior, summary in real_iors:
        reference = ObjectRef.parse(ior)
        _, type_id, *profiles = re.sub(r" components \[.*?\]", "", summary).split("; ")
        assert f"type_id={reference.type_id!r}" == type_id
        described = [describe_profile(*profile) for profile in reference.profiles]
        assert (described or ["no profiles"]) == profiles


def test_the_references_of_other_orbs_survive_as_text_and_as_values(real_iors):
    for ior, _ in real_iors:
        reference = ObjectRef.parse(ior)
        assert ObjectRef.parse(str(reference)) == reference
        assert decode(encode(reference)) == decode(encode(reference, True), True) == reference
        assert all(data.hex() in ior.lower() for _, data in reference.profiles)


@settings(max_examples=30)
@given(references)
def test_text_comes_back_in_either_case_and_not_when_cut(reference):
    text = str(reference)
    assert ObjectRef.parse(text.lower()) == ObjectRef.parse(text.upper()) == reference
    for size in range(len(text)):
        with pytest.raises(ValueError, match="not an object reference"):
            ObjectRef.parse(text[:size])


@pytest.mark.parametrize("text", ["corbaloc::127.0.0.1/key", "IOR:zz", "IOR:é", "IOR:" + "ff" * 16])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="not an object reference"):
        ObjectRef.parse(text)


@pytest.mark.parametrize(
    ("type_id", "profiles", "error"),
    [
        (None, (), TypeError),
        ("", [], TypeError),
        ("", ([1, b""],), TypeError),
        ("", ((1, "text"),), TypeError),
        ("", ((1,),), TypeError),
        ("", ((-1, b""),), ValueError),
        ("", ((2**32, b""),), ValueError),
    ],
)
def test_a_reference_that_would_not_come_back_cannot_be_made(type_id, profiles, error):
    with pytest.raises(error):
        ObjectRef(type_id, profiles)


def test_a_reference_has_a_profile_for_each_subject():
    subjects = ("ODS.FRA.modify.FDS.LH224.>", "ODS.FRA.create.FDS.LH224", "WX.Zürich")
    reference = ObjectRef.for_subjects(*subjects)
    assert reference.type_id == "IDL:ODS/RealPublisher:1.0"
    assert [tag for tag, _ in reference.profiles] == [0x4F445300] * 3
    assert ObjectRef.parse(str(reference)).subjects == subjects
    assert ObjectRef.for_subjects("WX").type_id == "IDL:ODS/Subject:1.0"
    assert ObjectRef.for_subjects("ILS.25C", type_id="IDL:Ils:1.0").type_id == "IDL:Ils:1.0"


def test_subjects_are_read_in_either_order_and_past_other_profiles(real_iors):
    big_endian, later_version = b"\0\1..\0\0\0\3WX\0", b"\1\2"
    profiles = ((7, b"other"), (0x4F445300, later_version), (0x4F445300, big_endian))
    assert ObjectRef("", profiles).subjects == ("WX",)
    assert {ObjectRef.parse(ior).subjects for ior, _ in real_iors} == {()}
    with pytest.raises(ValueError):
        ObjectRef("", ((0x4F445300, big_endian[:-1]),)).subjects  # noqa: B018


@pytest.mark.parametrize("gateway", ["tower-1:7501", "corbaloc::1.2@tower-1:7501/ODS"])
def test_a_gateway_adds_an_iiop_profile(gateway):
    reference = ObjectRef.for_subjects("WX", "ATIS", gateway=gateway)
    assert describe_profile(*reference.profiles[0]) == "IIOP 1.2 tower-1:7501 key 7 bytes"
    assert reference.subjects == ("WX", "ATIS")


@pytest.mark.parametrize(
    ("subjects", "gateway", "cause"),
    [
        ([], None, "at least one subject"),
        ([["WX"]], None, "must be a str"),
        (["WX", "A B"], None, "whitespace"),
        (["WX"], "tower", "HOST:PORT"),
        (["WX"], "tower:65536", "HOST:PORT"),
    ],
)
def test_a_reference_is_not_made_from_bad_parts(subjects, gateway, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        ObjectRef.for_subjects(*subjects, gateway=gateway)
