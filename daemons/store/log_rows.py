"""The form in which events wait to be written to the table `log`."""

from typing import Any

from odsbus._protocol.values.json_form import to_json
from odsbus.daemons._recording.event_details import Stamp, details_json

# The log's columns after `id`, then the decoded value and stamp, then any message to acknowledge.
QueuedRow = tuple[Any, ...]


def log_row(
    kind: str,
    domain: str | None = None,
    name: str | None = None,
    value: object = None,
    reason: str | None = None,
    stale: int | None = None,
    claim: str | None = None,
    stamp: Stamp = (),
    owner: str | None = None,
    more: bool = False,
) -> QueuedRow:
    """Returns a log row without its time, which the queue adds."""
    text = None if value is None else to_json(value)
    reason = reason and reason.replace("\0", " ")  # PostgreSQL takes none.
    details = details_json(stamp, more)
    return (
        kind,
        domain,
        name,
        text,
        reason,
        stale,
        owner,
        None,
        details,
        claim,
        value,
        stamp,
        None,
    )
