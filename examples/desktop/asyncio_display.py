"""A display under asyncio: one task follows the flights, and another redraws when they change."""

import asyncio
import contextlib
import sys

import odsbus

FRAME_S = 0.1
CLEAR_SCREEN = "\x1b[H\x1b[J" if sys.stdout.isatty() else ""


class Display:
    def __init__(self, watch: odsbus.AsyncWatch) -> None:
        self.watch = watch
        self.changed = asyncio.Event()

    async def follow(self) -> None:
        async for _ in self.watch:
            self.changed.set()

    async def redraw(self) -> None:
        """However fast the events come, a frame shows the present."""
        while await self.changed.wait():
            self.changed.clear()
            standing = "in sync" if self.watch.synced else "NOT IN SYNC"
            lines = [f"--- {standing}", *(f"MISSING: {host}" for host in self.watch.missing)]
            for tag, flight in sorted(self.watch.objects.items()):
                data = "STALE" if flight.stale else "live"
                phase, time = (str(flight.attributes.get(name)) for name in ("phase", "CTD"))
                lines.append(f"{tag:<12} {data:<5} {phase!r:<14} {time!r}")
            print(CLEAR_SCREEN + "\n".join(lines), flush=True)
            await asyncio.sleep(FRAME_S)


async def main() -> None:
    async with odsbus.open_bus() as bus:
        display = Display(await bus.domain("FRA").watch("FDS.>", ["phase", "CTD"]))
        await asyncio.gather(display.follow(), display.redraw())


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(main())
