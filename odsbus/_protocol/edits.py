"""An edit is a call to the one client that owns the object, on a subject named after its session.

Its arguments are the tag, the changes, the names to remove, and the expected revision or None.
"""

import re
from contextlib import suppress
from typing import Final

from odsbus._protocol.messages.base import Unsigned, WireMessage
from odsbus._protocol.record_contexts import BusMethod
from odsbus._protocol.records import Cursor
from odsbus._protocol.subjects import object_key

METHOD: Final = BusMethod("odsbus.edit")
APPLIED, CONFLICT, NOT_OWNER, TAKES_NONE = "applied", "conflict", "not_owner", "takes_none"

_SUBJECT = re.compile(rb"ODS\.[^.]+\.edit\.([0-9a-f]{16})")


class EditReply(WireMessage):
    """The owner's answer, unless its `on_edit` has raised."""

    outcome: str
    revision: Unsigned = 0  # The object's, after the edit or the refusal.
    problem: str = ""  # With CONFLICT.


def edit_subject(domain: str, session: int) -> str:
    return f"ODS.{domain}.edit.{session:016x}"


def edited_session(subject: bytes) -> int | None:
    """The owner that an edit's subject, or its servant's pattern, names. None for any other."""
    found = _SUBJECT.fullmatch(subject)
    return int(found[1], 16) if found else None


def edited_key(edit: Cursor) -> bytes:
    """For a call that names no object, a key that no pattern matches."""
    with suppress(ValueError):
        match edit.value():
            case [str(tag), *_]:
                return object_key(edit.subject_text().split(".")[1], tag)
    return b"_._"
