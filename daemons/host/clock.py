"""The time as the daemon's core sees it. It stands still during a step."""

import cython


class Clock:
    """The event loop sets `now`. Subsystems read it, and call `wake` to schedule a step."""

    def __init__(self, now: float) -> None:
        self.now: cython.double = now
        self.due_at: cython.double = 0.0  # When the subsystems' `step` methods are next called.

    def wake(self, at: float = 0.0) -> None:
        """Have the subsystems take a step by then; by default, at once."""
        if at < self.due_at:
            self.due_at = at
