"""The changes of one object that a watch with a `max_rate` has yet to be sent."""

from typing import Any

from odsbus._protocol import stamps
from odsbus._protocol.records import Cursor


class MergedChange:
    """Several writes as one UPDATE. As in any UPDATE, a removed attribute has the value None."""

    __slots__ = ("_stamp", "_stamps", "attributes", "removed")

    def __init__(self) -> None:
        self.attributes: dict[str, Any] = {}
        self.removed: dict[str, None] = {}
        self._stamps: dict[str, bytes | None] = {}  # By attribute: that of its last write.
        self._stamp: bytes | None = None

    def add(self, write: Cursor, wanted: dict[str, Any]) -> None:
        self.attributes.update(wanted)
        self._stamp = write.stamp()
        for name in wanted:
            self._stamps[name] = self._stamp
            self.removed.pop(name, None)
        self.removed.update({name: None for name in write.removed() if name in wanted})

    def stamp(self) -> bytes | None:
        if not self._stamp or all(one == self._stamp for one in self._stamps.values()):
            return self._stamp
        times = [(*stamps.unpack(one), stamps.UNKNOWN_TIME)[1] for one in self._stamps.values()]
        return stamps.pack([stamps.unpack(self._stamp)[0], *times])
