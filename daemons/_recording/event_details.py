"""What a row of the log holds about an object's event, beyond the columns of its first release.

`publisher` is the owner. `headers` has the stamp, and whether more events of a batch follow. For a
change, `reason` lists the attributes that it removes, which are null in `value`.
"""

from collections.abc import Sequence
from typing import Any

Stamp = Sequence[int]  # The revision, and the times of the attributes in `value`: see `stamps`.


def details_json(stamp: Stamp, more: bool = False) -> str | None:
    fields = [f'"revision": {stamp[0]}, "times": {list(stamp[1:])}'] if any(stamp) else []
    fields += ['"more": true'] if more else []
    return f"{{{', '.join(fields)}}}" if fields else None


def stamp_of(details: dict[str, Any] | None) -> Stamp:
    return [details["revision"], *details["times"]] if details and "revision" in details else ()


def removed_by(kind: str, reason: str | None) -> list[str]:
    return reason.split() if reason and kind == "changed" else []
