"""Types of options that several commands take."""

import time
from contextlib import suppress

import click

from odsbus._times import parse_time


def moment(text: str) -> float:
    """The type of an option."""
    try:
        return time.time() if text == "now" else parse_time(text)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


def days(text: str) -> float:
    """The type of an option."""
    with suppress(ValueError):
        if 0 < float(text) < 1e6:
            return float(text)
    raise click.BadParameter(f"{text!r} is not a number of days, such as 30 or 0.5.")
