"""How old the values of objects can be, as passed from their owners towards the displays."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

MAX_LATE = 8  # In one heartbeat.
_MAX_AGE_MS = 0xFFFFFFFF


class Freshness(NamedTuple):
    """Everything that the owners did before `as_of` has been passed on.

    The owners and hosts in `late` are exceptions, each with an earlier time of its own, so that
    one hung program does not make all other objects look old. An owner is named by its session,
    and a host by its id. Times are on the clock of the process that holds this value.
    """

    as_of: float
    late: Mapping[int, float]

    @classmethod
    def from_ages(cls, ages: Iterable[tuple[int, int]], then: float) -> "Freshness":
        """The reverse of `ages`, for a list that was written at the time `then`."""
        late = {who: then - age_ms / 1000 for who, age_ms in ages}
        return cls(late.pop(0, then), late)

    def ages(self, now: float, limit: int = MAX_LATE) -> list[tuple[int, int]]:
        """Ids with their ages in milliseconds. The id 0 stands for all that are not listed."""
        oldest_first = sorted(self.late.items(), key=lambda item: item[1])
        as_of = min([self.as_of, *(time for _, time in oldest_first[limit:])])
        times = [(0, as_of), *oldest_first[:limit]]
        return [(who, age_ms(now - time)) for who, time in times]


def age_ms(seconds: float) -> int:
    """Rounded up, and within 32 bits."""
    return int(min(max(0.0, seconds) * 1000 + 0.999, _MAX_AGE_MS))
