"""Registers a durable listener whose name may still be held by an earlier process."""

import time
from collections.abc import Callable

import odsbus
from odsbus._errors import NameHeld

_FREED_S = 15.0


def listen_when_free(
    bus: odsbus.Bus,
    pattern: str,
    name: str | None,
    alive: Callable[[], None],
    bounded: bool = False,
) -> odsbus.Subscription:
    """Subscribes, and retries for a while if the name is held. It calls `alive` between tries.

    A listener that was stopped, or whose host has died, keeps its name for one more lease.
    """
    deadline = time.monotonic() + _FREED_S
    while True:
        try:
            return bus.subscribe(pattern, durable=name, bounded=bounded)
        except NameHeld:
            if time.monotonic() > deadline:
                raise
        alive()
        time.sleep(0.1)
