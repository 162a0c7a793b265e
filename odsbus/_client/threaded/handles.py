"""What the threaded client hands out: objects, streams of events, servers and transactions."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar

from odsbus._client.core import waiting_steps
from odsbus._client.core.calls.caller import PendingCall
from odsbus._client.core.calls.invocation import Invocation, check_servant, methods_of
from odsbus._client.core.certified.commits import CommitBatch
from odsbus._client.core.objects.standby_member import StandbyMember
from odsbus._client.core.objects.view import RememberedObjects
from odsbus._client.core.pending import Steps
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
from odsbus._client.process import check_real_threads
from odsbus._client.threaded.callbacks import Callbacks
from odsbus._client.threaded.driver import ThreadedDriver
from odsbus._client.threaded.get_and_set import CompiledGet, CompiledSet
from odsbus._client.transaction_guard import TransactionBlock
from odsbus._events import Active, Gap, Standby, SubscriptionEvent, WatchEvent
from odsbus._protocol.channel_specs import Spec, servant_spec
from odsbus._results import Reply, running_call

_Event = TypeVar("_Event")


class OwnedObject(OwnedObjectBase, CompiledSet):
    """An object that this client owns. Once it does not, writing raises NotOwner."""

    def mark_stale(self) -> None:
        """Show the object as stale until its next `set` or `update`."""
        self._driver.change(self._owned.mark_stale)

    def delete(self) -> None:
        self._driver.change(self._driver.core.ownership.delete, self._owned)


class _Events(SubscriptionBase, CompiledGet, Generic[_Event]):
    """A handle that yields a channel's events, through `get`, iteration or a callback."""

    def __init__(
        self,
        driver: ThreadedDriver,
        callbacks: Callbacks,
        spec: Spec,
        callback: Callable[[Any], object] | None,
        remembered: RememberedObjects | None = None,
    ) -> None:
        check_callback(callback)
        if inspect.iscoroutinefunction(callback):
            raise TypeError("an async callback needs the async client, odsbus.open_bus()")
        self._callbacks = callbacks
        if callback is not None:
            check_real_threads()

        def steps() -> Steps[None]:
            opened = yield from waiting_steps.open_channel(driver.core, spec, remembered)
            CompiledGet.__init__(self, driver, self._reader(driver, opened), callback is not None)
            if callback is not None:
                self._callback_job = callbacks.add(self._inbox, callback)

        driver.run(steps())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._close(unsave=failure is None)  # After a crash, resume() should find it.

    def __iter__(self) -> Self:
        return self

    if TYPE_CHECKING:

        def __next__(self) -> _Event: ...

        def get(self, timeout: float | None = None) -> _Event:
            """The next event. Raises Timeout if none comes in time, and Closed after `close()`."""

    def close(self) -> None:
        """Stop. Events not yet handed out are dropped, and iteration ends."""
        self._close(unsave=True)

    def _close(self, unsave: bool) -> None:
        driver = self._driver
        try:
            driver.run(waiting_steps.close_channel(driver.core, self._channel_inbox(), unsave))
        finally:
            driver.wake()

    def _reader(self, driver: ThreadedDriver, inbox: Any) -> Any:
        return inbox


class Subscription(_Events[SubscriptionEvent]):
    """Yields `Message` and `Gap`. Get one from `Bus.subscribe()`."""


class Watch(WatchBase, _Events[WatchEvent]):
    """Yields the events of objects. Get one from `Domain.watch()`."""


class Member(MemberBase, _Events[Active[OwnedObject] | Standby]):
    """Yields `Active` and `Standby`. Get one from `Domain.standby()`."""

    def serve(
        self,
        patterns: str | Iterable[str],
        servant: object,
        *,
        reply: Literal["always", "never"] = "always",
        interface: type | None = None,
        on_gap: Callable[[Gap], object] | None = None,
    ) -> "Server":
        """As `Bus.serve()`, but the servant takes calls only while this member is active."""
        spec = servant_spec(patterns, reply, while_active=self.group)
        return Server(self._driver, self._callbacks, spec, servant, interface, on_gap)

    def _reader(self, driver: ThreadedDriver, inbox: Any) -> Any:
        return StandbyMember(driver.core, inbox, partial(OwnedObject, driver))


class Server(ServerBase):
    """A servant's registration on the bus. Get one from `Bus.serve()`."""

    def __init__(
        self,
        driver: ThreadedDriver,
        callbacks: Callbacks,
        spec: Spec,
        servant: object,
        interface: type | None,
        on_gap: Callable[[Gap], object] | None,
    ) -> None:
        check_servant(servant, can_await=False)
        check_callback(on_gap, "on_gap")
        if inspect.iscoroutinefunction(on_gap):
            raise TypeError("an async on_gap needs the async client, odsbus.open_bus()")
        self._on_gap = on_gap or self._log_gap
        self._driver = driver
        self._method = methods_of(servant, interface)
        check_real_threads()

        def steps() -> Steps[None]:
            self._inbox = yield from waiting_steps.open_channel(driver.core, spec)
            self._inbox.keeps_types |= interface is not None
            callbacks.add(self._inbox, self._run)

        driver.run(steps())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Take no more calls. One that is running is finished and answered."""
        self._driver.run(waiting_steps.close_channel(self._driver.core, self._inbox, False))

    def _run(self, invocation: Invocation | Gap) -> None:
        if isinstance(invocation, Gap):
            self._on_gap(invocation)
            return
        call, driver = invocation.call, self._driver
        value, failure, token = None, None, running_call.set(call)
        try:
            value = self._method(call.method)(*invocation.arguments)
        except BaseException as error:
            failure = error
            if not isinstance(error, Exception):
                raise
            if not invocation.is_answered:
                log.exception("%s on %s raised", call.method, call.subject)
        finally:
            running_call.reset(token)
            driver.perform(invocation.finish, value, failure)
            if driver.core.outbox.closed:
                driver.wake()


class Collector(CollectorBase):
    """Yields each `Reply` as it comes. Get one from `Bus.invoke_each()`."""

    def __init__(self, driver: ThreadedDriver, call: PendingCall) -> None:
        self._driver = driver
        self._pending_call = call

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Reply:
        reply: Reply | None = self._driver.run(
            self._driver.core.calls.next_reply(self._pending_call)
        )
        if reply is None:
            raise StopIteration
        return reply

    def close(self) -> None:
        """Stop collecting replies. The servants still run the call."""
        self._driver.perform(self._end)
        self._driver.wake()

    def _end(self) -> None:
        self._driver.core.calls.end(self._pending_call)
        self._pending_call.unread.clear()


class Transaction:
    """Stores what it was given when its block ends, or nothing. See `Bus.transaction()`."""

    def __init__(self, driver: ThreadedDriver, timeout: float | None) -> None:
        self._driver = driver
        self._timeout = timeout
        self._batch = CommitBatch(is_open=False)

    def __enter__(self) -> Self:
        if self._batch.is_open:
            raise RuntimeError("this transaction is already open")
        self._batch, self._block = CommitBatch(), TransactionBlock(self._driver.transactions)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._block.end()
        self._batch.is_open = False
        if failure is None:
            self._driver.run(self._driver.core.commits.commit(self._batch, self._timeout))

    def publish(
        self,
        subject: str,
        value: Any,
        *,
        headers: dict[str, Any] | None = None,
        id: str | None = None,
        expires: float | None = None,
        require_listener: bool = True,
    ) -> None:
        self._batch.publish(subject, value, headers, id, expires, require_listener)

    def invoke_oneway(
        self,
        subject: str,
        method: str,
        *arguments: Any,
        id: str | None = None,
        expires: float | None = None,
        require_listener: bool = True,
    ) -> None:
        self._batch.invoke(subject, method, arguments, id, expires, require_listener)
