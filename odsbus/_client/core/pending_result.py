"""Work that waits for the daemon, written once for both clients."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

_T = TypeVar("_T")

# An operation yields a condition and a time on the core's clock. Its driver waits until the
# condition's result is not None, and sends that back; or None once the time has come.
Steps = Generator[tuple[Callable[[], Any], float], Any, _T]


@dataclass(eq=False, slots=True)
class Pending:
    """The outcome of a call that waits for the daemon."""

    done: bool = False
    value: Any = None
    error: Exception | None = None

    def finish(self, value: object = None, error: Exception | None = None) -> None:
        self.done, self.value, self.error = True, value, error

    def ready(self) -> bool | None:
        return self.done or None

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value
