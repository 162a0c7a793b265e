"""What the threaded and the async client's public classes share: the parts that never wait."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Generic, Self, TypeVar

from odsbus._client.core.calls.caller import TIMEOUT_S, PendingCall
from odsbus._client.core.calls.invocation import Invocation, check_servant, methods_of
from odsbus._client.core.calls.signatures import describe_methods
from odsbus._client.core.calls.typed_calls import is_protocol, protocol_proxy
from odsbus._client.core.certified.commits import CommitBatch
from odsbus._client.core.inbox import Inbox
from odsbus._client.core.objects.object_batch import PendingBatch
from odsbus._client.core.objects.owned_object import OwnedState
from odsbus._client.core.objects.standby_member import StandbyMember
from odsbus._client.core.objects.watch_inbox import WatchInbox
from odsbus._client.core.objects.watched_objects import WatchedObjects
from odsbus._client.core.objects.writes import (
    Creation,
    WriteOptions,
    checked_creation,
    checked_options,
)
from odsbus._client.core.pending_result import Steps
from odsbus._client.driver_base import Driver, log
from odsbus._client.transaction_guard import TransactionBlock
from odsbus._events import Edit, Gap, Model, ObjectState
from odsbus._protocol.subjects import check_domain, object_key
from odsbus._protocol.values.models import ModelType
from odsbus._protocol.values.object_ref import ObjectRef
from odsbus._results import running_call

_Result = TypeVar("_Result")
_Interface = TypeVar("_Interface")
_Owned = TypeVar("_Owned", bound="OwnedObjectBase")
OnEdit = Callable[[Edit], object] | None


class BusBase:
    """The base of `Bus` and `AsyncBus`."""

    _driver: Driver

    @property
    def name(self) -> str:
        return self._driver.core.name

    @property
    def socket(self) -> str:
        """The path of the daemon's socket."""
        return self._driver.path

    @property
    def connected(self) -> bool:
        """False while the daemon is away."""
        return self._driver.core.connected

    def proxy(
        self,
        subject: str | ObjectRef,
        interface: Callable[..., _Interface],  # Not type[...], which mypy refuses for a Protocol.
        *,
        timeout: float | None = TIMEOUT_S,
        errors: Iterable[type[Exception]] = (),
    ) -> _Interface:
        """An object whose methods are calls: those of a `typing.Protocol`, or of an IDL interface.

        The exceptions in `errors` are raised as themselves, and not as RemoteError.
        """
        proxy: _Interface = self._new_proxy(subject, interface, timeout, errors)
        return proxy

    def _new_proxy(self, subject: Any, interface: Any, timeout: float | None, errors: Any) -> Any:
        if is_protocol(interface):
            return protocol_proxy(self._driver, subject, interface, timeout, errors)
        if errors:
            raise TypeError("only a proxy for a typing.Protocol takes errors")
        from odsbus._corba.proxy import new_proxy

        return new_proxy(self._driver, subject, interface, timeout, self._driver.is_async)

    def alive(self) -> None:
        """Tell the watchdog that the application is well."""
        self._driver.perform(self._driver.core.lease.alive)


class DomainBase:
    """The base of `Domain` and `AsyncDomain`."""

    def __init__(self, bus: BusBase, name: str) -> None:
        self._name = check_domain(name).decode()
        self._bus, self._driver = bus, bus._driver

    @property
    def name(self) -> str:
        return self._name

    def _creation(
        self, attributes: object, stale: object, at: object, expect_every: object, on_edit: OnEdit
    ) -> Creation:
        check_callback(on_edit, "on_edit", self._driver.is_async)
        return checked_creation(attributes, stale, at, expect_every, on_edit)


class SubscriptionBase:
    """The base of every handle that yields events: subscriptions, watches and members."""

    _inbox: Inbox
    _model: ModelType | None = None

    @property
    def pattern(self) -> str:
        """The subjects, or the tags, that were asked for. Several are joined by spaces."""
        return str(self._inbox.spec["pattern"])

    def __repr__(self) -> str:
        return f"<odsbus.{type(self).__name__} {self.pattern}>"


class WatchBase(SubscriptionBase, Generic[Model]):
    """The base of `Watch` and `AsyncWatch`."""

    _inbox: WatchInbox

    @property
    def domain(self) -> str:
        return str(self._inbox.spec["domain"])

    @property
    def objects(self) -> Mapping[str, ObjectState[Model]]:
        """Each tag's `.attributes` as of the last event handed out, and whether it is `.stale`.

        A value that may be a lease old is stale, even if no event has said so yet.
        """
        inbox = self._inbox
        return WatchedObjects(
            inbox.view.entries, inbox.staleness_test, self._model, inbox.between_batches
        )

    @property
    def synced(self) -> bool:
        """Whether `objects` has every object that matches, right now.

        It is false until the first `Synced`, from each `Gap` to the next one, and while a host that
        has owned objects in this domain is missing.
        """
        return self._inbox.is_synced()

    @property
    def missing(self) -> list[str]:
        """The hosts that are missing right now, even if no `Synced` has named them yet."""
        return self._inbox.missing_hosts()


class ServerBase:
    """The base of `Server` and `AsyncServer`."""

    _inbox: Inbox

    def __init__(
        self,
        driver: Driver,
        servant: object,
        interface: type | None,
        on_gap: Callable[[Gap], object] | None,
    ) -> None:
        check_servant(servant, driver.is_async)
        check_callback(on_gap, "on_gap", driver.is_async)
        self._driver = driver
        self._on_gap = on_gap or self._log_gap
        self._method = methods_of(servant, interface)
        self._is_typed = not (interface is None or is_protocol(interface))  # By IDL.
        self._signatures = describe_methods(servant, interface)

    @property
    def patterns(self) -> list[str]:
        return str(self._inbox.spec["pattern"]).split()

    def __repr__(self) -> str:
        return f"<odsbus.{type(self).__name__} {' '.join(self.patterns)}>"

    @contextmanager
    def _running(self, invocation: Invocation) -> Iterator[None]:
        """The block runs the method and sets `result`. That, or its exception, is the reply."""
        call = invocation.call
        failure, token = None, running_call.set(call)
        try:
            yield
        except BaseException as error:
            failure = error
            if not isinstance(error, Exception):
                raise
            if invocation.request is None:
                log.exception("%s on %s raised", call.method, call.subject)
        finally:
            running_call.reset(token)
            self._driver.perform(invocation.finish, invocation.result, failure)
            if self._driver.outbox.closed:  # `close()` may be waiting for this call.
                self._driver.wake()

    def _log_gap(self, gap: Gap) -> object:
        patterns = self._inbox.spec["pattern"]
        log.warning("the servant of %s may have missed calls: %s", patterns, gap.reason)
        return None


class MemberBase(SubscriptionBase):
    """The base of `Member` and `AsyncMember`."""

    _inbox: StandbyMember  # type: ignore[assignment]

    @property
    def group(self) -> str:
        return str(self._inbox.spec["group"])

    @property
    def active(self) -> bool:
        """Whether this member acts for its group right now, whatever events are still unread."""
        return self._inbox.active


class CollectorBase:
    """The base of `Collector` and `AsyncCollector`."""

    def __init__(self, driver: Driver, call: PendingCall) -> None:
        self._driver = driver
        self._pending_call = call

    @property
    def missing(self) -> list[str]:
        """The expected names that have not answered so far."""
        return self._pending_call.missing

    def _abandon(self) -> None:
        self._driver.perform(self._driver.core.calls.abandon, self._pending_call)
        self._driver.wake()


class TransactionBase(Generic[_Result]):
    """The base of `Transaction` and `AsyncTransaction`."""

    _result: _Result  # What its methods return.

    def __init__(self, driver: Driver, timeout: float | None) -> None:
        self._driver = driver
        self._timeout = timeout
        self._batch = CommitBatch(is_open=False)

    def publish(
        self,
        subject: str,
        value: Any,
        *,
        headers: dict[str, Any] | None = None,
        id: str | None = None,
        expires: float | None = None,
        require_listener: bool = True,
    ) -> _Result:
        self._batch.publish(subject, value, headers, id, expires, require_listener)
        return self._result

    def invoke_oneway(
        self,
        subject: str,
        method: str,
        *arguments: Any,
        id: str | None = None,
        expires: float | None = None,
        require_listener: bool = True,
    ) -> _Result:
        self._batch.invoke(subject, method, arguments, id, expires, require_listener)
        return self._result

    def _begin(self) -> Self:
        if self._batch.is_open:
            raise RuntimeError("this transaction is already open")
        self._batch, self._block = CommitBatch(), TransactionBlock(self._driver.transactions)
        return self

    def _end(self) -> Steps[None]:
        """Leave the block, and return the steps that would commit it."""
        self._block.end()
        self._batch.is_open = False
        return self._driver.core.commits.commit(self._batch, self._timeout)


class OwnedObjectBase:
    """The base of `OwnedObject` and `AsyncOwnedObject`."""

    _owned: OwnedState

    @property
    def tag(self) -> str:
        return str(self._owned.tag)

    @property
    def owned(self) -> bool:
        """False once this client has learnt that writing would raise NotOwner."""
        return self._owned.ended is None

    @property
    def attributes(self) -> dict[str, Any]:
        """A copy of the attributes, as last set."""
        return self._owned.copy_attributes()

    @property
    def revision(self) -> int:
        """Another after each write. Watches show the same in `ObjectState.revision`."""
        return int(self._owned.revision)

    def __repr__(self) -> str:
        return f"<odsbus.{type(self).__name__} {self.tag}>"


class ObjectBatchBase(Generic[_Owned]):
    """The base of `ObjectBatch` and `AsyncObjectBatch`. Its methods never wait."""

    def __init__(self, domain: DomainBase, handle_for: Callable[[OwnedState], _Owned]) -> None:
        self._domain = domain
        self._handle_for = handle_for
        self._pending: PendingBatch | None = None

    def create(
        self,
        tag: str,
        attributes: object = None,
        *,
        stale: bool | str = False,
        at: datetime | None = None,
        expect_every: float | None = None,
        on_edit: OnEdit = None,
    ) -> _Owned:
        """As `Domain.create`. Until the block has ended, only this batch can write the object."""
        creation = self._domain._creation(attributes, stale, at, expect_every, on_edit)
        return self._handle_for(self._open().create(object_key(self._domain.name, tag), creation))

    def update(
        self,
        owned: _Owned,
        attributes: object = None,
        *,
        at: datetime | None = None,
        remove: Iterable[str] | None = None,
        stale: bool | str = False,
        if_revision: int | None = None,
    ) -> None:
        """As `owned.update`. `if_revision` is compared with the revision before the batch."""
        options = checked_options(at, remove, stale, if_revision)
        self._open().update(_state_of(owned), attributes, options)

    def delete(self, owned: _Owned) -> None:
        self._open().delete(_state_of(owned))

    def _open(self) -> PendingBatch:
        if self._pending is None:
            raise RuntimeError("a batch takes changes only inside its with block")
        return self._pending

    def _begin(self) -> Self:
        if self._pending is not None:
            raise RuntimeError("this batch is already open")
        driver = self._domain._driver
        self._block = TransactionBlock(driver.transactions, "batch")
        self._pending = PendingBatch(driver.core)
        return self

    def _end(self) -> PendingBatch:
        pending, self._pending = self._open(), None
        self._block.end()
        return pending


def _state_of(owned: object) -> OwnedState:
    if not isinstance(owned, OwnedObjectBase):
        raise TypeError(f"a batch takes an object that create() has returned, not {owned!r:.60}")
    return owned._owned


def write_options(
    driver: Driver, at: object, remove: object, stale: object, if_revision: object
) -> WriteOptions:
    options = checked_options(at, remove, stale, if_revision)
    if options.removed or options.stale:
        driver.core.connection.require_additions("remove= and stale=")
    return options


def check_callback(callback: object, name: str, can_await: bool = True) -> None:
    if callback is not None and not callable(callback):
        raise TypeError(f"{name} must be callable, not {type(callback).__name__}")
    if not can_await and inspect.iscoroutinefunction(callback):
        raise TypeError(f"an async {name} needs the async client, odsbus.open_bus()")
