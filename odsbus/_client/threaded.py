"""The threaded client. Every method may be called from any thread, and from callbacks."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, Self, TypeVar

from odsbus._address import SocketPath
from odsbus._client.callbacks import Callbacks, Dispatch
from odsbus._client.handles import Naming, Owning, Registered, Watching, check_callback
from odsbus._client.link import Link
from odsbus._client.owned import Owned
from odsbus._client.specs import MaxAge, Spec, subscription_spec, watch_spec
from odsbus._client.wire import WELCOME_S, Wire
from odsbus._errors import Closed, Timeout
from odsbus._events import SubscriptionEvent, WatchEvent
from odsbus._subjects import check_domain, key_pattern, object_key

_Event = TypeVar("_Event")


def connect(
    name: str | None = None,
    *,
    socket: SocketPath = None,
    timeout: float | None = 0,
    dispatch: Dispatch | None = None,
    watchdog: float | None = None,
) -> "Bus":
    """Connect to this host's daemon. From then on the client reconnects by itself.

    Raises NoDaemon if there is none within `timeout` seconds; None waits for ever.
    With `dispatch`, callbacks run inside `fn` wherever `dispatch(fn)` runs it.
    With `watchdog`, this client's objects are stale unless `alive()` is called that often.
    """
    check_callback(dispatch, "dispatch")
    return Bus(Link(Wire(name, socket, watchdog), timeout), dispatch)


class Bus:
    """A connection to the bus. Get one from `connect()`."""

    def __init__(self, link: Link, dispatch: Dispatch | None) -> None:
        self._link = link
        self._callbacks = Callbacks(link, dispatch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def name(self) -> str:
        return str(self._link.core.name)

    @property
    def socket(self) -> str:
        """The path of the daemon's socket."""
        return self._link.path

    def publish(self, subject: str, value: Any, *, headers: dict[str, Any] | None = None) -> None:
        """Send a copy of `value` to every matching subscription. Blocks under back-pressure."""
        self._link.publish(subject, value, headers)

    def flush(self, timeout: float | None = None) -> None:
        """Wait until every host in the pace has all that this client has sent.

        Raises Timeout, or NoDaemon if messages were in flight when the daemon was lost.
        """
        link = self._link
        with link.lock:
            link.core.check_open()
            pending = link.core.flush()
            try:
                link.finish(pending, timeout, "not every host acknowledged")
            finally:
                link.core.abandon(pending)

    def subscribe(
        self, pattern: str, *, callback: Callable[[SubscriptionEvent], object] | None = None
    ) -> "Subscription":
        """Whatever is published on a matching subject after this returns arrives, or a `Gap`."""
        return Subscription(self, subscription_spec(pattern), callback)

    def domain(self, name: str) -> "Domain":
        return Domain(self, name)

    def resume(
        self, *, callback: Callable[[Any], object] | None = None
    ) -> "list[Subscription | Watch]":
        """Open again the subscriptions and watches that the daemon has saved under this name."""
        return [
            (Watch if spec["kind"] == "watch" else Subscription)(self, spec, callback)
            for spec in self._request("resume")
        ]

    def alive(self) -> None:
        """Tell the watchdog that the application is well."""
        with self._link.lock:
            self._link.core.check_open()
            self._link.core.alive()
            self._link.write()

    def status(self) -> dict[str, Any]:
        """The daemon's view of the bus, as `odsbus status --json` prints it."""
        status: dict[str, Any] = self._request("status")
        return status

    def close(self) -> None:
        """Give the daemon a second to take what is left, and log what it did not.

        This client's objects turn stale. They are not deleted.
        """
        self._link.close()

    def _request(self, op: str, **fields: object) -> Any:
        link = self._link
        with link.lock:
            link.core.check_open()
            return link.finish(link.core.request(op, **fields), WELCOME_S, "the daemon was silent")


class Domain(Naming):
    """A space of objects, such as one airport's. Get one from `Bus.domain()`."""

    def __init__(self, bus: Bus, name: str) -> None:
        self._name = check_domain(name).decode()
        self._bus = bus

    def create(self, tag: str, attributes: Mapping[str, Any] | None = None) -> "OwnedObject":
        """Create the object, or take it over and replace all its attributes."""
        link, key = self._bus._link, object_key(self.name, tag)
        with link.lock:
            link.before_publishing()
            owned, pending = link.core.create(key, {} if attributes is None else attributes)
            link.finish(pending)
        return OwnedObject(link, owned)

    def watch(
        self,
        tags: str = ">",
        attributes: Iterable[str] | None = None,
        *,
        callback: Callable[[WatchEvent], object] | None = None,
        max_rate: float | None = None,
        max_age: MaxAge = "lease",
    ) -> "Watch":
        """Follow the objects whose tags match: first all that exist, then `Synced`, then changes.

        `attributes` limits it to those; [] shows only creation, deletion and staleness.
        `max_rate` merges changes into at most so many a second for each object.
        A watch that falls `max_age` seconds behind gets a `Gap` and the present.
        """
        return Watch(
            self._bus, watch_spec(self.name, tags, attributes, max_rate, max_age), callback
        )

    def purge(self, tags: str) -> None:
        """Delete the stale objects whose tags match, on every host."""
        link = self._bus._link
        with link.lock:
            link.before_publishing()
            link.core.purge(key_pattern(self.name, tags))
            link.write()


class OwnedObject(Owning):
    """An object that this client owns. Once it does not, writing raises NotOwner."""

    def __init__(self, link: Link, owned: Owned) -> None:
        self._link = link
        self._owned = owned

    def set(self, name: str, value: Any) -> None:
        self._link.change(self._owned.set, name, value)

    def update(self, attributes: Mapping[str, Any]) -> None:
        """Set several attributes, which watchers see as one event."""
        self._link.change(self._owned.update, attributes)

    def mark_stale(self) -> None:
        """Show the object as stale until its next `set` or `update`."""
        self._link.change(self._owned.mark_stale)

    def delete(self) -> None:
        self._link.change(self._link.core.delete, self._owned)


class _Events(Registered, Generic[_Event]):
    def __init__(self, bus: Bus, spec: Spec, callback: Callable[[Any], object] | None) -> None:
        check_callback(callback)
        if inspect.iscoroutinefunction(callback):
            raise TypeError("an async callback needs the async client, odsbus.open_bus()")
        self._has_callback = callback is not None
        link = self._link = bus._link
        with link.lock:
            link.core.check_open()
            self._inbox, pending = link.core.open(spec)
            try:
                link.finish(pending)
            except BaseException:
                self._close(unsave=False)
                raise
            if callback is not None:
                bus._callbacks.add(self._inbox, callback)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._close(unsave=failure is None)  # After a crash, resume() should find it.

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Event:
        try:
            return self.get()
        except Closed:
            if self._link.inherited:
                raise
            raise StopIteration from None

    def get(self, timeout: float | None = None) -> _Event:
        """The next event. Raises Timeout if none comes in time, and Closed after `close()`."""
        if self._has_callback:
            raise RuntimeError("its events go to the callback")
        event: _Event | None = self._link.take(self._inbox)
        if event is None:
            with self._link.lock:
                event = self._link.wait(self._pop, self._patience(timeout))
            if event is None:
                raise Timeout(f"no event on {self.pattern} within {timeout} s")
        return event

    def close(self) -> None:
        """Stop. Events not yet handed out are dropped, and iteration ends."""
        self._close(unsave=True)

    def _close(self, unsave: bool) -> None:
        with self._link.lock:
            self._link.core.close_inbox(self._inbox, unsave)
            self._link.write()
            self._link.wake()


class Subscription(_Events[SubscriptionEvent]):
    """Yields `Message` and `Gap`. Get one from `Bus.subscribe()`."""


class Watch(Watching, _Events[WatchEvent]):
    """Yields the events of objects. Get one from `Domain.watch()`."""
