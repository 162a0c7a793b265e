"""Values and events as JSON and as lines for people. No output holds a control character."""

import sys
from collections.abc import Iterable
from typing import Any

from odsbus._events import Changed, Created, Deleted, Live, Message, Stale, Synced
from odsbus._protocol.values.json_form import plain, to_json

_OPTIONAL = ("removed", "more")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith(('s', 'ch')) else 's'}"


def duration(seconds: float) -> str:
    for unit, length_s in ("days", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * length_s:
            return f"{seconds // length_s:.0f} {unit}"
    return f"{seconds:.0f} s"


def size(count: int) -> str:
    for unit, bytes_in_it in ("GB", 1 << 30), ("MB", 1 << 20), ("kB", 1 << 10):
        if count >= bytes_in_it:
            return f"{count / bytes_in_it:.1f}".removesuffix(".0") + f" {unit}"
    return f"{count} B"


def listed(names: Iterable[str], most: int = 8) -> str:
    """Names as `a, b and c`, with control characters escaped."""
    shown = [plain(name) for name in names]
    if len(shown) > most:
        shown[most - 1 :] = [f"{len(shown) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def event_json(event: Any) -> str:
    """`removed` and `more` are left out unless they say something."""
    names = [*event.__match_args__, *(name for name in _OPTIONAL if getattr(event, name, None))]
    names += ["id", "redelivered"] if getattr(event, "id", None) else []
    return to_json({"kind": event.kind} | {name: getattr(event, name) for name in names})


def event_line(event: Any) -> str:
    match event:
        case Message():
            return f"{plain(event.subject)} {plain(event.value)}"
        case Created() | Changed() | Live():
            words = [f"{plain(name)}={to_json(value)}" for name, value in event.attributes.items()]
            words += [f"-{plain(name)}" for name in getattr(event, "removed", ())]
            stale = ["(stale)"] if getattr(event, "stale", False) else []
            return " ".join([event.kind, plain(event.tag), *stale, *words])
        case Deleted() | Stale():
            return f"{event.kind} {plain(event.tag)} ({plain(event.reason)})"
        case Synced():
            return f"synced, but for {', '.join(event.missing)}" if event.missing else "synced"
    return f"gap ({plain(event.reason)})"


def print_line(line: str) -> None:
    """UTF-8 whatever the locale, and flushed."""
    sys.stdout.buffer.write(f"{line}\n".encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()
