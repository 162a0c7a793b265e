"""The fields of an object that each of its changes looks at, side by side for the data path."""

from typing import Any

import cython

from odsbus._codec.attributes import Attributed
from odsbus._codec.history import written
from odsbus._codec.kinds import LIVE, Claim


class Written(Attributed):
    """At its owner's host."""

    def __init__(self, attributes: dict[str, Any], writer: object) -> None:
        Attributed.__init__(self, attributes)
        self.writer: Any = writer  # Its owner's connection, or None once another claim has won.
        self.marked: cython.int = LIVE  # Or the status that its owner has given it.
        self.history = b""

    @property
    def history(self) -> bytes:
        return written(self._history, self._writes) if self._writes else self._history

    @history.setter
    def history(self, history: bytes) -> None:
        self._history, self._writes = history, 0


class Followed(Attributed):
    """At a host that watches it. Its attributes stay unknown if only a watch remembers it."""

    def __init__(self, claim: Claim) -> None:
        Attributed.__init__(self, None)
        self.claim = claim
        self.watches: list[Any] = []
        self.following: object = None  # The source's token, while its changes keep this current.

    @property
    def claim(self) -> Claim:
        claim: Claim = self._claim
        if self._writes and claim.history:
            return claim._replace(history=written(claim.history, self._writes))
        return claim

    @claim.setter
    def claim(self, claim: Claim) -> None:
        self._claim, self._is_live, self._writes = claim, claim.status == LIVE, 0
