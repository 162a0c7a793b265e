"""A value with every type that the release can carry. The samples hold it, so never change it."""

from datetime import datetime, timedelta, timezone

from odsbus import ObjectRef

EVERY_TYPE = {
    "none": None,
    "flag": True,
    "small": -7,
    "large": 2**63 - 1,
    "real": 0.1,
    "text": "Zürich ✈",
    "data": b"\x00\xff",
    "time": datetime(2025, 1, 15, 13, 30, 0, 250, timezone(timedelta(hours=1))),
    "reference": ObjectRef.for_subjects("WX.EDDF.wind"),
    "list": [1, "two", [3.0]],
    "dict": {"not a name": {"nested": False}},
}
