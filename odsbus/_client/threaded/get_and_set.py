"""The threaded client's `set` and `get`: the two ends of a change's way from owner to display.

`set` leads to core/objects/owned_object.py, and `get` to core/objects/watch_inbox.py. Around both,
the driver only holds the lock, waits, and moves bytes. They run for every event, and are compiled.
Cython must not check their arguments by the annotations: it would refuse an int as a time-out.
"""

from collections.abc import Iterable
from datetime import datetime
from functools import partial
from typing import Any

import cython
from cython.cimports.odsbus._client.core.objects.owned_object import OwnedState
from cython.cimports.odsbus._client.threaded.driver import ThreadedDriver

from odsbus._client.core.calls.caller import TIMEOUT_S
from odsbus._client.core.inbox import extended_timeout, pop_or_raise
from odsbus._client.core.objects.writes import PLAIN
from odsbus._client.handle_bases import write_options
from odsbus._errors import Closed, Timeout


@cython.cclass
class CompiledSet:
    """The base of `OwnedObject`, with `set` and `update`."""

    _driver = cython.declare(ThreadedDriver, visibility="readonly")
    _owned = cython.declare(OwnedState, visibility="readonly")

    def __init__(self, driver: ThreadedDriver, owned: OwnedState) -> None:
        self._driver = driver
        self._owned = owned

    @cython.annotation_typing(False)
    def set(
        self,
        name: str,
        value: Any,
        *,
        at: datetime | None = None,
        confirm: Iterable[str] | None = None,
        timeout: float | None = TIMEOUT_S,
    ) -> None:
        """Change one attribute. With `confirm`, wait until those clients have confirmed it."""
        if confirm is not None or at is not None:
            self.update({name: value}, at=at, confirm=confirm, timeout=timeout)
            return
        # Waits out any back-pressure, calls `OwnedState.set`, and writes what that has queued.
        self._driver.set_attribute(self._owned, name, value)

    @cython.annotation_typing(False)
    def update(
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
        """Set several attributes, which watchers see as one event.

        `at` is their time, by default now. The attributes in `remove` are taken away.
        With `stale`, the object is stale afterwards, where a write would make it live.
        With `if_revision`, raise Conflict unless the object has that revision.
        With `confirm`, wait until the clients of those names have shown it, or raise NotConfirmed.
        The change is made either way.
        """
        driver, options = self._driver, PLAIN
        if at is not None or remove is not None or stale or if_revision is not None:
            options = write_options(driver, at, remove, stale, if_revision)
        if confirm is None:
            driver.change(self._owned.update, attributes, options)
        else:
            driver.check_outside_transaction()
            driver.run(driver.core.calls.update(self._owned, attributes, confirm, timeout, options))


@cython.cclass
class CompiledGet:
    """The base of subscriptions, watches and members, with `get` and iteration."""

    _driver = cython.declare(ThreadedDriver, visibility="readonly")
    _inbox = cython.declare(object, visibility="readonly")
    _pop_event: Any
    _pop_or_raise: Any
    _has_callback: cython.bint

    def __init__(self, driver: ThreadedDriver, inbox: Any, has_callback: cython.bint) -> None:
        self._driver = driver
        self._inbox = inbox
        self._pop_event, self._pop_or_raise = inbox.pop, partial(pop_or_raise, inbox)
        self._has_callback = has_callback

    def __next__(self) -> Any:
        try:
            return self._get(None)
        except Closed:
            if self._driver.inherited:
                raise
            raise StopIteration from None

    @cython.annotation_typing(False)
    def get(self, timeout: float | None = None) -> Any:
        """The next event. Raises Timeout if none comes in time, and Closed after `close()`."""
        return self._get(timeout)

    @cython.cfunc
    @cython.final
    def _get(self, timeout: Any) -> Any:
        if self._has_callback:
            raise RuntimeError("its events go to the callback")
        # Both of the driver's methods call the inbox's `pop`: for a watch, `WatchInbox.pop`.
        # Until that has an event, `wait` reads the socket, and each frame goes to `handle_chunk`.
        driver = self._driver
        event = driver.take(self._pop_event)
        if event is None:
            event = driver.wait(self._pop_or_raise, extended_timeout(self._inbox, timeout))
            if event is None:
                raise Timeout(f"no event on {self._inbox.spec['pattern']} within {timeout} s")
        return event
