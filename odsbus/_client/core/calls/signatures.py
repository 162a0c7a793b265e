"""Describes a servant's methods as text, for discovery."""

import inspect
import re
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from odsbus._client.core.calls.invocation import methods_of
from odsbus._client.core.calls.typed_calls import is_protocol
from odsbus._protocol.channel_specs import MAX_METHODS_BYTES

_UNKNOWN = "(...)"
_MODULE = re.compile(r"\b(?:[a-z_]\w*\.)+(?:<locals>\.)?(?=[A-Za-z_])")


class _Text(str):
    """Prints without quotes inside a signature."""

    def __repr__(self) -> str:
        return str(self)


def describe_methods(servant: object, interface: type | None) -> str:
    """A line for each method, with its name and signature. What does not fit the bound is cut."""
    lines, room = [], MAX_METHODS_BYTES
    methods = [one for one in sorted(_signatures(servant, interface)) if one[0].isidentifier()]
    room -= sum(len(f"{name}{_UNKNOWN}\n".encode()) for name, _ in methods)
    for name, signature in methods:
        text = "".join(one if one.isprintable() else " " for one in signature)
        extra = len(text.encode()) - len(_UNKNOWN)
        lines.append(name + (text if extra <= room else _UNKNOWN))
        room -= extra if extra <= room else 0
    whole = "\n".join(lines).encode()
    return (whole if room >= 0 else whole[:MAX_METHODS_BYTES].rpartition(b"\n")[0]).decode()


def _signatures(servant: object, interface: type | None) -> Iterator[tuple[str, str]]:
    if interface is not None and not is_protocol(interface):
        from odsbus._corba.operations import signatures_of

        yield from signatures_of(interface)
        return
    find = methods_of(servant, interface)
    holder = interface or (servant if type(servant) is SimpleNamespace else type(servant))
    for name in dir(holder):
        try:
            method: Any = find(name)
        except AttributeError:
            continue
        yield name, _signature(getattr(interface, name) if interface else method, bool(interface))


def _signature(method: Callable[..., Any], is_of_protocol: bool) -> str:
    try:
        signature = inspect.signature(method)
    except (TypeError, ValueError):
        return _UNKNOWN
    parameters = [
        one.replace(annotation=_brief(one.annotation), default=_shown(one.default, is_of_protocol))
        for one in list(signature.parameters.values())[int(is_of_protocol) :]
    ]
    result = _brief(signature.return_annotation)
    return str(signature.replace(parameters=parameters, return_annotation=result))


def _brief(annotation: object) -> object:
    """Without the names of modules, which mean nothing in another program."""
    if annotation is inspect.Parameter.empty:
        return annotation
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return _Text(text if "Literal[" in text else _MODULE.sub("", text))


def _shown(default: object, is_of_protocol: bool) -> object:
    """A protocol is public. A servant's own default could be a path or a password."""
    is_plain = default is None or type(default) in (bool, int, float)
    is_shown = is_plain or default is inspect.Parameter.empty or is_of_protocol
    return default if is_shown and default is not ... else _Text("...")
