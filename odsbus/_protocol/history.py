"""A history is fetched by calls to a recorder, on `ODS.<domain>.history.<recorder>.<tag>`.

A call without arguments, with `ANY_RECORDER` in its subject, is answered by each recorder of the
object with its own token. The client then calls one of them, first for a `HistoryPage` that starts
some seconds ago, and then for each next one. A recorder keeps nothing between these calls.
"""

import re
from collections.abc import Collection, Sequence
from itertools import repeat
from typing import Final

import msgspec

from odsbus._protocol.messages.base import Unsigned, WireMessage
from odsbus._protocol.record_contexts import BusMethod
from odsbus._protocol.stamps import UNKNOWN_TIME

METHOD: Final = BusMethod("odsbus.history")
ANY_RECORDER: Final = "any"
TOKEN_CHARACTERS: Final = 6  # With more, the longest tag would not fit a subject.

_SUBJECT = re.compile(r"ODS\.([^.]+)\.history\.[^.]+\.(.+)")


class PastEvent(msgspec.Struct, array_like=True):
    """An event of the object, or "gap", "synced" or "late" for what the recorder knew of it.

    `value` is JSON: the attributes, the missing hosts, or the time until which it was late.
    """

    time: float
    kind: str
    value: str = "null"
    reason: str | None = None
    removed: list[str] = []
    stale: bool = False
    owner: str | None = None
    epoch: Unsigned = 0
    stamp: list[int] = []  # The revision, and the times of the attributes in `value`.
    more: bool = False  # It is part of a batch, and not its last event.


class HistoryPage(WireMessage):
    """The object's events up to the place `after` in the recording. Times are the recorder's."""

    events: list[PastEvent]
    after: Unsigned
    last: Unsigned  # The place at which the recording ends.
    until: float  # The time at which it ends.
    is_current: bool  # It has all that had reached the recorder when it was asked.
    now: float


def history_subject(key: str, recorder: str) -> str:
    """`key` is a domain and a tag, or a pattern of those."""
    domain, _, tag = key.partition(".")
    return f"ODS.{domain}.history.{recorder}.{tag}"


def key_of_history(subject: str) -> str | None:
    """The object that such a subject names, or the objects of such a pattern."""
    found = _SUBJECT.fullmatch(subject)
    return f"{found[1]}.{found[2]}" if found else None


def times_by_name(names: Collection[str], stamp: Sequence[int]) -> dict[str, int]:
    if len(stamp) == 2:
        return dict.fromkeys(names, stamp[1])
    is_known = len(stamp) == len(names) + 1
    return dict(zip(names, stamp[1:] if is_known else repeat(UNKNOWN_TIME), strict=False))
