"""The clients of a site that are in this process, whoever has connected them."""

import contextlib
from collections.abc import Container, Iterator
from typing import Any

from odsbus._client import driver_base
from odsbus._client.driver_base import Driver
from odsbus._client.threaded.driver import ThreadedDriver

_DEFAULT_LEASE_S = 3.0


def drivers_on(paths: Container[str]) -> list[Driver]:
    """Those that have connected to one of these sockets, and are not closed."""
    while True:
        with contextlib.suppress(RuntimeError):  # Another thread has just added one.
            return [
                one
                for one in list(driver_base._drivers)
                if one.path in paths and one.core.has_been_welcomed and not one.outbox.closed
            ]


def hurry(drivers: list[Driver]) -> None:
    """Have idle threaded clients read, write and reconnect now, and not at their next tick."""
    for driver in drivers:
        if isinstance(driver, ThreadedDriver):
            with contextlib.suppress(RuntimeError):  # Another thread has woken it too.
                driver.wake_maintenance()


def use_default_lease(drivers: list[Driver]) -> None:
    """For clients without a daemon, which wait some leases for it. A welcome undoes this."""
    for driver in drivers:
        driver.core.lease.lease_s = _DEFAULT_LEASE_S


def busy_callback(driver: Driver) -> str | None:
    """Names a callback that is running or has events waiting, if the client is a threaded one."""
    patterns: list[str] = []
    if isinstance(driver, ThreadedDriver):
        driver.perform(lambda: patterns.extend(_busy_patterns(driver)))
    if not patterns:
        return None
    return f"the callback of {driver.core.name} for {patterns[0]} did not finish"


def _busy_patterns(driver: Driver) -> Iterator[str]:
    """Leaves out servants, and callbacks that `dispatch` may have given to the waiting thread."""
    for inbox in driver.core.channels.inboxes:
        on_ready: Any = inbox.on_ready
        if on_ready and "group" in inbox.spec and inbox.spec["kind"] == "watch":
            on_ready = on_ready.__self__.on_ready  # That of the `StandbyMember`.
        if on_ready and inbox.spec["kind"] != "serve":
            runner, (job,) = on_ready.func.__self__, on_ready.args  # See `CallbackRunner.add`.
            if job.scheduled and runner._dispatch is None:
                yield inbox.spec["pattern"]
