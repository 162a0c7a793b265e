"""Without its members' names, an enum would be read as "", and a struct would lose members."""

import pytest

from odsbus import IdlValue
from odsbus._protocol.values.object_ref import write_encapsulation

ENUM, STRUCT, LONG = 17, 15, 3


def any_of(kind, names):
    parameters = write_encapsulation()
    parameters.string("IDL:Sample:1.0")
    parameters.string("")
    parameters.number(len(names), 4)
    for name in names:
        parameters.string(name)
        if kind == STRUCT:
            parameters.number(LONG, 4)
    whole = write_encapsulation()
    whole.number(kind, 4)
    whole.octets(parameters.take())
    for _ in names if kind == STRUCT else [0]:
        whole.number(1, 4)
    return IdlValue(whole.take())


@pytest.mark.parametrize(("kind", "plain"), [(ENUM, "b"), (STRUCT, {"a": 1, "b": 1})])
def test_a_value_has_a_plain_form_only_with_its_names(kind, plain):
    assert any_of(kind, ["a", "b"]).value == plain
    with pytest.raises(ValueError, match="compact TypeCode"):
        _ = any_of(kind, ["", ""]).value
