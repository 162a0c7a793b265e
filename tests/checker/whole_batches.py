"""Decides whether some objects show whole batches. The checker and the simulation both use it.

Objects that show a batch also answer for every batch whose effects its writer had. Each tag must
then have the last of those writes, or be absent if the last is a deletion. Stale objects count too.

Writers that did not know of each other can leave several last writes of a tag. Any one may then be
shown, but if both writers had the object from one group, it must be stale.
"""

from collections import defaultdict
from dataclasses import dataclass


@dataclass(eq=False)
class Batch:
    writer: object
    written: list[str]
    deleted: list[str]
    had: dict[str, list]  # By tag: the batches whose versions the writer had, in conflicts too.
    is_of_group: bool = False
    is_filtered_out: bool = False  # Its values do not match the watches' `where`.


class Batches(dict):
    """By id."""

    def half(self, shown, stale, is_watched=lambda tag: True, has_filter=False):
        """Describes an object that does not fit the others. `shown` gives each tag's batch."""
        known = self._with_earlier(shown.values())
        for tag, last in self._last_writes(known).items():
            if not is_watched(tag):
                continue
            if tag not in shown:
                if not self._may_be_absent(tag, last, known, has_filter):
                    return f"{tag} is absent, though {min(last)} wrote it"
            elif shown[tag] not in last:
                what = "deleted" if tag in self[min(last)].deleted else "wrote"
                return f"{tag} is {shown[tag]}, though {min(last)} {what} it since"
            elif tag not in stale and (rivals := self._rivals(tag, shown[tag], last)):
                return f"{tag} is {shown[tag]} and live, though {min(rivals)} changed it too"
        return None

    def _with_earlier(self, ids):
        found, new = set(), set(ids)
        while new:
            found |= new
            new = {one for id in new for some in self[id].had.values() for one in some} - found
        return found

    def _last_writes(self, known):
        writes, replaced = defaultdict(set), defaultdict(set)
        for id in known:
            batch = self[id]
            for tag in batch.written + batch.deleted:
                writes[tag].add(id)
                replaced[tag].update(batch.had.get(tag, ()))
        return {tag: ids - replaced[tag] for tag, ids in writes.items()}

    def _may_be_absent(self, tag, last, known, has_filter):
        if any(tag in self[id].deleted for id in last):
            return True
        if has_filter and any(self[id].is_filtered_out for id in last):
            return True
        # An object that another writer has taken shows that writer's batch, or is out of sight.
        writers = {self[id].writer for id in last}
        return any(
            id not in known
            and batch.writer not in writers
            and tag in batch.written + batch.deleted
            and ((batch.is_filtered_out and has_filter) or not batch.is_of_group)
            for id, batch in self.items()
        )

    def _rivals(self, tag, id, last):
        """The other last writes that descend from the same object, and that this one lacks."""
        if len(last) == 1:
            return []
        earlier = self._with_earlier([id])
        return [
            one
            for one in last - {id}
            if self._with_earlier([one]) & earlier
            and not (tag in self[one].deleted and one in earlier)
        ]
