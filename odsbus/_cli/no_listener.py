"""How `odsbus pub` and `odsbus call` treat a certified message that has no listener."""

import contextlib
from collections.abc import Iterator

import click

import odsbus
from odsbus._protocol.values.json_form import plain

option = click.option(
    "--allow-no-listener",
    is_flag=True,
    help="With --certified: do not fail if no listener is registered, but keep nothing.",
)


def check_option(allow_no_listener: bool, certified: bool) -> None:
    if allow_no_listener and not certified:
        raise click.UsageError("--allow-no-listener is for certified delivery: add --certified")


@contextlib.contextmanager
def explained(subject: str) -> Iterator[None]:
    """The library's own error names a Python argument, where a command needs its flag."""
    try:
        yield
    except odsbus.NoListener:
        raise click.ClickException(
            f"no listener is registered for {plain(subject)}, so nothing was sent: start the "
            "listener first, or add --allow-no-listener to send it without keeping it"
        ) from None
