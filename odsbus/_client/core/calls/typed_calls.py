"""Typed calls by a `typing.Protocol`: its proxy, and the conversion of a servant's arguments.

Arguments travel by position, in the order of the protocol's parameters. So a servant that knows
nothing of the protocol can serve it, and `invoke` can call a servant that does. Their names
travel beside them, for a servant whose version of the protocol has another order.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any, Generic, Protocol, get_type_hints

from odsbus._client.core.calls.declared_errors import (
    classes_by_name,
    declared_error,
    errors_context,
)
from odsbus._client.core.pending_result import Steps
from odsbus._errors import RemoteError
from odsbus._protocol import kinds
from odsbus._protocol.channel_specs import checked_timeout
from odsbus._protocol.records import context
from odsbus._protocol.subjects import check_publishable
from odsbus._protocol.values.models import ModelType, plain_value

_UNNAMED = "*"


def is_protocol(interface: object) -> bool:
    return isinstance(interface, type) and Protocol in interface.__bases__


@dataclass(frozen=True, slots=True)
class TypedMethod:
    """A servant's method that is served by a protocol."""

    run: Callable[[list[Any], list[str]], Any]  # Takes the arguments, and the caller's names.


class _Method:
    """One method of a protocol, with the types of its parameters and its result."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = function.__name__
        self._parameters = list(inspect.signature(function).parameters.values())[1:]
        if any(one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD) for one in self._parameters):
            raise TypeError(f"{function.__qualname__} must name each parameter, without * or **")
        self._signature = inspect.Signature(self._parameters)
        self._by_name = {
            one.name: one for one in self._parameters if one.kind is not one.POSITIONAL_ONLY
        }
        names = [one.name if one.name in self._by_name else _UNNAMED for one in self._parameters]
        self.names_context = context(kinds.PARAMETERS_CONTEXT, " ".join(names).encode())
        try:
            hints = get_type_hints(function, include_extras=True)
            self._types = {name: ModelType(hint) for name, hint in hints.items()}
        except (NameError, TypeError) as error:
            raise TypeError(f"the annotations of {function.__qualname__}: {error}") from None

    def arguments_of(self, positional: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
        """What the caller sends. A default of `...` at the end is left to the servant."""
        try:
            given = self._signature.bind(*positional, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        values = {one.name: given.get(one.name, one.default) for one in self._parameters}
        while values and next(reversed(values.values())) is ...:
            values.popitem()
        if absent := [name for name, value in values.items() if value is ...]:
            raise TypeError(
                f"{self.name}(): give {absent[0]} too, since the protocol has no default"
            )
        return [plain_value(value, name, name in self._types) for name, value in values.items()]

    def result_of(self, value: Any) -> Any:
        try:
            return self._typed("return", value)
        except ValueError as error:
            raise RemoteError(
                "ValueError", f"{self.name} has run, but its result: {error}"
            ) from None

    def bound_to(self, method: Callable[..., Any]) -> TypedMethod:
        """Raises TypeError unless the servant's method takes this one's parameters."""
        positional = [one for one in self._parameters if one.name not in self._by_name]
        try:
            inspect.signature(method).bind(*positional, **self._by_name)
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        return TypedMethod(functools.partial(self._run, method))

    def _run(self, method: Callable[..., Any], arguments: list[Any], names: list[str]) -> Any:
        """Call the servant's method, with its arguments converted."""
        if len(arguments) > len(self._parameters):
            raise TypeError(f"{self.name}() takes at most {len(self._parameters)} arguments")
        positional, keywords = [], {}
        for parameter, value in zip(
            self._in_order(names[: len(arguments)]), arguments, strict=False
        ):
            try:
                value = self._typed(parameter.name, value)
            except ValueError as error:
                raise TypeError(
                    f"the argument {parameter.name} of {self.name}(): {error}"
                ) from None
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:  # By name, since the servant may declare them in another order.
                keywords[parameter.name] = value
        result = method(*positional, **keywords)
        return self._plain_later(result) if inspect.isawaitable(result) else self._plain(result)

    def _in_order(self, names: list[str]) -> list[Parameter]:
        """The parameters, in the order of the caller's protocol if it has one."""
        ordered = []
        for name, own in zip(names, self._parameters, strict=False):
            is_by_name = name != _UNNAMED and own.name in self._by_name
            parameter = self._by_name.get(name) if is_by_name else own
            if parameter is None or parameter in ordered:
                raise TypeError(f"the servant's {self.name}() has no parameter for {name[:60]}")
            ordered.append(parameter)
        return ordered or self._parameters

    def _typed(self, name: str, value: Any) -> Any:
        return self._types[name].make(value) if name in self._types else value

    def _plain(self, result: Any) -> Any:
        return plain_value(result, "result", "return" in self._types)

    async def _plain_later(self, result: Any) -> Any:
        return self._plain(await result)


@functools.lru_cache(1024)
def _methods_of(protocol: type) -> dict[str, _Method]:
    own = [one for one in reversed(protocol.__mro__) if one not in (Protocol, Generic, object)]
    members = {name: member for one in own for name, member in vars(one).items()}
    members |= {name: None for one in own for name in inspect.get_annotations(one)}
    public = {name: member for name, member in members.items() if not name.startswith("_")}
    for name, member in public.items():
        if not inspect.isfunction(member):
            raise TypeError(
                f"{protocol.__name__}.{name} is no plain method, so it cannot be called"
            )
    return {name: _Method(function) for name, function in public.items()}


def typed_methods(
    protocol: type, find: Callable[[str], Callable[..., Any]]
) -> Callable[[str], TypedMethod]:
    """How to find the method that a call names. Only those of the protocol can be called."""
    try:
        typed = {name: one.bound_to(find(name)) for name, one in _methods_of(protocol).items()}
    except (AttributeError, TypeError) as error:
        raise TypeError(f"the servant cannot serve {protocol.__name__}: {error}") from None

    def method_for(name: str) -> TypedMethod:
        if name not in typed:
            raise AttributeError(f"{protocol.__name__} has no method {name[:60]!r}")
        return typed[name]

    return method_for


def protocol_proxy(
    driver: Any,
    subject: str,
    protocol: type,
    timeout: float | None,
    errors: Iterable[type[Exception]],
) -> Any:
    check_publishable(subject)
    checked_timeout(timeout)
    classes = classes_by_name(errors)
    declared = errors_context(classes)

    def steps(method: _Method, arguments: list[Any]) -> Steps[Any]:
        invoke, contexts = driver.core.calls.invoke, declared + method.names_context
        try:
            value = yield from invoke(subject, method.name, arguments, timeout, contexts=contexts)
        except RemoteError as error:
            if own := declared_error(error, classes):
                raise own from error
            raise
        return method.result_of(value)

    def call(method: _Method, /, *positional: Any, **keywords: Any) -> Any:
        return driver.run(steps(method, method.arguments_of(positional, keywords)))

    members: dict[str, Any] = {
        name: staticmethod(functools.partial(call, method))
        for name, method in _methods_of(protocol).items()
    }
    members["__repr__"] = lambda _: f"<odsbus proxy for {protocol.__name__} on {subject}>"
    return type(protocol.__name__, (), members | {"__slots__": ()})()
