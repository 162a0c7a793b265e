"""An interface's operations: their arguments, results and exceptions, to and from the bus."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from odsbus._corba.conversion import from_bus, to_bus
from odsbus._errors import DeclaredException, RemoteError
from odsbus._protocol.values.omniorb_any import omniORB, orb, plain_name

_GET, _SET = "_get_", "_set_"
_Convert = Callable[[Any, Any], Any]  # `to_bus` or `from_bus`.


@dataclass(frozen=True, slots=True)
class Operation:
    """One operation of an IDL interface, with omniORBpy's descriptors of its types.

    `name` is its name on the bus and in the IDL, and `python_name` its name in the stubs.
    """

    name: str
    python_name: str
    inputs: Sequence[Any]
    outputs: Sequence[Any] | None  # None if it is oneway.
    exceptions: dict[str, Any]

    def convert_arguments(self, convert: _Convert, values: Sequence[Any]) -> list[Any]:
        if len(values) != len(self.inputs):
            raise TypeError(f"{self.name} takes {len(self.inputs)} arguments, not {len(values)}")
        return self._convert("argument", convert, self.inputs, values)

    def convert_result(self, convert: _Convert, result: Any) -> Any:
        """As in the stubs: None, one value, or the return value and then the out parameters."""
        outputs = self.outputs or ()
        if len(outputs) < 2:
            return self._convert("result", convert, outputs, [result])[0] if outputs else None
        if not isinstance(result, tuple | list) or len(result) != len(outputs):
            raise TypeError(f"{self.name} must return a tuple of {len(outputs)} values")
        return tuple(self._convert("result", convert, outputs, result))

    def exception_for(self, error: RemoteError) -> Exception:
        """The user exception that the error stands for, if this operation declares it."""
        type_id, members = error._declared or (None, None)
        if type_id not in self.exceptions:
            return error
        exception: Exception = from_bus(self.exceptions[type_id], members)
        return exception

    def _convert(
        self, what: str, convert: _Convert, types: Sequence[Any], values: Sequence[Any]
    ) -> list[Any]:
        converted: list[Any] = []
        for descriptor, value in zip(types, values, strict=False):
            try:
                converted.append(convert(descriptor, value))
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"{what} {len(converted) + 1} of {self.name}: {error}") from None
        return converted


@functools.lru_cache(1024)
def operations_of(interface: type) -> dict[str, Operation]:
    """By name, with those that it inherits, and `_get_x` and `_set_x` for an attribute x."""
    is_stub = isinstance(interface, type) and hasattr(interface, "_NP_RepositoryId")
    if not (is_stub and hasattr(interface, "_nil")):
        raise TypeError(
            "an interface is a typing.Protocol or a class from omniidl's stubs, such as "
            f"Tower.Ils, not {interface!r}"
        )
    orb()
    found = {}
    # The class of its references has a method for each operation, and for nothing else.
    reference = omniORB.objrefMapping[interface._NP_RepositoryId]  # type: ignore[attr-defined]
    for attribute in dir(interface):
        if attribute.startswith("_d_") and callable(getattr(reference, attribute[3:], None)):
            inputs, outputs, exceptions, *_ = getattr(interface, attribute)
            name = plain_name(attribute[3:])
            found[name] = Operation(name, attribute[3:], inputs, outputs, exceptions or {})
    return found


def attribute_of(operation: Operation) -> str | None:
    """The attribute that it reads or writes, if any."""
    return operation.name[len(_GET) :] if operation.name.startswith((_GET, _SET)) else None


def typed_method(servant: object, interface: type, name: str) -> Callable[..., Any]:
    """The servant's method, as one that takes and returns the bus's values."""
    operation = operations_of(interface).get(name)
    if operation is None:
        raise AttributeError(f"{interface.__name__} has no operation {name[:60]!r}")
    method = _implementation(servant, operation)

    async def finish(running: Any) -> Any:
        with _declared_exceptions(operation):
            result = await running
        return operation.convert_result(to_bus, result)

    def call(*values: Any) -> Any:
        arguments = operation.convert_arguments(from_bus, values)
        with _declared_exceptions(operation):
            result = method(*arguments)
        if inspect.isawaitable(result):
            return finish(result)
        return operation.convert_result(to_bus, result)

    return call


def _implementation(servant: object, operation: Operation) -> Any:
    attribute = attribute_of(operation)
    if attribute is None or hasattr(servant, operation.python_name):
        return getattr(servant, operation.python_name)
    return functools.partial(
        getattr if operation.name.startswith(_GET) else setattr, servant, attribute
    )


@contextmanager
def _declared_exceptions(operation: Operation) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        type_id = getattr(error, "_NP_RepositoryId", None)
        if type_id not in operation.exceptions:
            raise
        members = to_bus(operation.exceptions[type_id], error)
        raise DeclaredException(error, type_id, members) from error


def signatures_of(interface: type) -> Iterator[tuple[str, str]]:
    """Each operation's name, and the types of its arguments and results. Stubs have no names for
    parameters."""
    for operation in operations_of(interface).values():
        inputs, outputs = (
            map(_type_name, one or ()) for one in (operation.inputs, operation.outputs)
        )
        yield operation.name, f"({', '.join(inputs)}) -> {', '.join(outputs) or 'void'}"


def _type_name(descriptor: Any) -> str:
    code = omniORB.tcInternal.createTypeCode(descriptor)
    try:
        return str(code.name())
    except omniORB.CORBA.TypeCode.BadKind:
        return str(code.kind()).rpartition("tk_")[2]
