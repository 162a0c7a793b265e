"""The answering side of calls and confirmed changes."""

from collections.abc import Callable
from functools import partial

from odsbus._client.core.connection import DaemonConnection
from odsbus._protocol import kinds, record_contexts
from odsbus._protocol.records import Cursor
from odsbus._protocol.subjects import create_subject


def send_answer(
    connection: DaemonConnection,
    request: record_contexts.RequestHeader,
    subject: bytes,
    value: object,
    failed: bool = False,
) -> None:
    """Raises TypeError or ValueError for a bad value. Without a daemon, the answer is dropped."""
    if not connection.closed:
        connection.outbox.add(
            kinds.REPLY, subject, value, record_contexts.reply_context(request, failed)
        )


def confirmation(connection: DaemonConnection, change: Cursor) -> Callable[[], None] | None:
    """The action behind an event's `confirm()`, if the owner asked this client to confirm."""
    request = record_contexts.read_request(change)
    if request is None or connection.name not in request.names:
        return None
    subject = create_subject(change.key())
    return partial(connection.perform, send_answer, connection, request, subject, None)
