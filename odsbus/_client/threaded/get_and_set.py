"""The threaded client's `get` and `set`. They run for every event, so they are compiled.

Cython must not check their arguments by the annotations: it would refuse an int as a time-out.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import cython
from cython.cimports.odsbus._client.core.objects.owned_object import OwnedState
from cython.cimports.odsbus._client.threaded.driver import ThreadedDriver

from odsbus._client.core.calls.caller import TIMEOUT_S
from odsbus._errors import Closed, Timeout

_CATCH_UP_S = 0.2


@cython.cclass
class CompiledGet:
    """The base of subscriptions, watches and members, with `get` and iteration."""

    _driver = cython.declare(ThreadedDriver, visibility="readonly")
    _inbox = cython.declare(object, visibility="readonly")
    _pop_event: Any
    _has_callback: cython.bint

    def __init__(self, driver: ThreadedDriver, inbox: Any, has_callback: cython.bint) -> None:
        self._driver = driver
        self._inbox = inbox
        self._pop_event = inbox.pop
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
        driver = self._driver
        event = driver.take(self._pop_event)
        if event is None:
            event = driver.wait(self._pop, extended_timeout(self._inbox, timeout))
            if event is None:
                raise Timeout(f"no event on {self._inbox.spec['pattern']} within {timeout} s")
        return event

    def _pop(self) -> Any:
        event = self._pop_event()
        return check_not_ended(self._inbox) if event is None else event


@cython.ccall
def extended_timeout(inbox: Any, timeout: Any) -> Any:
    """After a gap for slowness, `get` waits for the current state even with a time-out of 0.
    Otherwise a program that polls rarely would find that state too old again each time."""
    if timeout is not None and inbox.is_catching_up:
        return max(timeout, _CATCH_UP_S)
    return timeout


@cython.ccall
def check_not_ended(inbox: Any) -> Any:
    if (error := inbox.ended) is not None:
        raise type(error)(*error.args)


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
        confirm: Iterable[str] | None = None,
        timeout: float | None = TIMEOUT_S,
    ) -> None:
        """Change one attribute. With `confirm`, wait until those clients have confirmed it."""
        if confirm is not None:
            self.update({name: value}, confirm=confirm, timeout=timeout)
            return
        self._driver.set_attribute(self._owned, name, value)

    @cython.annotation_typing(False)
    def update(
        self,
        attributes: Mapping[str, Any],
        *,
        confirm: Iterable[str] | None = None,
        timeout: float | None = TIMEOUT_S,
    ) -> None:
        """Set several attributes, which watchers see as one event.

        With `confirm`, wait until the clients of those names have shown it, or raise NotConfirmed.
        The change is made either way.
        """
        driver = self._driver
        if confirm is None:
            driver.change(self._owned.update, attributes)
        else:
            driver.check_outside_transaction()
            driver.run(driver.core.calls.update(self._owned, attributes, confirm, timeout))
