"""Checks the names and patterns in a message that has been read. Each raises DecodeError."""

from odsbus._errors import DecodeError
from odsbus._protocol.subjects import check_name, check_pattern


def checked_name(text: str) -> str:
    try:
        return check_name(text).decode()
    except ValueError as error:
        raise DecodeError(str(error)) from None


def checked_pattern(value: object) -> bytes:
    try:
        return check_pattern(value)
    except (TypeError, ValueError) as error:
        raise DecodeError(str(error)) from None


def checked_patterns(texts: list[str]) -> list[str]:
    """Without repeats."""
    return list(dict.fromkeys(checked_pattern(text).decode() for text in texts))
