"""Taking a listener's name over from a predecessor."""

import time
from collections.abc import Callable

import odsbus

_FREED_S = 15.0


def listen_when_free(
    bus: odsbus.Bus, pattern: str, name: str | None, alive: Callable[[], None]
) -> odsbus.Subscription:
    """One that was stopped, or whose host has died, holds the name for a lease more."""
    deadline = time.monotonic() + _FREED_S
    while True:
        try:
            return bus.subscribe(pattern, durable=name)
        except odsbus.Refused as error:
            if " is held " not in str(error) or time.monotonic() > deadline:
                raise
        alive()
        time.sleep(0.1)
