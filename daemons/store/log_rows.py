"""The form in which events wait to be written to the table `log`."""

from typing import Any

from odsbus._protocol.values.json_form import to_json

# The log's columns after `id`, then the decoded value, then any message to acknowledge.
QueuedRow = tuple[Any, ...]


def log_row(
    kind: str,
    domain: str | None = None,
    name: str | None = None,
    value: object = None,
    reason: str | None = None,
    stale: int | None = None,
    claim: str | None = None,
) -> QueuedRow:
    """Returns a log row without its time, which the queue adds."""
    text = None if value is None else to_json(value)
    reason = reason and reason.replace("\0", " ")  # PostgreSQL takes none.
    return (kind, domain, name, text, reason, stale, None, None, None, claim, value, None)
