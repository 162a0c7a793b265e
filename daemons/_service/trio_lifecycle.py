"""The signals and the watchdog of a server that runs under trio. `lifecycle` has the rest."""

import contextlib
import signal
from collections.abc import Awaitable, Callable, Iterator

import trio

from odsbus.daemons._service import systemd

_Wait = Callable[[], Awaitable[None]]


@contextlib.contextmanager
def stop_signals(*others: int) -> Iterator[_Wait]:
    """Catches SIGTERM, Ctrl-C and the `others`, and yields a function that waits for the first."""
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, *others) as signals:

        async def until_stopped() -> None:
            await anext(signals)
            systemd.stopping()

        yield until_stopped


async def feed_watchdog(probe: _Wait = trio.lowlevel.checkpoint) -> None:
    """Feeds it for as long as `probe` returns, so that systemd restarts a server that is stuck."""
    while period_s := systemd.watchdog_s():
        await probe()
        await trio.to_thread.run_sync(systemd.alive)
        await trio.sleep(period_s)
