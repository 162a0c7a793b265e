"""What the threaded and the async client's public classes share: the parts that never wait."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, Self, TypeVar

from odsbus._client.core.calls.caller import TIMEOUT_S, PendingCall
from odsbus._client.core.calls.invocation import Invocation, check_servant, methods_of
from odsbus._client.core.calls.typed_calls import is_protocol, protocol_proxy
from odsbus._client.core.certified.commits import CommitBatch
from odsbus._client.core.inbox import Inbox
from odsbus._client.core.objects.owned_object import OwnedState
from odsbus._client.core.objects.standby_member import StandbyMember
from odsbus._client.core.objects.view import WatchedObjects
from odsbus._client.core.objects.watch_inbox import WatchInbox
from odsbus._client.core.pending_result import Steps
from odsbus._client.driver_base import Driver, log
from odsbus._client.transaction_guard import TransactionBlock
from odsbus._events import Gap, Model, ObjectState
from odsbus._protocol.subjects import check_domain
from odsbus._protocol.values.models import ModelType
from odsbus._protocol.values.object_ref import ObjectRef
from odsbus._results import running_call

_Result = TypeVar("_Result")
_Interface = TypeVar("_Interface")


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


class SubscriptionBase:
    """The base of every handle that yields events: subscriptions, watches and members."""

    _inbox: Inbox
    _model: ModelType | None = None

    @property
    def pattern(self) -> str:
        """The subjects, or the tags, that were asked for."""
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
        return WatchedObjects(self._inbox.view.entries, self._inbox.staleness_test, self._model)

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

    def __repr__(self) -> str:
        return f"<odsbus.{type(self).__name__} {self.tag}>"


def check_callback(callback: object, name: str, can_await: bool = True) -> None:
    if callback is not None and not callable(callback):
        raise TypeError(f"{name} must be callable, not {type(callback).__name__}")
    if not can_await and inspect.iscoroutinefunction(callback):
        raise TypeError(f"an async {name} needs the async client, odsbus.open_bus()")
