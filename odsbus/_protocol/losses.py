"""A LOSS record says that a client's messages may be missing, and on which subjects.

Without that context it means all subjects. Hosts of the first release ignore the context, and so
give a gap to more subscribers than they need to.
"""

from collections.abc import Iterable

from odsbus._protocol import kinds
from odsbus._protocol.messages.name_checks import checked_pattern
from odsbus._protocol.records import Cursor, context


def subjects_context(patterns: Iterable[bytes]) -> bytes:
    return context(kinds.SUBJECTS_CONTEXT, b" ".join(patterns))


def read_subjects(loss: Cursor) -> list[bytes] | None:
    data = loss.context(kinds.SUBJECTS_CONTEXT)
    if data is None:
        return None
    return [checked_pattern(one.decode(errors="replace")) for one in data.split()]
