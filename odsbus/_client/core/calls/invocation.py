"""Finds a servant's method for a call, and sends the result back."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, partialmethod
from types import SimpleNamespace
from typing import Any

from odsbus._client.core.calls.answerer import send_answer
from odsbus._client.core.calls.declared_errors import describe_declared
from odsbus._client.core.calls.typed_calls import TypedMethod, is_protocol, typed_methods
from odsbus._client.core.connection import DaemonConnection
from odsbus._errors import DeclaredException
from odsbus._protocol.record_contexts import RequestHeader
from odsbus._results import Call

_MAX_MESSAGE_CHARACTERS = 10_000

MethodFinder = Callable[[str], Callable[..., Any] | TypedMethod]


def methods_of(servant: object, interface: type | None) -> MethodFinder:
    """How to find the method that a call names."""
    if interface is None:
        return partial(_public_method, servant)
    if is_protocol(interface):
        return typed_methods(interface, partial(_public_method, servant))
    from odsbus._corba.operations import operations_of, typed_method

    operations_of(interface)
    return partial(typed_method, servant, interface)


def _public_method(servant: object, name: str) -> Callable[..., Any]:
    """Finds only methods: it runs no property, and ignores callables in instance attributes."""
    if not name.startswith("_"):
        holders = [servant] if type(servant) is SimpleNamespace else type(servant).__mro__
        for holder in holders:
            if (found := vars(holder).get(name)) is not None:
                is_function = callable(found) and not isinstance(found, type)
                if is_function or isinstance(found, classmethod | partialmethod):
                    return getattr(servant, name)  # type: ignore[no-any-return]
                break
    raise AttributeError(f"{type(servant).__name__} has no public method {name[:60]!r}")


def check_servant(servant: object, can_await: bool) -> None:
    if isinstance(servant, type) or inspect.isroutine(servant) or inspect.ismodule(servant):
        raise TypeError(f"a servant is an instance with public methods, not {servant!r}")
    for name in () if can_await else dir(type(servant)):
        if name[0] != "_" and inspect.iscoroutinefunction(inspect.getattr_static(servant, name)):
            raise TypeError(f"the async method {name} needs the async client, odsbus.open_bus()")


@dataclass(eq=False, slots=True)
class WaitingCaller:
    """The caller of a two-way call, as its servant sees it. Any thread may use this."""

    _connection: DaemonConnection
    _request: RequestHeader
    _deadline: float  # On this client's clock.

    def remaining_s(self) -> float | None:
        if self._deadline == math.inf:
            return None
        return max(0.0, self._deadline - self._connection.clock())

    def is_cancelled(self) -> bool:
        return self._request[:2] in self._connection.cancelled_calls or self.remaining_s() == 0


@dataclass(eq=False, slots=True)
class Invocation:
    """One call that a servant is to run. The driver calls `run`, and then `finish`."""

    _connection: DaemonConnection
    call: Call
    arguments: list[Any]
    request: RequestHeader | None  # None if the caller gets no reply.
    _ack: Callable[[], None] | None
    _on_finished: Callable[[], None]
    _declared_errors: list[str]  # The names of the exceptions that the caller wants whole.
    _parameters: list[str]  # The caller's names for the arguments, if it has a protocol.
    result: Any = None

    def run(self, find: MethodFinder) -> Any:
        method = find(self.call.method)
        if isinstance(method, TypedMethod):
            return method.run(self.arguments, self._parameters)
        return method(*self.arguments)

    def finish(self, value: object, error: BaseException | None) -> None:
        """A certified call that raised is not acknowledged, so it stays in the ledger."""
        connection, subject = self._connection, self.call.subject.encode()
        if self.request and error is None:
            try:
                send_answer(connection, self.request, subject, value)
            except (TypeError, ValueError) as bad:
                error = type(bad)(f"the result of {self.call.method} cannot be sent: {bad}")
        if self.request and error is not None:
            described = _describe(error) | describe_declared(error, self._declared_errors)
            send_answer(connection, self.request, subject, described, failed=True)
        if self._ack and error is None and not connection.closed:
            self._ack()
        self._on_finished()


def _describe(error: BaseException) -> dict[str, object]:
    if isinstance(error, DeclaredException):
        return _describe(error.error) | {"id": error.type_id, "members": error.members}
    try:
        message = str(error)[:_MAX_MESSAGE_CHARACTERS]
    except Exception:
        message = "(its text cannot be had)"
    return {"type": type(error).__name__, "message": message.encode(errors="replace").decode()}
