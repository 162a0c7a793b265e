"""Keeps a large state from delaying the changes behind it.

Sent in the watch's order, thousands of objects would make every later change late. That turns all
objects stale, so that they must all be sent again, and a slow subscriber never gets in sync.
"""

from time import monotonic

_FEW_OBJECTS = 16  # These are sent in order however long it takes.


class PostponedObjects:
    """The objects that are to be sent whole, as they are by then, whenever no event is waiting.

    The subscriber shows none of them as live. It holds only tags of the watch's objects.
    """

    def __init__(self, patience_s: float) -> None:
        self.tags: dict[str, bool] = {}  # Oldest first, and whether to send it as a creation.
        self._patience_s = patience_s
        self._count = 0  # Of the objects sent in order since the watch was last empty.
        self._first_at = 0.0

    def must_wait(self) -> bool:
        """Whether to postpone the next object. Otherwise it is counted as sent."""
        now = monotonic()
        if self.tags or (self._count >= _FEW_OBJECTS and now - self._first_at > self._patience_s):
            return True
        if not self._count:
            self._first_at = now
        self._count += 1
        return False

    def note_watch_empty(self) -> None:
        self._count = 0
