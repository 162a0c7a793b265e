"""What the async client hands out: objects, streams of events, servers and transactions."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Generic, Literal, Self, TypeVar

import anyio
import anyio.lowlevel

from odsbus._client.aio.driver import AsyncDriver
from odsbus._client.core import waiting_steps
from odsbus._client.core.calls.caller import TIMEOUT_S, PendingCall
from odsbus._client.core.calls.invocation import Invocation, check_servant, methods_of
from odsbus._client.core.certified.commits import CommitBatch
from odsbus._client.core.objects.owned_object import OwnedState
from odsbus._client.core.objects.standby_member import StandbyMember
from odsbus._client.core.objects.view import RememberedObjects
from odsbus._client.driver_base import log
from odsbus._client.handle_bases import (
    CollectorBase,
    MemberBase,
    OwnedObjectBase,
    ServerBase,
    SubscriptionBase,
    WatchBase,
    check_callback,
)
from odsbus._client.threaded.get_and_set import check_not_ended, extended_timeout
from odsbus._client.transaction_guard import TransactionBlock
from odsbus._errors import Closed, Refused, Timeout
from odsbus._events import DONE, Active, Done, Gap, Standby, SubscriptionEvent, WatchEvent
from odsbus._protocol.channel_specs import Spec, servant_spec
from odsbus._results import Reply, running_call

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
        confirm: Iterable[str] | None = None,
        timeout: float | None = TIMEOUT_S,
    ) -> None:
        if confirm is None:
            await self._driver.change(self._owned.set, name, value)
        else:
            await self.update({name: value}, confirm=confirm, timeout=timeout)

    async def update(
        self,
        attributes: Mapping[str, Any],
        *,
        confirm: Iterable[str] | None = None,
        timeout: float | None = TIMEOUT_S,
    ) -> None:
        driver = self._driver
        if confirm is None:
            await driver.change(self._owned.update, attributes)
        else:
            driver.check_outside_transaction()
            await driver.run(driver.core.calls.update(self._owned, attributes, confirm, timeout))

    async def mark_stale(self) -> None:
        await self._driver.change(self._owned.mark_stale)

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
            await driver.run(
                waiting_steps.close_channel(driver.core, self._channel_inbox(), unsave)
            )
        driver.wake()

    def _reader(self, inbox: Any) -> Any:
        return inbox

    async def _open(
        self,
        spec: Spec,
        callback: Callable[[Any], object] | None,
        remembered: RememberedObjects | None = None,
    ) -> Self:
        check_callback(callback)
        driver = self._driver
        self._inbox = self._reader(
            await driver.run(waiting_steps.open_channel(driver.core, spec, remembered))
        )
        driver.write()
        if callback is not None:
            self._has_callback = True
            self._driver.tasks.start_soon(self._call, callback)
        return self

    def _pop(self) -> Any:
        event = self._inbox.pop()
        return check_not_ended(self._inbox) if event is None else event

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


class AsyncSubscription(_AsyncEvents[SubscriptionEvent]):
    """See `Subscription`."""


class AsyncWatch(WatchBase, _AsyncEvents[WatchEvent]):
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

    def _reader(self, inbox: Any) -> Any:
        return StandbyMember(self._driver.core, inbox, partial(AsyncOwnedObject, self._driver))


class AsyncServer(ServerBase):
    """See `Server`. The servant's methods may be async; they run in a task of its own."""

    def __init__(
        self,
        driver: AsyncDriver,
        servant: object,
        interface: type | None,
        on_gap: Callable[[Gap], object] | None,
    ) -> None:
        check_servant(servant, can_await=True)
        check_callback(on_gap, "on_gap")
        self._on_gap = on_gap or self._log_gap
        self._driver = driver
        self._method = methods_of(servant, interface)
        self._is_typed = interface is not None
        self._calls: _AsyncEvents[Any] = _AsyncEvents(driver)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._calls.close()

    async def _open(self, spec: Spec) -> Self:
        self._inbox = (await self._calls._open(spec, self._run))._inbox
        self._inbox.keeps_types |= self._is_typed
        return self

    async def _run(self, invocation: Invocation | Gap) -> None:
        if isinstance(invocation, Gap):
            if inspect.isawaitable(result := self._on_gap(invocation)):
                await result
            return
        call = invocation.call
        value, failure, token = None, None, running_call.set(call)
        try:
            value = self._method(call.method)(*invocation.arguments)
            if inspect.isawaitable(value):
                value = await value
        except BaseException as error:
            failure = error
            if not isinstance(error, Exception):
                raise
            if not invocation.is_answered:
                log.exception("%s on %s raised", call.method, call.subject)
        finally:
            running_call.reset(token)
            self._driver.perform(invocation.finish, value, failure)


class AsyncCollector(CollectorBase):
    """See `Collector`."""

    def __init__(self, driver: AsyncDriver, call: PendingCall) -> None:
        self._driver = driver
        self._pending_call = call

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
        self._driver.core.calls.end(self._pending_call)
        self._pending_call.unread.clear()
        self._driver.wake()


class AsyncTransaction:
    """See `Transaction`. Its methods never wait, so they work with and without `await`."""

    def __init__(self, driver: AsyncDriver, timeout: float | None) -> None:
        self._driver = driver
        self._timeout = timeout
        self._batch = CommitBatch(is_open=False)

    async def __aenter__(self) -> Self:
        if self._batch.is_open:
            raise RuntimeError("this transaction is already open")
        self._batch, self._block = CommitBatch(), TransactionBlock(self._driver.transactions)
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        self._block.end()
        self._batch.is_open = False
        if failure is None:
            await self._driver.run(self._driver.core.commits.commit(self._batch, self._timeout))

    def publish(
        self,
        subject: str,
        value: Any,
        *,
        headers: dict[str, Any] | None = None,
        id: str | None = None,
        expires: float | None = None,
        require_listener: bool = True,
    ) -> Done:
        self._batch.publish(subject, value, headers, id, expires, require_listener)
        return DONE

    def invoke_oneway(
        self,
        subject: str,
        method: str,
        *arguments: Any,
        id: str | None = None,
        expires: float | None = None,
        require_listener: bool = True,
    ) -> Done:
        self._batch.invoke(subject, method, arguments, id, expires, require_listener)
        return DONE
