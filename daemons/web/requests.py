"""Reading a page's request, and refusing it."""

import json
import re
from typing import Any

import odsbus

Request = dict[str, Any]

_REQUIRED: Any = object()
_KINDS = {
    str: "text",
    int: "a whole number",
    float: "a number",
    list: "a list",
    dict: "an object",
    bool: "true or false",
}


def field(request: Request, name: str, kind: type, default: Any = _REQUIRED) -> Any:
    """One field of a request, checked for its type. Null counts as absent."""
    value = request.get(name)
    if value is None and default is not _REQUIRED:
        return default
    if type(value) is int and kind in (int, float) and abs(value) < 1 << 53:
        return kind(value)
    if type(value) is not kind or kind is int:
        raise TypeError(f"{name} must be {_KINDS[kind]}")
    return value


def revision_field(request: Request, name: str) -> int | None:
    """A revision travels as text, because JavaScript would round a number."""
    text = field(request, name, str, None)
    if text is not None and not re.fullmatch(r"[0-9]{1,19}", text):
        raise ValueError(f"{name} must be an object's revision, not {text[:40]!r}")
    return None if text is None else int(text)


def error_text(number: int | None, error: BaseException) -> str:
    """The error frame for a request, or for the whole connection if `number` is None."""
    fields = {"op": "error", "id": number, "name": type(error).__name__, "message": str(error)}
    if isinstance(error, odsbus.RemoteError):
        fields |= {"type": error.type, "message": error.message}
        if isinstance(error, odsbus.Refused):  # By an owner's `on_edit`.
            fields["name"] = "Refused"
    elif isinstance(error, odsbus.Conflict) and error.revision is not None:
        fields["revision"] = str(error.revision)
    elif not isinstance(error, odsbus.Error | TypeError):
        fields["name"] = "ValueError"
    return json.dumps(fields)
