"""Types of options that several commands take."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime

import click


def moment(text: str) -> float:
    """The type of an option. A time without a zone is UTC, as everything in a tower is."""
    if text == "now":
        return time.time()
    with suppress(ValueError, OverflowError):
        if not re.fullmatch(r"\d{9,}(\.\d*)?", text):  # Python would read Unix time as a date.
            read = datetime.fromisoformat(text.strip().upper())
            return (read if read.tzinfo else read.replace(tzinfo=UTC)).timestamp()
    raise click.BadParameter(f"{text!r} is not a time in ISO 8601, such as 2026-03-05T12:30:00Z.")


def days(text: str) -> float:
    """The type of an option."""
    with suppress(ValueError):
        if 0 < float(text) < 1e6:
            return float(text)
    raise click.BadParameter(f"{text!r} is not a number of days, such as 30 or 0.5.")
