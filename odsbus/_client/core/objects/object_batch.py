"""Collects the changes of a `batch()` block, and applies them all or none."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from odsbus._client.core.client import ClientCore
from odsbus._client.core.objects.owned_object import DELETED, OwnedState
from odsbus._client.core.objects.writes import Creation, WriteOptions
from odsbus._client.core.pending_result import Pending, Steps
from odsbus._errors import NoDaemon, NotOwner
from odsbus._protocol.atomic_runs import MAX_BATCH_BYTES, MAX_BATCH_CHANGES
from odsbus._protocol.subjects import create_subject
from odsbus._protocol.values.encode import encode


class PendingBatch:
    """Each change is checked and copied when it is added, and nothing else happens until `apply`.

    That makes all remaining checks first. So once it has written one change, no other can fail.
    """

    def __init__(self, core: ClientCore) -> None:
        self.takes_edits = False  # It creates an object with an `on_edit`.
        self._core = core
        self._writes: deque[Callable[[], object]] = deque()
        self._created: dict[OwnedState, Creation] = {}
        self._creators: dict[OwnedState, Callable[[OwnedState, Creation], Pending]] = {}
        self._changes: dict[OwnedState, dict[str, Any]] = {}  # Of the objects that exist already.
        self._revisions: list[tuple[OwnedState, int]] = []
        # By key, the handle that is valid after the changes so far. None after a deletion.
        self._current: dict[bytes, OwnedState | None] = {}
        self._bytes = self._created_bytes = self._created_attributes = 0
        self._answers: list[Pending] = []

    def create(self, key: bytes, creation: Creation) -> OwnedState:
        owned = self._core.ownership.new_object(key)
        attributes = owned.checked_attributes(creation.attributes)
        self._created_bytes += self._count(attributes)
        self._created_attributes += len(attributes)
        self._created[owned], self._current[key] = replace(creation, attributes=attributes), owned
        self.takes_edits |= creation.on_edit is not None
        self._writes.append(partial(self._create, owned))
        return owned

    def update(self, owned: OwnedState, attributes: object, options: WriteOptions) -> None:
        self._check_handle(owned)
        changes = owned.checked_changes(attributes, options)
        if options.if_revision is not None and owned in self._created:
            raise ValueError(f"{owned.tag} has no revision yet: this batch creates it")
        self._count(changes)
        if owned not in self._created:
            self._changes.setdefault(owned, {}).update(changes)
        if options.if_revision is not None:
            self._revisions.append((owned, options.if_revision))
        self._writes.append(partial(owned.write, changes, options, b""))

    def delete(self, owned: OwnedState) -> None:
        if owned.ended == DELETED or self._current.get(owned.key, owned) is None:
            return
        self._check_handle(owned)
        self._count({})
        if owned not in self._created:
            self._changes.setdefault(owned, {})
        self._current[owned.key] = None
        self._writes.append(partial(self._core.ownership.delete_unchecked, owned))

    def ask_for_room(self) -> Steps[None]:
        core = self._core
        core.connection.require_additions("a batch")
        if self._created:
            sizes = {"size": self._created_bytes, "attributes": self._created_attributes}
            keys = [owned.key for owned in self._created]
            with suppress(NoDaemon):  # As with `create()`, the objects then wait for a daemon.
                yield from core.requests.ask("room", None, keys=keys, **sizes)

    def apply(self) -> None:
        core = self._core
        for owned, creation in self._created.items():
            core.outbox.check_permitted(create_subject(owned.key))
            self._creators[owned] = core.creator_for(owned.key, creation)
        for owned, changes in self._changes.items():
            owned.check_owner()
            owned.check_size(changes)
        for owned, revision in self._revisions:
            owned.check_revision(revision)
        with core.ownership.atomically(bool(self._writes)):
            try:
                self._write_all()
            finally:
                self._write_all()  # Ctrl-C must not leave half of it.

    def await_creations(self) -> Steps[None]:
        for answer in self._answers:
            if not answer.done:
                yield answer.ready, math.inf
            answer.result()

    def _write_all(self) -> None:
        while self._writes:
            write = self._writes[0]
            try:
                write()
            except Exception:
                self._writes.clear()
                raise
            self._writes.popleft()

    def _create(self, owned: OwnedState) -> None:
        self._answers.append(self._creators[owned](owned, self._created[owned]))

    def _check_handle(self, owned: OwnedState) -> None:
        if not owned.belongs_to(self._core.outbox):
            raise ValueError(f"{owned.tag} is owned through another connection than this batch's")
        if (current := self._current.get(owned.key, owned)) is not owned:
            what = "deleted" if current is None else "created again"
            raise NotOwner(f"{owned.tag} is {what} earlier in this batch")

    def _count(self, attributes: dict[str, Any]) -> int:
        """Returns their encoded size."""
        size = len(encode(attributes))
        if len(self._writes) >= MAX_BATCH_CHANGES:
            raise ValueError(f"a batch may hold {MAX_BATCH_CHANGES} changes")
        if self._bytes + size > MAX_BATCH_BYTES:
            raise ValueError(f"a batch may hold {MAX_BATCH_BYTES // 2**20} MB of values")
        self._bytes += size
        return size
