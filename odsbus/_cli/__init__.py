"""The frame of the `odsbus` command, and the subcommands that are plain clients.

Subcommands are entry points, imported on demand. `pub`, `sub`, `call`, `watch` and `idl` are here,
and the rest are in `odsbus.daemons`. All share the options below, and the output helpers in `text`,
`columns` and `terminal`.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import entry_points
from typing import Any

import click

from odsbus._errors import Error
from odsbus._extras import MissingExtra
from odsbus._version import __version__

socket_option = click.option(
    "--socket",
    metavar="PATH",
    help="The daemon's socket. Default: $ODSBUS_SOCKET, else /run/odsbus/bus.sock if it is there, "
    "else one in your runtime folder.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


def seconds(text: str) -> float:
    """Parses an option in seconds. click's FloatRange would let NaN through."""
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    text = text.removeprefix("\0")
    raise click.BadParameter(f"{text!r} is not a number of seconds, such as 5 or 0.5.")


def speed(text: str) -> float:
    """Parses an option that is a positive factor, or `max`."""
    with suppress(ValueError):
        if (factor := float("inf" if text.lower() == "max" else text)) > 0:
            return factor
    raise click.BadParameter(f"{text!r} is neither a number above 0, such as 2.5, nor 'max'.")


@contextmanager
def usage_errors(prefix: str = "") -> Iterator[None]:
    """Turn the library's complaints about arguments into exit status 2."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise click.UsageError(f"{prefix}{error}") from None


class TakesNegativeNumbers(click.Command):
    """A command whose arguments may start with a minus sign, as `-5` and `-3 hPa` do.

    Such words get a leading NUL, which no real argument can hold, while click parses the options.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [re.sub(r"^(?=-[\d.])", "\0", word) for word in args])

    def invoke(self, ctx: click.Context) -> Any:
        for name, value in ctx.params.items():
            if isinstance(value, str):
                ctx.params[name] = value.removeprefix("\0")
            elif isinstance(value, tuple):
                ctx.params[name] = tuple(word.removeprefix("\0") for word in value)
        return super().invoke(ctx)


class _Commands(click.Group):
    """Loads subcommands from entry points, and turns their exceptions into exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(entry_points(group="odsbus.commands").names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for entry in entry_points(group="odsbus.commands", name=cmd_name):
            command: click.Command = entry.load()
            return command
        return None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(130)
        except BrokenPipeError:  # The reader has had enough, as `head` does.
            _drop_unwritable_output()
            ctx.exit(0)
        except (Error, MissingExtra, OSError) as error:
            _drop_unwritable_output()
            raise click.ClickException(str(error)) from error


def _drop_unwritable_output() -> None:
    """Or Python would try again at exit, complain, and change the exit status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="odsbus")
def _odsbus() -> None:
    """A notification bus for control rooms. Try `odsbus demo`."""


def main() -> None:
    _odsbus(prog_name="odsbus")
