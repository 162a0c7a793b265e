"""Sound values of every type, for seeds."""

from datetime import datetime, timedelta, timezone

from odsbus import IdlValue, ObjectRef
from odsbus._protocol.values.encode import encode_encapsulated

REFERENCE = ObjectRef.for_subjects("ILS.25C", "WX.>", gateway="tower:7501")
SCALARS = [None, True, -7, 2**40, 0.25, "Zürich", "a\0b", b"\0\xff", REFERENCE]
VALUES = [
    *SCALARS,
    datetime(2031, 5, 6, 7, 8, 9, 10, timezone(timedelta(hours=2))),
    IdlValue(encode_encapsulated({"runway": "25C"})),
    [1, 2, 3],
    ["a", "b"],
    SCALARS,
    {"CTD": 1, "speed": 2.5, "gate": "A4", "airborne": False, "route": [{"fix": "MARUN"}]},
    {"no identifier": 1},
]
