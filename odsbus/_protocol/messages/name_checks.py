"""Checks the names and patterns in a message that has been read. Each raises DecodeError."""

from collections.abc import Callable
from typing import Any, TypeVar

from odsbus._errors import DecodeError
from odsbus._protocol.subjects import check_name, check_pattern

_T = TypeVar("_T")


def checked_by(check: Callable[[Any], _T], value: object) -> _T:
    """Applies a check that was written for an application's arguments to a peer's value."""
    try:
        return check(value)
    except (TypeError, ValueError) as error:
        raise DecodeError(str(error)) from None


def checked_name(text: str) -> str:
    return checked_by(check_name, text).decode()


def checked_pattern(value: object) -> bytes:
    return checked_by(check_pattern, value)


def checked_patterns(texts: list[str]) -> list[str]:
    """Without repeats."""
    return list(dict.fromkeys(checked_pattern(text).decode() for text in texts))
