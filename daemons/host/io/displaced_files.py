"""Reports a file of the state folder that has been deleted or replaced while the daemon runs."""

from functools import partial

import trio

from odsbus.daemons.host.io.event_loop import EventLoop
from odsbus.daemons.host.io.ledger_thread import LedgerThread
from odsbus.daemons.host.io.state_writer import StateWriter

_CHECK_S = 1.0


async def watch_files(event_loop: EventLoop, writer: StateWriter, ledger: LedgerThread) -> None:
    """Each of the two threads checks its own file."""
    advisories = event_loop.host.advisories
    reported: dict[str, str | None] = {}
    while True:
        await trio.sleep(_CHECK_S)
        lost = writer.displacement
        found = {
            "disk.failed": lost and f"{lost}, so nothing new is saved: restart the daemon",
            "ledger.failed": ledger.ledger.refusal if ledger.ledger else None,
        }
        for topic, text in found.items():
            condition = f"{topic} displaced"
            if text and text != reported.get(topic):
                event_loop.call(partial(advisories.begin, condition, topic, text))
            elif not text and reported.get(topic):
                event_loop.call(partial(advisories.clear, condition))
        reported = found
