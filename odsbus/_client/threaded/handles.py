"""What the threaded client hands out: objects, streams of events, servers and transactions."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar

from odsbus._client.core import waiting_steps
from odsbus._client.core.calls.invocation import Invocation
from odsbus._client.core.objects.incoming_edits import IncomingEdit
from odsbus._client.core.objects.view import RememberedObjects
from odsbus._client.core.objects.writes import checked_reason
from odsbus._client.core.pending_result import Steps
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
)
from odsbus._client.threaded.callbacks import CallbackRunner
from odsbus._client.threaded.driver import ThreadedDriver
from odsbus._client.threaded.get_and_set import CompiledGet, CompiledSet
from odsbus._client.threads_and_exit import check_real_threads
from odsbus._events import Active, Gap, Message, Model, Standby, WatchEvent
from odsbus._protocol.channel_specs import Spec, servant_spec
from odsbus._protocol.values.models import ModelType
from odsbus._results import Reply, current_call

_Event = TypeVar("_Event")


class OwnedObject(OwnedObjectBase, CompiledSet):
    """An object that this client owns. Once it does not, writing raises NotOwner."""

    def mark_stale(self, reason: str | None = None) -> None:
        """Show the object as stale, for that reason, until its next `set` or `update`."""
        self._driver.change(self._owned.mark_stale, checked_reason(reason))

    def delete(self) -> None:
        self._driver.change(self._driver.core.ownership.delete, self._owned)


class _Events(SubscriptionBase, CompiledGet, Generic[_Event]):
    """A handle that yields a channel's events, through `get`, iteration or a callback."""

    def __init__(
        self,
        driver: ThreadedDriver,
        callbacks: CallbackRunner,
        spec: Spec,
        callback: Callable[[Any], object] | None,
        remembered: RememberedObjects | None = None,
        model: object = None,
        on_edit: OnEdit = None,
    ) -> None:
        check_callback(callback, "callback", can_await=False)
        self._model = None if model is None else ModelType(model)
        self._callbacks = callbacks
        if callback is not None:
            check_real_threads()

        def steps() -> Steps[None]:
            inbox = yield from waiting_steps.open_channel(
                driver.core, spec, remembered, self._model
            )
            if "group" in spec:
                inbox = driver.core.join(inbox, partial(OwnedObject, driver), on_edit)
            CompiledGet.__init__(self, driver, inbox, callback is not None)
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
            driver.run(waiting_steps.close_channel(driver.core, self._inbox, unsave))
        finally:
            driver.wake()


class Subscription(_Events[Message[Model] | Gap]):
    """Yields `Message` and `Gap`. Get one from `Bus.subscribe()`."""


class Watch(WatchBase[Model], _Events[WatchEvent]):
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
        return Server(self._driver, servant, interface, on_gap)._open(spec, self._callbacks)


class Server(ServerBase):
    """A servant's registration on the bus. Get one from `Bus.serve()`."""

    _driver: ThreadedDriver

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Take no more calls. One that is running is finished and answered."""
        self._driver.run(waiting_steps.close_channel(self._driver.core, self._inbox, False))

    def _open(self, spec: Spec, callbacks: CallbackRunner) -> Self:
        def steps() -> Steps[None]:
            described = spec | {"methods": self._signatures}
            self._inbox = yield from waiting_steps.open_channel(self._driver.core, described)
            self._inbox.keeps_types |= self._is_typed
            callbacks.add(self._inbox, self._run)

        check_real_threads()
        self._driver.run(steps())
        return self

    def _run(self, invocation: Invocation | Gap) -> None:
        if isinstance(invocation, Gap):
            self._on_gap(invocation)
            return
        with self._running(invocation):
            invocation.result = invocation.run(self._method)


class EditServer(Server):
    """Runs the `on_edit` of a connection's objects, one edit at a time."""

    def __init__(self, driver: ThreadedDriver, callbacks: CallbackRunner) -> None:
        super().__init__(driver, object(), None, lambda _: None)  # Each editor has a time-out.
        self._method = lambda _: self._edit
        self._callbacks = callbacks

    def open(self) -> None:
        check_real_threads()
        self._driver.run(waiting_steps.take_edits(self._driver.core, self._serve))

    def _serve(self, inbox: Any) -> None:
        self._inbox = inbox
        self._callbacks.add(inbox, self._run)

    def _edit(self, *arguments: object) -> object:
        driver = self._driver
        incoming = IncomingEdit(driver.core.ownership, current_call(), arguments)
        try:
            driver.change(incoming.begin)
            if incoming.on_edit:
                driver.change(incoming.apply, incoming.on_edit(incoming.edit))
        finally:
            incoming.end()
        return incoming.reply


class ObjectBatch(ObjectBatchBase[OwnedObject]):
    """Applies its changes when its block ends, all or none. See `Domain.batch()`."""

    def __init__(self, domain: DomainBase, driver: ThreadedDriver, edits: EditServer) -> None:
        super().__init__(domain, partial(OwnedObject, driver))
        self._driver = driver
        self._edits = edits

    def __enter__(self) -> Self:
        return self._begin()

    def __exit__(self, failure: object, *_: object) -> None:
        pending, driver = self._end(), self._driver
        if failure is None:
            if pending.takes_edits:
                self._edits.open()
            driver.run(pending.ask_for_room())
            driver.change(pending.apply)
            driver.run(pending.await_creations())


class Collector(CollectorBase):
    """Yields each `Reply` as it comes. Get one from `Bus.invoke_each()`."""

    _driver: ThreadedDriver

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Reply:
        reply = self._driver.run(self._driver.core.calls.next_reply(self._pending_call))
        if reply is None:
            raise StopIteration
        return reply

    def close(self) -> None:
        """Stop collecting replies. The servants still run the call."""
        self._abandon()


class Transaction(TransactionBase[None]):
    """Stores what it was given when its block ends, or nothing. See `Bus.transaction()`."""

    _driver: ThreadedDriver
    _result = None

    def __enter__(self) -> Self:
        return self._begin()

    def __exit__(self, failure: object, *_: object) -> None:
        commit = self._end()
        if failure is None:
            self._driver.run(commit)
