"""Recognises a certified message that its publisher has sent through two hosts' ledgers.

Each ledger drops only the repeats that it stores itself. After a takeover, a program cannot know
what its partner's ledger has, so it marks its messages with the context ONCE and sends them again.
"""

from collections import OrderedDict
from typing import Any

from odsbus._protocol import kinds

MAX_SEEN = 50_000
FIRST_SENDING, MAY_BE_REPEAT = b"\0", b"\1"  # The content of the context.


class SeenOnce:
    """Remembers the publishers and ids of the latest messages that have the context."""

    def __init__(self) -> None:
        self._first_copies: OrderedDict[tuple[bytes, bytes], object] = OrderedDict()

    def is_repeat(self, record: Any, copy: object) -> bool:
        """`copy` tells this copy from others, since the same copy may be read again."""
        key = record.publisher, record.context(kinds.ID_CONTEXT)
        first = self._first_copies.setdefault(key, copy)
        if len(self._first_copies) > MAX_SEEN:
            self._first_copies.popitem(last=False)
        return first != copy
