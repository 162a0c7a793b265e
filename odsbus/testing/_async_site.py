"""A site for async tests, under trio or asyncio. It waits on a worker thread."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

import anyio
import anyio.from_thread
import anyio.lowlevel
import anyio.to_thread

from odsbus._client.aio.bus import AsyncBus, open_bus
from odsbus._errors import Timeout
from odsbus.testing._control import DEFAULT_HOSTS, Client, SiteBase, is_drained
from odsbus.testing._site import local_site

_Event = TypeVar("_Event", covariant=True)
_TURNS = 5
_TASKS_CHECK_S = 0.25


class _Events(Protocol[_Event]):
    async def get(self, timeout: float | None = None) -> _Event: ...


@contextlib.asynccontextmanager
async def open_local_site(hosts: Sequence[str] = DEFAULT_HOSTS) -> AsyncIterator["AsyncLocalSite"]:
    """As `local_site`, for an `async with` block."""
    cleanup = contextlib.ExitStack()
    try:
        site = await anyio.to_thread.run_sync(cleanup.enter_context, local_site(hosts))
        yield AsyncLocalSite(site._control)
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(cleanup.close)


class AsyncLocalSite(SiteBase):
    """As `LocalSite`. To settle, it also lets every task run until that waits for something."""

    def open_bus(
        self, name: str | None = None, *, host: str | None = None, **options: Any
    ) -> contextlib.AbstractAsyncContextManager[AsyncBus]:
        """As `odsbus.open_bus`, by default on the first host."""
        return open_bus(name, socket=self.socket(host), **options)

    async def settle(self) -> None:
        await self._settle()

    async def drain(self, source: _Events[_Event]) -> list[_Event]:
        events: list[_Event] = []
        in_time = self._control.until_timeout()
        while True:
            was_quiet, start = await self._settle(), len(events)
            for _ in in_time:
                try:
                    events.append(await source.get(0))
                except Timeout:
                    break
            if is_drained(events[start:], was_quiet):
                return events

    async def gap(self, host: str) -> None:
        await self._settle("gap", self._control.host(host))

    async def drop_data(self, host: str) -> None:
        await self._settle("drop_data", self._control.host(host))

    async def partition(self, *hosts: str) -> None:
        await self._settle("partition", self._control.side(hosts))

    async def heal(self) -> None:
        await self._settle("heal")

    async def silence(self, client: Client) -> None:
        await self._settle("silence", *self._control.selector(client), True)

    async def resume(self, client: Client) -> None:
        await self._settle("silence", *self._control.selector(client), False)

    async def stop(self, host: str, *, crash: bool = False) -> None:
        await self._settle("stop", self._control.host(host), bool(crash))

    async def start(self, host: str) -> None:
        await self._settle("start", self._control.host(host))

    async def restart(self, host: str, *, crash: bool = False) -> None:
        await self._settle("restart", self._control.host(host), bool(crash))

    async def _settle(self, *change: object) -> bool:
        busy_tasks = partial(anyio.from_thread.run, _busy_tasks)
        settle = partial(self._control.settle, *change, busy_tasks=busy_tasks)
        return await anyio.to_thread.run_sync(settle)


async def _busy_tasks() -> str | None:
    for _ in range(_TURNS):  # On asyncio, the wait below sleeps for 0.1 s if any task can run.
        await anyio.lowlevel.checkpoint()
    with anyio.move_on_after(_TASKS_CHECK_S):
        await anyio.wait_all_tasks_blocked()
        return None
    return "some task of this event loop never waits"
