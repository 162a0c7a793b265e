"""Which writes a version of a standby group's object descends from: a version vector.

Each `create()` or takeover by a member starts a branch with a random id. A history lists the
branches that led to this version, the oldest first, each with the number of writes made on it. A
creation and a deletion count as writes, and a takeover does not. Objects outside groups have an
empty history.

Two members can write one object during a partition. Afterwards their histories show whether one
version includes the other, or whether the application must choose.
"""

import struct
from collections.abc import Iterable

_ENTRY = struct.Struct("<QQ")  # Branch, and writes.
# Past it the oldest branches but the first are left out. A version that is older than all the rest
# then counts as a conflict.
_MAX_BRANCHES = 16
_MAX_WRITES = (1 << 62) - 1
UNWRITTEN = _ENTRY.pack(0, 0)  # The history before a creation.


def checked(data: bytes | None) -> bytes:
    """A history from a peer. One that is malformed counts as none."""
    is_whole = data and not len(data) % _ENTRY.size and len(data) <= _MAX_BRANCHES * _ENTRY.size
    return data if data and is_whole else b""


def branched(parents: Iterable[bytes], branch: int, writes: int) -> bytes:
    """The history of a new branch that includes all of `parents`. The last is its direct parent."""
    counts: dict[int, int] = {}
    last = None
    for parent in parents:
        for last, count in _ENTRY.iter_unpack(parent):
            counts[last] = max(count, counts.get(last, 0))
    entries = [(one, count) for one, count in counts.items() if count and one != last]
    entries += [] if last is None else [(last, counts[last])]
    entries.append((branch, writes))
    del entries[1 : max(1, len(entries) + 1 - _MAX_BRANCHES)]
    return b"".join([_ENTRY.pack(*entry) for entry in entries])


def written(history: bytes, writes: int) -> bytes:
    """The history after that many more writes on its last branch."""
    if not history:
        return history
    branch, count = _ENTRY.unpack(history[-_ENTRY.size :])
    return history[: -_ENTRY.size] + _ENTRY.pack(branch, min(count + writes, _MAX_WRITES))


def includes(history: bytes, other: bytes) -> bool:
    """Whether `history` has the last write of `other`, and so all before it."""
    for branch, count in reversed(list(_ENTRY.iter_unpack(other))):
        if count:
            return any(one == branch and has >= count for one, has in _ENTRY.iter_unpack(history))
    return True


def are_related(history: bytes, other: bytes) -> bool:
    """Whether they descend from one creation."""
    branches = {branch for branch, _ in _ENTRY.iter_unpack(history)}
    return any(branch in branches for branch, _ in _ENTRY.iter_unpack(other))


def is_idle_takeover(history: bytes, of: bytes) -> bool:
    """Whether `history` took over directly from the branch of `of`, and has written nothing."""
    entries = list(_ENTRY.iter_unpack(history))
    if len(entries) < 2 or not of:
        return False
    return bool(entries[-1][1] == 0 and entries[-2][0] == _ENTRY.unpack(of[-_ENTRY.size :])[0])
