"""The signals and the watchdog of a server that runs under trio. `lifecycle` has the rest."""

import contextlib
import signal
from collections.abc import Awaitable, Callable, Iterator

import trio

from odsbus.daemons._service import lifecycle, signal_senders, systemd

_Wait = Callable[[], Awaitable[None]]


@contextlib.contextmanager
def stop_signals(*others: int) -> Iterator[_Wait]:
    """Catches the stop signals and the `others`, and yields a function that waits for the first."""
    with trio.open_signal_receiver(*lifecycle.stop_signals(), *others) as signals:
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:  # The last may be to reload.
            signal_senders.follow(number)

        async def until_stopped() -> None:
            lifecycle.log_stop(signal.Signals(await anext(signals)))
            systemd.stopping()

        yield until_stopped


async def feed_watchdog(probe: _Wait = trio.lowlevel.checkpoint) -> None:
    """Feeds it for as long as `probe` returns, so that systemd restarts a server that is stuck."""
    while period_s := systemd.watchdog_s():
        await probe()
        await trio.to_thread.run_sync(systemd.alive)
        await trio.sleep(period_s)
