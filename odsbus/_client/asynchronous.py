"""The async client: the threaded client's verbs, awaited, under trio or asyncio.

A cancelled `publish`, `set`, `update` or `delete` has sent nothing, and a cancelled `get` has
taken no event. A cancelled `create` may have created the object.
"""

import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Generic, Self, TypeVar

import anyio
import anyio.lowlevel

from odsbus._address import SocketPath
from odsbus._client.async_link import AsyncLink
from odsbus._client.handles import Naming, Owning, Registered, Watching, check_callback
from odsbus._client.owned import Owned
from odsbus._client.specs import MaxAge, Spec, subscription_spec, watch_spec
from odsbus._client.wire import WELCOME_S, Wire, log
from odsbus._errors import Closed, Refused, Timeout
from odsbus._events import SubscriptionEvent, WatchEvent
from odsbus._subjects import check_domain, key_pattern, object_key

_Event = TypeVar("_Event")


@asynccontextmanager
async def open_bus(
    name: str | None = None,
    *,
    socket: SocketPath = None,
    timeout: float | None = 0,
    watchdog: float | None = None,
) -> AsyncIterator["AsyncBus"]:
    """Connect for the length of an `async with` block. The arguments are those of `connect()`."""
    wire = Wire(name, socket, watchdog)
    failure: BaseException | None = None
    async with anyio.create_task_group() as tasks:
        link = AsyncLink(wire, tasks)
        try:
            await link.start(timeout)
            yield AsyncBus(link)
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:
            failure = error  # Raised outside, or the task group would wrap it in a group.
        finally:
            await link.close()
            tasks.cancel_scope.cancel()
    if failure:
        raise failure


class AsyncBus:
    """See `Bus`. Get one from `open_bus()`."""

    def __init__(self, link: AsyncLink) -> None:
        self._link = link

    @property
    def name(self) -> str:
        return self._link.core.name

    @property
    def socket(self) -> str:
        return self._link.wire.path

    async def publish(
        self, subject: str, value: Any, *, headers: dict[str, Any] | None = None
    ) -> None:
        await self._link.before_publishing()
        self._link.outbox.publish(subject, value, headers)
        self._link.after_publishing()

    async def flush(self, timeout: float | None = None) -> None:
        self._link.core.check_open()
        pending = self._link.core.flush()
        try:
            await self._link.finish(pending, timeout, "not every host acknowledged")
        finally:
            self._link.core.abandon(pending)

    async def subscribe(
        self, pattern: str, *, callback: Callable[[SubscriptionEvent], object] | None = None
    ) -> "AsyncSubscription":
        """`callback` may be an async function. It runs in a task of its own."""
        return await AsyncSubscription(self._link)._open(subscription_spec(pattern), callback)

    def domain(self, name: str) -> "AsyncDomain":
        return AsyncDomain(self._link, name)

    async def resume(
        self, *, callback: Callable[[Any], object] | None = None
    ) -> "list[AsyncSubscription | AsyncWatch]":
        resumed: list[AsyncSubscription | AsyncWatch] = []
        for spec in await self._request("resume"):
            events = (AsyncWatch if spec["kind"] == "watch" else AsyncSubscription)(self._link)
            resumed.append(await events._open(spec, callback))
        return resumed

    def alive(self) -> None:
        self._link.core.check_open()
        self._link.core.alive()
        self._link.write()

    async def status(self) -> dict[str, Any]:
        status: dict[str, Any] = await self._request("status")
        return status

    async def close(self) -> None:
        await self._link.close()

    async def _request(self, op: str) -> Any:
        self._link.core.check_open()
        pending = self._link.core.request(op)
        return await self._link.finish(pending, WELCOME_S, "the daemon was silent")


class AsyncDomain(Naming):
    """See `Domain`."""

    def __init__(self, link: AsyncLink, name: str) -> None:
        self._name = check_domain(name).decode()
        self._link = link

    async def create(
        self, tag: str, attributes: Mapping[str, Any] | None = None
    ) -> "AsyncOwnedObject":
        link, key = self._link, object_key(self.name, tag)
        await link.before_publishing()
        owned, pending = link.core.create(key, {} if attributes is None else attributes)
        await link.finish(pending)
        return AsyncOwnedObject(link, owned)

    async def watch(
        self,
        tags: str = ">",
        attributes: Iterable[str] | None = None,
        *,
        callback: Callable[[WatchEvent], object] | None = None,
        max_rate: float | None = None,
        max_age: MaxAge = "lease",
    ) -> "AsyncWatch":
        spec = watch_spec(self.name, tags, attributes, max_rate, max_age)
        return await AsyncWatch(self._link)._open(spec, callback)

    async def purge(self, tags: str) -> None:
        await self._link.before_publishing()
        self._link.core.purge(key_pattern(self.name, tags))
        self._link.write()


class AsyncOwnedObject(Owning):
    """See `OwnedObject`."""

    def __init__(self, link: AsyncLink, owned: Owned) -> None:
        self._link = link
        self._owned = owned

    async def set(self, name: str, value: Any) -> None:
        await self._write(self._owned.set, name, value)

    async def update(self, attributes: Mapping[str, Any]) -> None:
        await self._write(self._owned.update, attributes)

    async def mark_stale(self) -> None:
        await self._write(self._owned.mark_stale)

    async def delete(self) -> None:
        await self._write(self._link.core.delete, self._owned)

    async def _write(self, change: Callable[..., None], *arguments: object) -> None:
        await self._link.before_publishing()
        change(*arguments)
        self._link.after_publishing()


class _AsyncEvents(Registered, Generic[_Event]):
    def __init__(self, link: AsyncLink) -> None:
        self._link = link
        self._has_callback = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        self._close(unsave=failure is None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _Event:
        try:
            return await self.get()
        except Closed:
            raise StopAsyncIteration from None

    async def get(self, timeout: float | None = None) -> _Event:
        if self._has_callback:
            raise RuntimeError("its events go to the callback")
        return await self._get(timeout)

    async def close(self) -> None:
        self._close(unsave=True)

    def _close(self, unsave: bool) -> None:
        self._link.core.close_inbox(self._inbox, unsave)
        self._link.write()
        self._link.wake()

    async def _open(self, spec: Spec, callback: Callable[[Any], object] | None) -> Self:
        check_callback(callback)
        self._link.core.check_open()
        self._inbox, pending = self._link.core.open(spec)
        try:
            await self._link.finish(pending)
        except BaseException:
            self._close(unsave=False)
            raise
        if callback is not None:
            self._has_callback = True
            self._link.tasks.start_soon(self._call, callback)
        return self

    async def _get(self, timeout: float | None) -> _Event:
        link = self._link
        await link.take_turn()
        event: _Event | None = self._pop()
        if event is None:
            event = await link.wait(self._pop, self._patience(timeout))
            if event is None:
                raise Timeout(f"no event on {self.pattern} within {timeout} s")
        elif link.core.controls:
            link.write()
        return event

    async def _call(self, callback: Callable[[Any], object]) -> None:
        while True:
            try:
                event = await self._get(None)
            except (Closed, Refused):
                return
            try:
                result = callback(event)
                if inspect.isawaitable(result):
                    await result
            except (Exception, anyio.get_cancelled_exc_class()):
                # Under asyncio, awaiting a cancelled task raises the same as being cancelled.
                await anyio.lowlevel.checkpoint_if_cancelled()
                log.exception("the callback for %s raised", self.pattern)


class AsyncSubscription(_AsyncEvents[SubscriptionEvent]):
    """See `Subscription`."""


class AsyncWatch(Watching, _AsyncEvents[WatchEvent]):
    """See `Watch`."""
