"""What a subscription and a watch have in common."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Generic, Self, TypeVar

from odsbus._errors import Closed
from odsbus.link._core import SessionCore

_Event = TypeVar("_Event")
_T = TypeVar("_T")


class EventSource(Generic[_Event]):
    """A source of events that can be iterated, closed, and used in a `with` block."""

    def __init__(self, core: SessionCore, pattern: str) -> None:
        self.pattern = pattern
        self._core = core
        self._is_closed = False

    def get(self, timeout: float | None = None) -> _Event:
        raise NotImplementedError

    def close(self) -> None:
        with contextlib.suppress(Closed), self._core.transaction():
            if not self._is_closed:
                self._is_closed = True
                self._end()
                self._core.changed.notify_all()

    def __iter__(self) -> Iterator[_Event]:
        try:
            while True:
                yield self.get()
        except Closed:
            if not self._is_closed and self._core.has_failed:
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait(self, poll: Callable[[], _T | None], timeout: float | None, what: str) -> _T:
        def poll_if_open() -> _T | None:
            if self._is_closed:
                raise Closed(f"{self.pattern} is closed")
            return poll()

        return self._core.wait(poll_if_open, timeout, what)

    def _end(self) -> None:
        raise NotImplementedError
