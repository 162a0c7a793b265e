"""The task group in which an async connection's own tasks and its callbacks run."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import anyio
from anyio.abc import TaskGroup

from odsbus._client.core.waiting_steps import CLOSE_S


def connection_tasks(
    close: Callable[[], Awaitable[None]],
) -> AbstractAsyncContextManager[TaskGroup]:
    """Its tasks are cancelled when the block ends. If one fails, the block raises that error."""
    is_asyncio = anyio.get_cancelled_exc_class() is asyncio.CancelledError
    return _in_a_task_of_its_own(close) if is_asyncio else _in_this_task()


@asynccontextmanager
async def _in_this_task() -> AsyncIterator[TaskGroup]:
    failure: BaseException | None = None
    async with anyio.create_task_group() as tasks:
        try:
            yield tasks
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:
            failure = error  # Raised outside, or the task group would wrap it in a group.
        finally:
            tasks.cancel_scope.cancel()
    if failure:
        raise failure


@asynccontextmanager
async def _in_a_task_of_its_own(close: Callable[[], Awaitable[None]]) -> AsyncIterator[TaskGroup]:
    """A task group must be left by the task that entered it. But asyncio's test fixtures and web
    frameworks enter a block in one task and leave it in another.

    The block is not cancelled if one of the tasks fails, so the connection is closed to end it.
    """
    opened, may_end = asyncio.Future[TaskGroup](), asyncio.Event()

    async def hold_open() -> None:
        async with _in_this_task() as tasks:
            if not opened.cancelled():
                opened.set_result(tasks)
            try:
                await may_end.wait()
            finally:
                if not may_end.is_set():
                    await close()

    holder = asyncio.create_task(hold_open(), name="odsbus")
    try:
        yield await opened
    finally:
        may_end.set()
        # The wait is bounded, since one of the group's own tasks may be leaving the block.
        with anyio.move_on_after(CLOSE_S, shield=True):
            await asyncio.wait([holder])
        if holder.done() and not holder.cancelled():
            holder.result()
