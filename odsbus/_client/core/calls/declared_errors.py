"""Exceptions that a proxy's caller has declared, and gets as themselves instead of `RemoteError`.

The call names them, and the servant sends an exception's arguments and attributes only if its class
or a base is named. Classes are matched by their bare names, so the programs need not share code.
"""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from odsbus._errors import RemoteError
from odsbus._protocol import kinds
from odsbus._protocol.record_contexts import read_text
from odsbus._protocol.records import Cursor, context
from odsbus._protocol.values.decode import decode
from odsbus._protocol.values.encode import encode

_MAX_ERRORS = 100
_MAX_VALUE_BYTES = 64 * 1024
_MAX_ATTRIBUTES = 100

ErrorClasses = Mapping[str, type[Exception]]


def classes_by_name(errors: Iterable[type[Exception]]) -> ErrorClasses:
    listed: list[Any] = [errors] if isinstance(errors, type) else list(errors)
    if not all(isinstance(one, type) and issubclass(one, Exception) for one in listed):
        raise TypeError(f"errors must be a list of exception classes, not {errors!r}")
    by_name = {one.__name__: one for one in listed}
    if len(by_name) < len(set(listed)) or len(by_name) > _MAX_ERRORS:
        raise ValueError(f"errors takes at most {_MAX_ERRORS} classes, whose names must differ")
    return by_name


def errors_context(classes: ErrorClasses) -> bytes:
    return context(kinds.ERRORS_CONTEXT, " ".join(classes).encode()) if classes else b""


def read_declared(call: Cursor) -> list[str]:
    return (read_text(call, kinds.ERRORS_CONTEXT) or "").split()[:_MAX_ERRORS]


def describe_declared(error: BaseException, names: list[str]) -> dict[str, object]:
    """The reply's further fields, if the exception is declared. What cannot be sent is left out."""
    # A class of the caller's may have the name of one of this library's, such as Error.
    bases = [one for one in type(error).__mro__ if one.__module__ != "odsbus"]
    declared = next((one for one in bases if one.__name__ in names), None)
    if declared is None:
        return {}
    # Or a caller could declare `Exception`, and read the attributes of whatever is raised.
    attributes = {} if declared.__module__ == "builtins" else _attributes_of(error, bases)
    public = [name for name in attributes if not name.startswith("_")][:_MAX_ATTRIBUTES]
    return {
        "declared": declared.__name__,
        **_sendable({"args": error.args}),
        "attributes": _sendable({name: attributes[name] for name in public}),
    }


def _attributes_of(error: BaseException, bases: list[type]) -> dict[str, Any]:
    slots = [name for one in bases for name in vars(one).get("__slots__", ())]
    return {name: getattr(error, name) for name in slots if hasattr(error, name)} | vars(error)


def _sendable(values: dict[str, Any]) -> dict[str, Any]:
    sendable = {}
    for name, value in values.items():
        with contextlib.suppress(TypeError, ValueError):
            if len(data := encode([[value]])) <= _MAX_VALUE_BYTES:  # As deep as in the reply.
                sendable[name] = decode(data)[0][0]
    return sendable


def declared_error(error: RemoteError, classes: ErrorClasses) -> Exception | None:
    """The declared exception that this stands for. Its `__init__` is not run, since its parameters
    need not be its `args`."""
    fields = error._fields
    declared = classes.get(str(fields.get("declared")))
    arguments, attributes = fields.get("args", [error.message]), fields.get("attributes", {})
    if declared is None or type(arguments) is not list or type(attributes) is not dict:
        return None
    try:
        is_builtin = declared.__module__ == "builtins"  # Such as OSError, whose `errno` is in args.
        made = declared(*arguments) if is_builtin else declared.__new__(declared, *arguments)
    except TypeError:
        return None
    public = {name: one for name, one in attributes.items() if name[:1] != "_"}
    for name, value in (public | {"args": tuple(arguments)}).items():
        with contextlib.suppress(AttributeError, TypeError):  # The caller's class computes it.
            BaseException.__setattr__(made, name, value)  # The class may be frozen.
    return made
