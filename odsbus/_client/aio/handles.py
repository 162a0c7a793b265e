"""What the async client hands out: objects, streams of events, servers and transactions."""

import inspect
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from typing import Any, Generic, Literal, Self, TypeVar

import anyio
import anyio.lowlevel

from odsbus._client.aio.driver import AsyncDriver
from odsbus._client.core import waiting_steps
from odsbus._client.core.calls.caller import TIMEOUT_S
from odsbus._client.core.calls.invocation import Invocation
from odsbus._client.core.inbox import extended_timeout, pop_or_raise
from odsbus._client.core.objects.incoming_edits import IncomingEdit
from odsbus._client.core.objects.owned_object import OwnedState
from odsbus._client.core.objects.view import RememberedObjects
from odsbus._client.core.objects.writes import checked_reason
from odsbus._client.driver_base import log
from odsbus._client.handle_bases import (
    CollectorBase,
    DomainBase,
    MemberBase,
    ObjectBatchBase,
    OnEdit,
    OwnedObjectBase,
    ServerBase,
    SubscriptionBase,
    TransactionBase,
    WatchBase,
    check_callback,
    write_options,
)
from odsbus._errors import Closed, Refused, Timeout
from odsbus._events import (
    DONE,
    Active,
    Done,
    Gap,
    Message,
    Model,
    Standby,
    WatchEvent,
)
from odsbus._protocol.channel_specs import Spec, servant_spec
from odsbus._protocol.values.models import ModelType
from odsbus._results import Reply, current_call

_Event = TypeVar("_Event")


class AsyncOwnedObject(OwnedObjectBase):
    """See `OwnedObject`."""

    def __init__(self, driver: AsyncDriver, owned: OwnedState) -> None:
        self._driver = driver
        self._owned = owned

    async def set(
        self,
        name: str,
        value: Any,
        *,
        at: datetime | None = None,
        confirm: Iterable[str] | None = None,
        timeout: float | None = TIMEOUT_S,
    ) -> None:
        if confirm is None and at is None:
            await self._driver.change(self._owned.set, name, value)
        else:
            await self.update({name: value}, at=at, confirm=confirm, timeout=timeout)

    async def update(
        self,
        attributes: object = None,
        *,
        at: datetime | None = None,
        remove: Iterable[str] | None = None,
        stale: bool | str = False,
        if_revision: int | None = None,
        confirm: Iterable[str] | None = None,
        timeout: float | None = TIMEOUT_S,
    ) -> None:
        driver, owned = self._driver, self._owned
        options = write_options(driver, at, remove, stale, if_revision)
        if confirm is None:
            await driver.change(owned.update, attributes, options)
        else:
            driver.check_outside_transaction()
            await driver.run(driver.core.calls.update(owned, attributes, confirm, timeout, options))

    async def mark_stale(self, reason: str | None = None) -> None:
        await self._driver.change(self._owned.mark_stale, checked_reason(reason))

    async def delete(self) -> None:
        await self._driver.change(self._driver.core.ownership.delete, self._owned)


class _AsyncEvents(SubscriptionBase, Generic[_Event]):
    """A handle that yields a channel's events, through `get`, iteration or a callback."""

    def __init__(self, driver: AsyncDriver) -> None:
        self._driver = driver
        self._has_callback = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        await self._close(unsave=failure is None)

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
        await self._close(unsave=True)

    async def _close(self, unsave: bool) -> None:
        driver = self._driver
        with anyio.CancelScope(shield=True):  # It takes a second at most.
            await driver.run(waiting_steps.close_channel(driver.core, self._inbox, unsave))
        driver.wake()

    async def _open(
        self,
        spec: Spec,
        callback: Callable[[Any], object] | None,
        remembered: RememberedObjects | None = None,
        model: object = None,
        on_edit: OnEdit = None,
    ) -> Self:
        check_callback(callback, "callback")
        self._model = None if model is None else ModelType(model)
        driver = self._driver
        inbox = await driver.run(
            waiting_steps.open_channel(driver.core, spec, remembered, self._model)
        )
        if "group" in spec:
            inbox = driver.core.join(inbox, partial(AsyncOwnedObject, driver), on_edit)
            driver.write()
        return self._attach(inbox, callback)

    def _attach(self, inbox: Any, callback: Callable[[Any], object] | None) -> Self:
        self._inbox, self._pop = inbox, partial(pop_or_raise, inbox)
        if callback is not None:
            self._has_callback = True
            self._driver.tasks.start_soon(self._call, callback)
        return self

    async def _get(self, timeout: float | None) -> _Event:
        driver = self._driver
        await driver.checkpoint_if_due()
        event: _Event | None = self._pop()
        if event is None:
            event = await driver.wait(self._pop, extended_timeout(self._inbox, timeout))
            if event is None:
                raise Timeout(f"no event on {self.pattern} within {timeout} s")
        elif driver.core.controls:
            driver.write()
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


class AsyncSubscription(_AsyncEvents[Message[Model] | Gap]):
    """See `Subscription`."""


class AsyncWatch(WatchBase[Model], _AsyncEvents[WatchEvent]):
    """See `Watch`."""


class AsyncMember(MemberBase, _AsyncEvents[Active[AsyncOwnedObject] | Standby]):
    """See `Member`."""

    async def serve(
        self,
        patterns: str | Iterable[str],
        servant: object,
        *,
        reply: Literal["always", "never"] = "always",
        interface: type | None = None,
        on_gap: Callable[[Gap], object] | None = None,
    ) -> "AsyncServer":
        spec = servant_spec(patterns, reply, while_active=self.group)
        return await AsyncServer(self._driver, servant, interface, on_gap)._open(spec)


class AsyncServer(ServerBase):
    """See `Server`. The servant's methods may be async; they run in a task of its own."""

    _driver: AsyncDriver

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._calls.close()

    async def _open(self, spec: Spec) -> Self:
        described = spec | {"methods": self._signatures}
        self._calls = await _AsyncEvents[Any](self._driver)._open(described, self._run)
        self._inbox = self._calls._inbox
        self._inbox.keeps_types |= self._is_typed
        return self

    async def _run(self, invocation: Invocation | Gap) -> None:
        if isinstance(invocation, Gap):
            if inspect.isawaitable(result := self._on_gap(invocation)):
                await result
            return
        with self._running(invocation):
            result = invocation.run(self._method)
            invocation.result = await result if inspect.isawaitable(result) else result


class AsyncEditServer(AsyncServer):
    """See `EditServer`."""

    def __init__(self, driver: AsyncDriver) -> None:
        super().__init__(driver, object(), None, lambda _: None)
        self._method = lambda _: self._edit

    async def open(self) -> None:
        await self._driver.run(waiting_steps.take_edits(self._driver.core, self._serve))

    def _serve(self, inbox: Any) -> None:
        self._inbox = inbox
        _AsyncEvents[Any](self._driver)._attach(inbox, self._run)

    async def _edit(self, *arguments: object) -> object:
        driver = self._driver
        incoming = IncomingEdit(driver.core.ownership, current_call(), arguments)
        try:
            await driver.change(incoming.begin)
            if incoming.on_edit:
                if inspect.isawaitable(result := incoming.on_edit(incoming.edit)):
                    result = await result
                await driver.change(incoming.apply, result)
        finally:
            incoming.end()
        return incoming.reply


class AsyncObjectBatch(ObjectBatchBase[AsyncOwnedObject]):
    """See `ObjectBatch`. Use it in `async with`. Its methods are not awaited."""

    def __init__(self, domain: DomainBase, driver: AsyncDriver, edits: AsyncEditServer) -> None:
        super().__init__(domain, partial(AsyncOwnedObject, driver))
        self._driver = driver
        self._edits = edits

    async def __aenter__(self) -> Self:
        return self._begin()

    async def __aexit__(self, failure: object, *_: object) -> None:
        pending, driver = self._end(), self._driver
        if failure is None:
            if pending.takes_edits:
                await self._edits.open()
            await driver.run(pending.ask_for_room())
            await driver.change(pending.apply)
            await driver.run(pending.await_creations())


class AsyncCollector(CollectorBase):
    """See `Collector`."""

    _driver: AsyncDriver

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Reply:
        reply = await self._driver.run(self._driver.core.calls.next_reply(self._pending_call))
        if reply is None:
            raise StopAsyncIteration
        return reply

    async def close(self) -> None:
        self._abandon()


class AsyncTransaction(TransactionBase[Done]):
    """See `Transaction`. Its methods never wait, so they work with and without `await`."""

    _driver: AsyncDriver
    _result = DONE

    async def __aenter__(self) -> Self:
        return self._begin()

    async def __aexit__(self, failure: object, *_: object) -> None:
        commit = self._end()
        if failure is None:
            await self._driver.run(commit)
