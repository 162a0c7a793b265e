"""Applications' own types travel as their plain values, and are made again from those."""

import enum
import subprocess
import sys
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple, TypedDict
from uuid import UUID

import msgspec
import numpy
import numpy.typing
import pydantic
import pytest

from odsbus import ObjectRef
from odsbus._protocol.values.decode import decode
from odsbus._protocol.values.encode import encode
from odsbus._protocol.values.models import ModelType, attributes_of

NOON = datetime(2026, 3, 5, 12, tzinfo=UTC)
ID = UUID(int=7)
REFERENCE = ObjectRef("IDL:Ils:1.0", ((0, b"profile"),))


class Wake(enum.Enum):
    MEDIUM = "M"


class Point(NamedTuple):
    x: float
    y: float = 0.0


class Leg(msgspec.Struct, rename="camel", tag=True, omit_defaults=True):
    to_fix: str
    is_direct: bool = False


class Crew(pydantic.BaseModel):
    size: int = pydantic.Field(alias="crewSize")


class Strip(pydantic.BaseModel, extra="forbid"):
    written: int = pydantic.Field(0, serialization_alias="Written")
    read: int = pydantic.Field(0, validation_alias=pydantic.AliasChoices("Read", "R"))
    hidden: int = pydantic.Field(0, exclude=True)

    @pydantic.computed_field
    def total(self) -> int:
        return self.written + self.read


@pydantic.dataclasses.dataclass
class Stand:
    number: int = pydantic.Field(1, alias="Number", gt=0)


class Row(msgspec.Struct, array_like=True, tag=True):
    cell: int


class Note(TypedDict):
    text: str


@dataclass
class Flight:
    callsign: str
    wake: Wake = Wake.MEDIUM
    id: UUID = ID
    off_block: datetime = NOON
    day: date = date(2026, 3, 5)
    delay: timedelta = timedelta(minutes=-5, microseconds=1)
    fee: Decimal = Decimal("1.10")
    at: Point = field(default_factory=lambda: Point(1.5))
    legs: list[Leg] = field(default_factory=lambda: [Leg("OBOKA")])
    crew: Crew = field(default_factory=lambda: Crew(crewSize=2))
    flags: frozenset[str] = frozenset(["vip"])
    seats: dict[int, Wake] = field(default_factory=lambda: {1: Wake.MEDIUM})
    chart: bytes = b"\0\xff"
    ils: ObjectRef = REFERENCE


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (Wake.MEDIUM, "M"),
        (enum.IntEnum("Level", "low").low, 1),
        (ID, "00000000-0000-0000-0000-000000000007"),
        (timedelta(seconds=90), "PT90S"),
        (Point(1.5), [1.5, 0.0]),
        (Leg("OBOKA"), {"type": "Leg", "toFix": "OBOKA", "isDirect": False}),
        (Row(1), ["Row", 1]),
        (pydantic.RootModel[list[int]]([1]), [1]),
        (Crew(crewSize=2), {"crewSize": 2}),
        (numpy.float64(1.5), 1.5),
        (numpy.bool_(True), True),
        (numpy.array([[1, 2]], numpy.int16), [[1, 2]]),
        ({"n": 1, Wake.MEDIUM: [Wake.MEDIUM, REFERENCE]}, {"n": 1, "M": ["M", REFERENCE]}),
    ],
    ids=str,
)
def test_a_value_has_the_bytes_of_its_plain_form(value, plain):
    assert encode(value) == encode(plain)


@pytest.mark.parametrize(
    "model",
    [Flight("LH224"), Point(1, 2), Leg("A"), Strip(written=1, R=2, hidden=3), Stand(Number=12)],
)
def test_a_model_comes_back_equal_as_a_value_and_as_attributes(model):
    make = ModelType(type(model)).make
    assert make(decode(encode(model))) == model
    assert make(decode(encode(attributes_of(model)))) == model


def test_a_reference_in_a_model_stays_a_reference():
    assert decode(encode(Flight("LH224")))["ils"] == REFERENCE


def test_numpy_fields_come_back_with_their_types():
    @dataclass
    class Sweep:
        gain: numpy.float32
        echoes: numpy.typing.NDArray[numpy.uint8]

    sweep = ModelType(Sweep).make(decode(encode(Sweep(numpy.float32(2), numpy.arange(3)))))
    assert (type(sweep.gain), sweep.echoes.dtype) == (numpy.float32, numpy.uint8)
    assert sweep.echoes.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [
        (Flight("A", legs=[Leg(1j)]), TypeError, r"complex at \$\.legs\[0\]\.toFix"),
        (Flight("A", off_block=datetime(2026, 1, 1)), ValueError, r"\$\.off_block needs a time"),
        (Point(1 << 63), ValueError, r"\$\[0\] must fit in 64 bits"),
        ({"a": [{2}]}, TypeError, r"set at \$\.a\[0\]"),
        ([numpy.datetime64("2026-01-01T00:00", "ns")], TypeError, r"datetime64 at \$\[0\]"),
        (Flight, TypeError, "of type type at"),
    ],
)
def test_an_error_names_the_path_of_the_bad_value(value, error, words):
    with pytest.raises(error, match=words):
        encode(value)


def test_a_model_that_contains_itself_is_refused():
    flight = Flight("A")
    flight.legs = [flight, flight]
    with pytest.raises(ValueError, match="32 levels"):
        encode(flight)


@pytest.mark.parametrize(
    ("model", "value", "words"),
    [
        (Flight, {}, "Flight: .*missing required field `callsign`"),
        (Flight, {"callsign": "A", "legs": [{"toFix": 1}]}, r"\$\.legs\[0\]\.toFix"),
        (Flight, {"callsign": "A", "crew": {"crewSize": "x"}}, r"crewSize.*\$\.crew"),
        (Flight, {"callsign": "A", "chart": "text"}, r"\$\.chart"),
        (Point, {"x": "far"}, r"\$\.x"),
        (Stand, {"Number": -1}, "greater than 0"),
        (numpy.bool_, "false", "Expected values of `bool`"),
        (numpy.int32, 2.9, "Expected values of `int32`"),
        (numpy.typing.NDArray[numpy.uint8], [256], "out of bounds"),
        (numpy.ndarray, None, "Expected values"),
        (Note, 1, "Expected `object`"),
    ],
)
def test_a_value_that_does_not_fit_names_its_field(model, value, words):
    with pytest.raises(ValueError, match=words):
        ModelType(model).make(value)


@pytest.mark.parametrize("model", [type("Plain", (), {}), Flight("A"), "Flight", list[Stand]])
def test_what_is_no_model_is_refused(model):
    with pytest.raises(TypeError, match="cannot be a model"):
        ModelType(model)


def test_neither_numpy_nor_pydantic_is_imported():
    code = (
        "import sys, uuid; from odsbus._protocol.values.encode import encode; encode(uuid.uuid4());"
        "assert not {'numpy', 'pydantic'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
