"""Runs one call on a servant, and sends what comes of it."""

import inspect
from collections.abc import Callable
from functools import partial, partialmethod
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from odsbus._protocol.contexts import Question
from odsbus._results import Call

if TYPE_CHECKING:
    from odsbus._client.core.calls.servant_inbox import ServantInbox

_MAX_MESSAGE_CHARACTERS = 10_000


class Declared(Exception):
    """A user exception that an IDL operation declares, which goes to the caller with its type."""

    def __init__(self, error: Exception, type_id: str, members: object) -> None:
        super().__init__(error)
        self.fields = _describe(error) | {"id": type_id, "members": members}


def methods_of(servant: object, interface: type | None) -> Callable[[str], Callable[..., Any]]:
    """How to find the method that a call names."""
    if interface is None:
        return partial(_public_method, servant)
    from odsbus._corba.operations import operations_of, typed_method

    operations_of(interface)
    return partial(typed_method, servant, interface)


def _public_method(servant: object, name: str) -> Callable[..., Any]:
    """Looks without touching: no property runs, and what the servant merely holds is not found."""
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


class Invocation:
    __slots__ = ("_ack", "_inbox", "_question", "arguments", "call")

    def __init__(
        self,
        inbox: "ServantInbox",
        call: Call,
        arguments: list[Any],
        question: Question | None,
        ack: Callable[[], None] | None,
    ) -> None:
        self.call = call
        self.arguments = arguments
        self._inbox = inbox
        self._question = question
        self._ack = ack

    @property
    def is_answered(self) -> bool:
        return self._question is not None

    def finish(self, value: object, error: BaseException | None) -> None:
        """A certified call that raised is not acknowledged, so it stays in the ledger."""
        inbox, core, subject = self._inbox, self._inbox.core, self.call.subject.encode()
        if self._question and error is None:
            try:
                core.calls.answer(self._question, subject, value)
            except (TypeError, ValueError) as bad:
                error = type(bad)(f"the result of {self.call.method} cannot be sent: {bad}")
        if self._question and error is not None:
            core.calls.answer(self._question, subject, _describe(error), failed=True)
        if self._ack and error is None and not core.closed:
            self._ack()
        inbox.running = False
        core.handle_call_finished(inbox)


def _describe(error: BaseException) -> dict[str, object]:
    if isinstance(error, Declared):
        return error.fields
    try:
        message = str(error)[:_MAX_MESSAGE_CHARACTERS]
    except Exception:
        message = "(its text cannot be had)"
    return {"type": type(error).__name__, "message": message.encode(errors="replace").decode()}
