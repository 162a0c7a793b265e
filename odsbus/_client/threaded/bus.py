"""The threaded client. Every method may be called from any thread, and from callbacks."""

import time
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, Protocol, Self

from odsbus._client.core import discovery, waiting_steps
from odsbus._client.core.calls.caller import TIMEOUT_S
from odsbus._client.core.certified.commits import CommitBatch, refuse_certified_options
from odsbus._client.core.discovery import DISCOVERY_S
from odsbus._client.core.frame_dispatch import WELCOME_S
from odsbus._client.core.history.fetching import HISTORY_S, history
from odsbus._client.core.objects import lookups
from odsbus._client.core.objects.writes import checked_options
from odsbus._client.handle_bases import BusBase, DomainBase, OnEdit, check_callback
from odsbus._client.threaded.callbacks import CallbackRunner, Dispatch
from odsbus._client.threaded.driver import ThreadedDriver
from odsbus._client.threaded.handles import (
    Collector,
    EditServer,
    Member,
    ObjectBatch,
    OwnedObject,
    Server,
    Subscription,
    Transaction,
    Watch,
)
from odsbus._events import Active, Gap, Message, Model, Standby, WatchEvent
from odsbus._protocol.channel_specs import (
    MaxAge,
    member_spec,
    servant_spec,
    subscription_spec,
    watch_spec,
)
from odsbus._protocol.subjects import key_pattern, object_key
from odsbus._protocol.watch_filters import model_defaults
from odsbus._results import Hole, Listener, PastState, Replies, Servant
from odsbus._socket_path import SocketPath


def connect(
    name: str | None = None,
    *,
    socket: SocketPath = None,
    timeout: float | None = 0,
    dispatch: Dispatch | None = None,
    watchdog: float | None = None,
    idl_types: bool = False,
) -> "Bus":
    """Connect to this host's daemon. From then on the client reconnects by itself.

    Raises NoDaemon if there is none within `timeout` seconds; None waits for ever.
    Raises Refused if its rules do not admit this user, or this name.
    Raises RuntimeError if no thread can be started, or gevent or eventlet has patched threads.
    With `dispatch`, callbacks run inside `fn` wherever `dispatch(fn)` runs it.
    With `watchdog`, this client's objects are stale unless `alive()` is called that often.
    With `idl_types`, a value that has an IDL type arrives as an `IdlValue`, and not as plain.
    """
    check_callback(dispatch, "dispatch")
    driver = ThreadedDriver(name, socket, watchdog, idl_types)
    driver.start(timeout)
    return Bus(driver, dispatch)


class _Publish(Protocol):
    """The signature of `Bus.publish`, for type checkers."""

    def __call__(
        self,
        subject: str,
        value: Any,
        *,
        headers: dict[str, Any] | None = None,
        certified: bool = False,
        id: str | None = None,
        expires: float | None = None,
        timeout: float | None = None,
        require_listener: bool = True,
    ) -> None: ...


class Bus(BusBase):
    """A connection to the bus. Get one from `connect()`."""

    _driver: ThreadedDriver

    def __init__(self, driver: ThreadedDriver, dispatch: Dispatch | None) -> None:
        self._driver = driver
        self._callbacks = CallbackRunner(driver, dispatch)
        self._edits = EditServer(driver, self._callbacks)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def publish(self) -> _Publish:
        """`publish(subject, value)` sends a copy of the value to every matching subscription.

        It blocks under back-pressure. If `certified`, it returns once the message is on disk for
        each matching listener, and raises NoListener if there is none. With
        `require_listener=False` such a message is dropped instead.
        """
        return self._driver.publish  # The compiled method: a Python frame would cost much.

    def flush(self, timeout: float | None = None) -> None:
        """Wait until all healthy hosts have received everything that this client has sent, and its
        acknowledgements are stored.

        Hosts that were excluded as too slow are not waited for.
        Raises Timeout, or NoDaemon if messages were in flight when the daemon was lost.
        """
        self._driver.run(waiting_steps.flush(self._driver.core, timeout))

    def subscribe(
        self,
        pattern: str,
        *,
        callback: Callable[[Message[Model] | Gap], object] | None = None,
        durable: str | None = None,
        bounded: bool = False,
        model: type[Model] | None = None,
    ) -> Subscription[Model]:
        """Whatever is published on a matching subject after this returns arrives, or a `Gap`.

        With `durable`, certified messages are kept for the listener of that name until its `ack()`.
        If it is `bounded`, a ledger that needs the room drops them, and the listener gets a `Gap`.
        With `model`, each `value` is an instance of it, and one that does not fit becomes a `Gap`.
        """
        spec = subscription_spec(pattern, durable, bounded)
        return Subscription(self._driver, self._callbacks, spec, callback, model=model)

    def transaction(self, *, timeout: float | None = None) -> Transaction:
        """For a `with` block, whose certified messages and calls are stored all or none.

        Inside the block, this bus refuses to publish or to change objects in any other way.
        """
        return Transaction(self._driver, timeout)

    def certify(
        self, pattern: str, listeners: Iterable[str], *, timeout: float | None = None
    ) -> None:
        """Keep this host's matching certified messages for listeners that are yet to register."""
        self._driver.run(self._driver.core.commits.certify(pattern, listeners, timeout))

    def listeners(self, *, timeout: float | None = None) -> list[Listener]:
        """The listeners that this host's ledger keeps certified messages for."""
        return self._driver.run(self._driver.core.commits.listeners(timeout))

    def drain(self, timeout: float | None = None) -> int:
        """Wait until the ledger holds none of what has been published under this name.

        Returns how many of those messages left it without being acknowledged.
        """
        return self._driver.run(self._driver.core.commits.drain(timeout))

    def serve(
        self,
        patterns: str | Iterable[str],
        servant: object,
        *,
        reply: Literal["always", "never"] = "always",
        durable: str | None = None,
        interface: type | None = None,
        on_gap: Callable[[Gap], object] | None = None,
    ) -> Server:
        """Run the servant's public methods for the calls on matching subjects, one at a time.

        `on_gap` runs between two calls, and gets a `Gap` if one-way calls may have been missed.
        """
        spec = servant_spec(patterns, reply, durable)
        return Server(self._driver, servant, interface, on_gap)._open(spec, self._callbacks)

    def invoke(
        self, subject: str, method: str, *arguments: Any, timeout: float | None = TIMEOUT_S
    ) -> Any:
        """Run the method on every servant of the subject, and return the first reply.

        Raises RemoteError, NoServant if the call did not run, or Timeout if it may have.
        """
        return self._driver.run(self._driver.core.calls.invoke(subject, method, arguments, timeout))

    def invoke_all(
        self,
        subject: str,
        method: str,
        *arguments: Any,
        expect: Iterable[str] | None = None,
        timeout: float | None = TIMEOUT_S,
    ) -> Replies:
        """Wait for the replies of the clients in `expect`, or else of all living servants."""
        steps = self._driver.core.calls.invoke_all(subject, method, arguments, expect, timeout)
        return self._driver.run(steps)

    def invoke_each(
        self,
        subject: str,
        method: str,
        *arguments: Any,
        expect: Iterable[str] | None = None,
        timeout: float | None = TIMEOUT_S,
    ) -> Collector:
        """Like `invoke_all`, but returns once the call is sent, to hand out replies singly."""
        steps = self._driver.core.calls.invoke_each(subject, method, arguments, expect, timeout)
        return Collector(self._driver, self._driver.run(steps))

    def invoke_oneway(
        self,
        subject: str,
        method: str,
        *arguments: Any,
        certified: bool = False,
        id: str | None = None,
        expires: float | None = None,
        timeout: float | None = None,
        require_listener: bool = True,
    ) -> None:
        """Send a call as `publish` sends a message: nobody replies, and nobody need serve it.

        A plain call that has not started within `expires` seconds, by default 5, never starts.
        """
        driver = self._driver
        if certified:
            driver.check_outside_transaction()
            batch = CommitBatch().invoke(subject, method, arguments, id, expires, require_listener)
            driver.run(driver.core.commits.commit(batch, timeout))
        else:
            refuse_certified_options(id=id, timeout=timeout)
            driver.change(driver.core.calls.invoke_oneway, subject, method, arguments, expires)

    def domain(self, name: str) -> "Domain":
        return Domain(self, name)

    def domains(self, *, timeout: float | None = DISCOVERY_S) -> list[str]:
        """The names of the domains that have objects which this client may watch."""
        return sorted(self._driver.run(discovery.domains(self._driver.core, timeout)))

    def servants(self, pattern: str = ">", *, timeout: float | None = DISCOVERY_S) -> list[Servant]:
        """The live servants of the subjects that match, and that this client may call."""
        return self._driver.run(discovery.servants(self._driver.core, pattern, timeout))

    def resume(
        self, *, callback: Callable[[Any], object] | None = None
    ) -> list[Subscription | Watch]:
        """Open again the subscriptions and watches that the daemon has saved under this name."""
        return [
            (Watch if spec["kind"] == "watch" else Subscription)(
                self._driver, self._callbacks, spec, callback
            )
            for spec in self._request("resume")
        ]

    def status(self) -> dict[str, Any]:
        """The daemon's view of the bus, as `odsbus status --json` prints it."""
        status: dict[str, Any] = self._request("status")
        return status

    def close(self) -> None:
        """Give the daemon a second to take what is left, and log what it did not.

        This client's objects turn stale. They are not deleted.
        """
        self._driver.close()

    def _request(self, op: str, timeout: float | None = WELCOME_S, **fields: object) -> Any:
        return self._driver.run(self._driver.core.requests.ask(op, timeout, **fields))


class Domain(DomainBase):
    """A space of objects, such as one airport's. Get one from `Bus.domain()`."""

    _bus: Bus
    _driver: ThreadedDriver

    def create(
        self,
        tag: str,
        attributes: object = None,
        *,
        stale: bool | str = False,
        at: datetime | None = None,
        expect_every: float | None = None,
        on_edit: OnEdit = None,
        take_over: bool = True,
    ) -> OwnedObject:
        """Create the object, or take it over and replace all its attributes.

        `attributes` is a mapping, or a model such as a dataclass. `at` is their time.
        If `stale`, it starts as `mark_stale()` leaves it. A text is the reason.
        With `expect_every`, it is stale whenever it has not been written for so many seconds.
        With `on_edit`, others can `edit()` it. That gets each `Edit`, and raises to refuse it.
        Without `take_over`, raise Conflict if the object has a running owner.
        """
        driver, key = self._driver, object_key(self.name, tag)
        creation = self._creation(attributes, stale, at, expect_every, on_edit)
        driver.check_outside_transaction()
        if on_edit:
            self._bus._edits.open()
        if take_over:
            owned, pending = driver.change(driver.core.create, key, creation)
        else:
            steps = lookups.create_unless_owned(driver.core, self.name, tag, creation)
            owned, pending = driver.run(steps)
        driver.wait(pending.ready)
        pending.result()
        return OwnedObject(driver, owned)

    def create_all(
        self,
        objects: Mapping[str, object],
        *,
        expect_every: float | None = None,
        on_edit: OnEdit = None,
    ) -> dict[str, OwnedObject]:
        """As `create` for each tag, with one wait for many. After an error, some may exist."""
        driver, common = self._driver, self._creation(None, False, None, expect_every, on_edit)
        driver.check_outside_transaction()
        if on_edit:
            self._bus._edits.open()
        made = driver.run(waiting_steps.create_all(driver.core, self.name, objects, common))
        return {owned.tag: OwnedObject(driver, owned) for owned in made}

    def batch(self) -> ObjectBatch:
        """For a `with` block, whose changes to this client's objects are seen all or none.

        Inside the block, this bus refuses to publish or to change objects in any other way.
        """
        return ObjectBatch(self, self._driver, self._bus._edits)

    def edit(
        self,
        tag: str,
        changes: object = None,
        *,
        remove: Iterable[str] | None = None,
        if_revision: int | None = None,
        timeout: float | None = TIMEOUT_S,
    ) -> int:
        """Have the object's owner apply these changes, and return the new revision.

        Raises Conflict unless the object has the revision `if_revision`, Refused if its owner or a
        rule forbids the edit, NoServant if it has no owner, or Timeout if it may have been applied.
        """
        driver, options = self._driver, checked_options(None, remove, False, if_revision)
        driver.check_outside_transaction()
        return driver.run(lookups.edit(driver.core, self.name, tag, changes, options, timeout))

    def watch(
        self,
        tags: str | Iterable[str] = ">",
        attributes: Iterable[str] | None = None,
        *,
        callback: Callable[[WatchEvent], object] | None = None,
        max_rate: float | None = None,
        max_age: MaxAge = "lease",
        where: Mapping[str, object] | None = None,
        deadband: Mapping[str, float] | None = None,
        model: type[Model] | None = None,
    ) -> Watch[Model]:
        """Follow the objects whose tags match: first all that exist, then `Synced`, then changes.

        `tags` is a pattern or a list of them. The events of all come in one order.
        `attributes` limits it to those; [] shows only creation, deletion and staleness.
        `where` limits it to the objects whose attributes have those values, or are in a `Range`.
        `deadband` leaves out changes of an attribute that are smaller than that.
        `max_rate` merges changes into at most so many a second for each object.
        A watch that falls `max_age` seconds behind gets a `Gap`, and then the current state.
        With `model`, `objects[tag].model` is an instance of it, or else the object is stale.
        """
        filters = where, deadband, model_defaults(model, where, deadband)
        spec = watch_spec(self.name, tags, attributes, max_rate, max_age, *filters)
        return Watch(self._driver, self._bus._callbacks, spec, callback, model=model)

    def history(
        self,
        tag: str,
        *,
        seconds: float,
        watch: Watch | None = None,
        timeout: float | None = HISTORY_S,
    ) -> list[PastState | Hole]:
        """The object's states in the last `seconds`, oldest first, from a recorder.

        With `watch`, it ends at the state which that shows, so the watch's next events continue it.
        Raises NoServant if no recorder records the object, and Refused if it is too long.
        """
        steps = history(self._driver.core, time.time, self.name, tag, seconds, watch, timeout)
        return self._driver.run(steps)

    def standby(
        self,
        group: str,
        tags: str,
        *,
        weight: int = 0,
        callback: Callable[[Active[OwnedObject] | Standby], object] | None = None,
        on_edit: OnEdit = None,
    ) -> Member:
        """Join a hot-standby group. The living member with the highest `weight` is active, and owns
        the objects that match `tags`. `on_edit` is as for `create`, for all of those."""
        spec = member_spec(self.name, tags, group, weight)
        check_callback(on_edit, "on_edit", can_await=False)
        if on_edit:
            self._bus._edits.open()
        return Member(self._driver, self._bus._callbacks, spec, callback, on_edit=on_edit)

    def purge(self, tags: str) -> None:
        """Delete the stale objects whose tags match, on every host."""
        self._driver.change(self._driver.core.purge, key_pattern(self.name, tags))
