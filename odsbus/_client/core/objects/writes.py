"""What an application asks to have written: an object's creation, or a change."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from odsbus._protocol import kinds, stamps
from odsbus._protocol.channel_specs import positive
from odsbus._protocol.subjects import check_attribute

_MAX_REASON_BYTES = 255


@dataclass(slots=True)
class Creation:
    """All that an object starts with, be it new or taken over by a standby member."""

    attributes: Any
    status: int = kinds.LIVE
    reason: str = ""  # Why it is marked stale.
    times: bytes | None = None  # As in a stamp. None means now, and b"" unknown.
    interval_s: float = 0.0  # Its `expect_every`.
    written_at: float | None = None  # When that interval began. None means now.
    on_edit: Callable[[Any], object] | None = None


@dataclass(frozen=True, slots=True)
class WriteOptions:
    """How to apply an update, beyond setting its attributes."""

    time_us: int | None = None  # None means now.
    removed: tuple[str, ...] = ()
    stale: bool = False  # The object is marked stale, if it is not yet.
    keeps_status: bool = False  # The write neither makes it live nor restarts its interval.
    if_revision: int | None = None
    reason: str = ""  # With `stale`. If it is empty, an earlier one stays.


PLAIN = WriteOptions()


def checked_creation(
    attributes: object,
    stale: object,
    at: object,
    expect_every: object,
    on_edit: Any,
) -> Creation:
    return Creation(
        {} if attributes is None else attributes,
        kinds.MARKED if stale else kinds.LIVE,
        checked_reason(stale) if isinstance(stale, str) else "",
        None if at is None else stamps.pack([stamps.microseconds(at)]),
        positive("expect_every", expect_every) or 0.0,
        on_edit=on_edit,
    )


def checked_options(at: object, remove: object, stale: object, if_revision: object) -> WriteOptions:
    if at is None and remove is None and not stale and if_revision is None:
        return PLAIN
    time_us = None if at is None else stamps.microseconds(at)
    revision = stamps.checked_revision(if_revision)
    reason, removed = (
        checked_reason(stale) if isinstance(stale, str) else "",
        checked_removals(remove),
    )
    return WriteOptions(time_us, removed, bool(stale), bool(stale), revision, reason)


def checked_removals(names: object) -> tuple[str, ...]:
    if names is None:
        return ()
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise TypeError(f"remove must be a list of names, such as [{names!r}]")
    return tuple(dict.fromkeys(check_attribute(name).decode() for name in names))


def checked_reason(reason: object) -> str:
    """Often an exception's text, so a long one is cut: the object must turn stale anyway."""
    if not isinstance(reason, str | None):
        raise TypeError(f"a reason must be a str, not {type(reason).__name__}")
    text = "".join(one if one.isprintable() else " " for one in (reason or "")[:_MAX_REASON_BYTES])
    return text.strip().encode()[:_MAX_REASON_BYTES].decode(errors="ignore")
