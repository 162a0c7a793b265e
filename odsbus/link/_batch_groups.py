"""Tracks which objects have changes that must be passed on together."""

from collections.abc import Iterable, Set


class BatchGroups:
    """Groups of tags whose waiting changes belong to the same batches.

    Each end of a link keeps only an object's latest state. So two batches that share an object can
    no longer be told apart, and become one group. A tag is in at most one group.
    """

    def __init__(self) -> None:
        self._groups: dict[str, dict[str, None]] = {}  # The tags of a group share one dict.

    def join(self, tags: Iterable[str]) -> None:
        groups = [self._groups.setdefault(tag, {tag: None}) for tag in tags]
        largest = max(groups, key=len, default={})
        for group in groups:
            if self._groups[next(iter(group))] is not largest:
                largest.update(group)
                self._groups.update(dict.fromkeys(group, largest))

    def group_of(self, tag: str) -> Set[str]:
        """It includes the tag itself."""
        return self._groups.get(tag, {tag: None}).keys()

    def take(self, tag: str) -> list[str]:
        """Ends the tag's group, and returns its tags."""
        tags = list(self.group_of(tag))
        for one in tags:
            self._groups.pop(one, None)
        return tags

    def discard(self, tag: str) -> None:
        self._groups.pop(tag, {}).pop(tag, None)
