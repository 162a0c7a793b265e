"""Atomic runs: records between ATOMIC_BEGIN and ATOMIC_END, which a watch applies all or none.

An application's `batch()` is one such run. It is never cut, so it travels in one frame to the
daemon, in one PGM payload, and in one frame to each watch.

Whoever holds an object notes `is_batched` once a record about it has come in a run. When objects
are sent again in full, as in a snapshot, a restoration or a takeover, the batched ones go together
in one run, with the deletions. So a watch that has missed a batch gets its effects all at once too.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final, Protocol

# Of one application's batch.
MAX_BATCH_CHANGES: Final = 5000
MAX_BATCH_BYTES: Final = 4 * 1024 * 1024
# Past these a run is divided, since it must fit a frame and holds up the daemon while it is
# handled. They leave room for the records that the daemons add to a batch.
MAX_RUN_RECORDS: Final = 3 * MAX_BATCH_CHANGES
MAX_RUN_BYTES: Final = 3 * MAX_BATCH_BYTES
# In place of the status in a seed's claim: a group's object, in a view that has had batches.
SEED_OF_GROUP: Final = 127


class _Sink(Protocol):
    """Takes records. Runs may be nested, and one without records leaves no trace."""

    def begin_atomic(self) -> None: ...
    def end_atomic(self) -> None: ...


@contextmanager
def atomically(sink: _Sink, is_needed: bool = True) -> Iterator[None]:
    """The records that the block adds to the sink are one run."""
    if not is_needed:
        yield
        return
    sink.begin_atomic()
    try:
        yield
    finally:
        sink.end_atomic()
