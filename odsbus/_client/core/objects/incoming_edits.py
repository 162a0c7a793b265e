"""The owner's side of edits. They come as calls to one servant, which all its objects share."""

import inspect
from typing import Any

from odsbus._client.core.objects.owned_object import OwnedState
from odsbus._client.core.objects.ownership import Ownership
from odsbus._client.core.objects.writes import WriteOptions, checked_removals
from odsbus._errors import Conflict, NotOwner, Refused
from odsbus._events import Edit
from odsbus._protocol import edits, kinds, stamps
from odsbus._protocol.messages.base import checked
from odsbus._protocol.subjects import object_key
from odsbus._results import Call, running_call


class IncomingEdit:
    """One edit. The driver calls `begin`, then `on_edit(edit)` without the lock if there is one,
    then `apply`, and `end` in any case. `reply` is the call's result."""

    def __init__(self, ownership: Ownership, call: Call, arguments: tuple[Any, ...]) -> None:
        if call.method != edits.METHOD:
            raise AttributeError(f"{call.subject} takes only edits")
        tag, changes, removed, expected = checked(
            arguments, tuple[str, dict[str, Any], list[str], int | None]
        )
        self.on_edit: Any = None
        self.reply: dict[str, Any] | None = None  # Set once the edit is applied or refused.
        self.edit = Edit(tag, changes, list(checked_removals(removed)), call.caller, {})
        self._key = object_key(call.subject.split(".")[1], tag)
        self._expected = stamps.checked_revision(expected)
        self._ownership = ownership
        self._call = call
        self._owned: OwnedState | None = None

    def begin(self) -> None:
        self._owned = owned = self._ownership.owned.get(self._key)
        if owned is None:
            self._answer(edits.NOT_OWNER)
        elif owned.on_edit is None:
            self._answer(edits.TAKES_NONE)
        elif self._may_apply(owned):
            self.on_edit, owned.on_written = owned.on_edit, self._handle_written
            self.edit.attributes.update(owned.copy_attributes())

    def apply(self, result: object) -> None:
        """`result` is what `on_edit` has returned."""
        owned = self._owned
        if result is False:
            raise PermissionError("its on_edit returned False")
        if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise TypeError(
                f"on_edit returned a {type(result).__name__}, so it has checked nothing"
            )
        if self._call.cancelled:
            raise TimeoutError("its caller had given up by the time that on_edit returned")
        if owned and self._may_apply(owned):
            removed = checked_removals(self.edit.removed)
            # An edit is no sign that a sensor works again.
            owned.update(self.edit.changes, WriteOptions(removed=removed, keeps_status=True))
            self._answer(edits.APPLIED)

    def end(self) -> None:
        if self.on_edit and self._owned:
            self._owned.on_written = None

    def _may_apply(self, owned: OwnedState) -> bool:
        try:
            owned.check_owner()
            owned.check_revision(self._expected)
        except (NotOwner, Refused):
            self._answer(edits.NOT_OWNER)
        except Conflict as error:
            self._answer(edits.CONFLICT, str(error))
        if self.reply is None and owned.status == kinds.CONFLICT:
            self._answer(edits.CONFLICT, f"{owned.tag} was {kinds.reason(kinds.CONFLICT)}")
        return self.reply is None

    def _handle_written(self) -> None:
        """What `on_edit` itself writes to the object is no conflict."""
        if self._owned and self._expected == self._owned.revision - 1:
            self._expected += running_call.get(None) is self._call

    def _answer(self, outcome: str, problem: str = "") -> None:
        revision = self._owned.revision if self._owned else 0
        self.reply = edits.EditReply(outcome, revision, problem).as_dict()
