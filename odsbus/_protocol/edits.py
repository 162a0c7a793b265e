"""An edit is a call to the one client that owns the object, on a subject named after its session.

Its arguments are the tag, the changes, the names to remove, and the expected revision or None.
"""

import re
from typing import Final

from odsbus._protocol.messages.base import Unsigned, WireMessage

METHOD: Final = "_edit"  # No servant's public method has such a name.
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
