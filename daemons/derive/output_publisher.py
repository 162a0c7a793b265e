"""Publishes committed results on the bus: certified messages, and objects."""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import odsbus
from odsbus._client.core.certified.commits import CommitBatch
from odsbus._protocol.seen_once import FIRST_SENDING, MAY_BE_REPEAT
from odsbus._protocol.values.json_form import from_json
from odsbus.daemons.derive.store import Output
from odsbus.daemons.derive.working_set import WorkingSet

_TIMEOUT_S = 5.0
_TRANSACTION_MESSAGES, _TRANSACTION_CHARACTERS = 10_000, 1024 * 1024
_OBJECTS_AT_ONCE = 10_000
_WARNING_INTERVAL_S = 60.0

_log = logging.getLogger("odsbus.derive")


@dataclass(eq=False)
class OutputPublisher:
    """Sends the outbox, and keeps the objects on the bus equal to those of the working set."""

    bus: odsbus.Bus
    domain: odsbus.Domain
    store_id: str
    working_set: WorkingSet
    alive: Callable[[], None]
    sent_upto: int = 0  # The outbox may drop its rows up to here.
    _is_all_stale: bool = True
    _warn_at: float = 0.0
    _sent: dict[str, tuple[odsbus.OwnedObject, dict[str, Any], bool]] = field(default_factory=dict)

    def send(self, outputs: Sequence[Output], may_be_repeat: bool = False) -> None:
        """An output that is sent again has the same id. This host's ledger drops the repeat, or if
        another host sent it first, its subscribers do."""
        once = MAY_BE_REPEAT if may_be_repeat else FIRST_SENDING
        group, size = list[Output](), 0
        for output in [one for one in outputs if one.subject]:
            size += len(output.value)
            if group and (size > _TRANSACTION_CHARACTERS or len(group) >= _TRANSACTION_MESSAGES):
                self._publish(group, once)
                group, size = [], len(output.value)
            group.append(output)
        self._publish(group, once)
        showing = self.working_set.showing
        if tags := [one.value for one in outputs if not one.subject and one.value not in showing]:
            for tag in dict.fromkeys(tags):
                self._delete(tag)
            self.bus.flush(_TIMEOUT_S)
        if outputs:
            self.sent_upto = outputs[-1].id

    def _publish(self, outputs: list[Output], once: bytes) -> None:
        """Never waits for a listener: none may come, and objects would be held up too."""
        try:
            self._commit(outputs, once, require_listener=True)
        except odsbus.NoListener as error:
            self._commit(outputs, once, require_listener=False)
            if time.monotonic() >= self._warn_at:
                self._warn_at = time.monotonic() + _WARNING_INTERVAL_S
                effect = "such messages reach only plain subscribers, and are not kept"
                _log.warning("%s: %s", error.args[0], effect)

    def _commit(self, outputs: list[Output], once: bytes, require_listener: bool) -> None:
        self.alive()
        batch, driver = CommitBatch(), self.bus._driver
        for number, subject, value in outputs:
            identity = f"{self.store_id}-{number}"
            batch.publish(
                str(subject), from_json(value), None, identity, None, require_listener, once
            )
        if outputs:
            driver.run(driver.core.commits.commit(batch, _TIMEOUT_S))

    def _delete(self, tag: str) -> None:
        """An object that an earlier engine left must be taken over before it can be deleted."""
        sent = self._sent.pop(tag, None)
        owned = sent[0] if sent and sent[0].owned else self.domain.create(tag, stale=True)
        with contextlib.suppress(odsbus.NotOwner):
            owned.delete()
        self.alive()

    def publish_objects(self) -> None:
        self._is_all_stale = False
        tags, self.working_set.unsent = list(self.working_set.unsent), {}
        showing = self.working_set.showing
        for start in range(0, len(tags), _OBJECTS_AT_ONCE):
            self.alive()
            new = {}
            for tag in tags[start : start + _OBJECTS_AT_ONCE]:
                if entries := showing.get(tag):
                    attributes, stale = entries[0].objects[tag], bool(entries[0].stale_causes)
                    if tag in self._sent and self._change(tag, attributes, stale):
                        continue
                    if stale:
                        owned = self.domain.create(tag, attributes, stale=True)
                        self._sent[tag] = (owned, attributes, True)
                    else:
                        new[tag] = attributes
            for tag, owned in self.domain.create_all(new).items():
                self._sent[tag] = (owned, new[tag], False)

    def _change(self, tag: str, attributes: dict[str, Any], stale: bool) -> bool:
        """Updates the object in place. Returns False if it must be created again instead."""
        owned, old, was_stale = self._sent[tag]
        changes = {
            name: value
            for name, value in attributes.items()
            if name not in old or not _is_same(old[name], value)
        }
        if not old.keys() <= attributes.keys() or (stale and changes) or (was_stale and not stale):
            return False
        try:
            if changes:
                owned.update(changes)
            elif stale and not was_stale:
                owned.mark_stale()
        # Leave it to `find_lost`, because this engine may have been displaced.
        except odsbus.NotOwner:
            return True
        self._sent[tag] = (owned, attributes, stale)
        return True

    def mark_all_stale(self) -> bool:
        """Marks all objects stale until `publish_objects`. Returns False if they already were."""
        if self._is_all_stale:
            return False
        self._is_all_stale = True
        for tag, (_, attributes, _) in self._sent.items():
            self._change(tag, attributes, True)
            self.working_set.unsent[tag] = None
        return True

    def find_lost(self) -> None:
        """Has objects that another program took over or purged recreated after the next commit."""
        for tag in [tag for tag, sent in self._sent.items() if not sent[0].owned]:
            del self._sent[tag]
            self.working_set.unsent[tag] = None


def _is_same(old: object, new: object) -> bool:
    """Compares values and types at any depth, so that 1 differs from True and from 1.0."""
    if type(old) is not type(new) or old != new:
        return False
    return type(old) not in (list, dict) or repr(old) == repr(new)
