"""Proxies: objects with an interface's operations and attributes, which are calls on a subject."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from odsbus._client.core.pending_result import Steps
from odsbus._corba.conversion import from_bus, to_bus
from odsbus._corba.operations import Operation, attribute_of, operations_of
from odsbus._errors import RemoteError
from odsbus._protocol.channel_specs import checked_timeout
from odsbus._protocol.subjects import check_publishable
from odsbus._protocol.values.object_ref import ObjectRef
from odsbus._protocol.values.omniorb_any import CORBA, orb


class _Proxy:
    """The base of the proxy classes. Its own names start with two underscores, so that they cannot
    clash with an interface's."""

    __slots__ = ("__core", "__driver", "__subject", "__timeout")

    def __init__(self, driver: Any, subject: str, timeout: float | None) -> None:
        self.__driver, self.__core = driver, driver.core
        self.__subject, self.__timeout = subject, timeout

    def __repr__(self) -> str:
        return f"<odsbus proxy for {type(self).__name__} on {self.__subject}>"

    def __call(self, operation: Operation, values: Sequence[Any]) -> Steps[Any]:
        core, arguments = self.__core, operation.convert_arguments(to_bus, values)
        if operation.outputs is None:
            self.__driver.check_outside_transaction()
            yield (lambda: core.outbox.closed or not core.outbox.full or None), float("inf")
            core.check_open()
            core.calls.invoke_oneway(self.__subject, operation.name, arguments)
            return None
        try:
            result = yield from core.calls.invoke(
                self.__subject, operation.name, arguments, self.__timeout, keeps_types=True
            )
        except RemoteError as error:
            raise operation.exception_for(error) from None
        return operation.convert_result(from_bus, result)

    @staticmethod
    def _method_for(operation: Operation) -> Callable[..., Any]:
        def method(self: _Proxy, *arguments: Any) -> Any:
            return self.__driver.run(self.__call(operation, arguments))

        method.__name__ = method.__qualname__ = operation.python_name
        return method


def new_proxy(
    driver: Any,
    target: str | ObjectRef,
    interface: type,
    timeout: float | None,
    is_async: bool,
) -> Any:
    if isinstance(target, CORBA.Object):
        target = ObjectRef.parse(orb().object_to_string(target))
    if isinstance(target, ObjectRef):
        if not target.subjects:
            raise ValueError("this reference names no subject, so only an ORB can call it")
        target = target.subjects[0]
    check_publishable(target)
    checked_timeout(timeout)
    return _class_for(interface, is_async)(driver, target, timeout)


@functools.lru_cache(1024)
def _class_for(interface: type, is_async: bool) -> Any:
    operations = operations_of(interface).values()
    members: dict[str, Any] = {one.python_name: _Proxy._method_for(one) for one in operations}
    for operation in operations:
        if (attribute := attribute_of(operation)) and not operation.inputs:
            # An assignment cannot be awaited, so the async client has only `_set_x`.
            setter = None if is_async else members.get(operation.name.replace("_get_", "_set_", 1))
            members[attribute] = property(members[operation.python_name], setter)
    return type(interface.__name__, (_Proxy,), members | {"__slots__": ()})
