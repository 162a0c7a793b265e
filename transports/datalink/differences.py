"""How the two ends compare their copies of an object."""

from typing import Any

from odsbus.transports.datalink.packing import value_bytes
from odsbus.transports.datalink.provenance import digest_of


def fingerprint(attributes: dict[str, Any], stale: bool) -> str:
    return digest_of([sorted(attributes.items()), stale])[:16]


def differences(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any] | None:
    """The changed attributes, or None if one was removed.

    Values are compared as bytes, because in Python 1 equals True and NaN differs from itself.
    """
    if before.keys() - after.keys():
        return None
    return {
        name: one
        for name, one in after.items()
        if name not in before or value_bytes(one) != value_bytes(before[name])
    }
