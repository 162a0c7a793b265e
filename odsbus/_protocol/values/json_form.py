"""Values as JSON, with tags for the types that JSON lacks. No output holds a control character."""

import base64
import json
import math
import re
from datetime import datetime
from typing import Any

from odsbus._protocol.values.decode import IdlValue
from odsbus._protocol.values.object_ref import ObjectRef

_TAGS = ("$bytes", "$time", "$ref", "$float", "$idl", "$dict")
# What JSON leaves unescaped, and a terminal or a reader of lines would act on.
_CONTROLS = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_read_json = json.JSONDecoder().raw_decode


def _lacks_a_form(value: object) -> None:
    raise TypeError(f"a {type(value).__name__} has no form in JSON")


# The C part of json.dumps, which would make one anew for each value, at twice the cost.
_json_pieces = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, _lacks_a_form, json.encoder.encode_basestring, None, ": ", ", ", False, False, False
)


def to_json(value: Any) -> str:
    try:
        text = "".join(_json_pieces(value, 0))
    except (TypeError, ValueError):
        text = '"$'
    if '"$' in text:
        text = "".join(_json_pieces(_tagged(value), 0))
    if text.isascii() and "\x7f" not in text:
        return text
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def from_json(text: str) -> Any:
    """Raises ValueError."""
    try:
        value, end = _read_json(text) if text[:1] in "{[" else (None, -1)
        if end != len(text):
            value = json.loads(text)
        return _untagged(value) if '"$' in text or '"\\u0024' in text else value
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON, in which text needs double quotes: {error}") from None
    except RecursionError as error:
        raise ValueError(str(error)) from None


def _tagged(value: Any) -> Any:
    if isinstance(value, dict):
        items = {key: _tagged(item) for key, item in value.items()}
        return {"$dict": items} if len(items) == 1 and next(iter(items)) in _TAGS else items
    if isinstance(value, list):
        return [_tagged(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, IdlValue):
        return {"$idl": base64.b64encode(value.cdr).decode()}
    if isinstance(value, datetime):
        return {"$time": value.isoformat()}
    return {"$ref": str(value)} if isinstance(value, ObjectRef) else value


def _untagged(value: Any) -> Any:
    if isinstance(value, list):
        return [_untagged(item) for item in value]
    if not isinstance(value, dict):
        return value
    match value if len(value) == 1 else None:
        case {"$bytes": str() as text}:
            return base64.b64decode(text, validate=True)
        case {"$idl": str() as text}:
            return IdlValue(base64.b64decode(text, validate=True))
        case {"$time": str() as text}:
            return datetime.fromisoformat(text)
        case {"$ref": str() as text}:
            return ObjectRef.parse(text)
        case {"$float": str() as text}:
            return float(text)
        case {"$dict": dict() as items}:
            value = items
        case dict() if (tag := next(iter(value))) in _TAGS:
            raise ValueError(f"{tag} takes {'an object' if tag == '$dict' else 'a string'}")
    return {key: _untagged(item) for key, item in value.items()}


def plain(value: Any) -> str:
    """Text as it is, if that is safe; anything else as JSON."""
    return value if isinstance(value, str) and value.isprintable() and value else to_json(value)
