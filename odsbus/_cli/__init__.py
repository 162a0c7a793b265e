"""The frame of the `odsbus` command, and the subcommands that are plain clients.

Subcommands are entry points, imported on demand. `pub`, `sub`, `call`, `watch`, `ls`, `describe`,
`edit` and `idl` are here, and the rest are in `odsbus.daemons`. All share the options below, and
the output helpers in `text`, `columns` and `terminal`.
"""

import gc
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import click

from odsbus._errors import Error
from odsbus._extras import MissingExtra
from odsbus._version import __version__

SOCKET_HELP = (
    "The daemon's socket. Default: $ODSBUS_SOCKET, else /run/odsbus/bus.sock if it is there, "
    "else one in your runtime folder."
)
socket_option = click.option("--socket", metavar="PATH", help=SOCKET_HELP)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
one_json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
PATH = click.Path(path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def number_type(
    expected: str, is_valid: Callable[[float], bool], takes_max: bool = False
) -> Callable[[str], float]:
    """The type of a numeric option, where `max` is infinity. click's FloatRange would take NaN."""

    def parse(text: str) -> float:
        text = text.removeprefix("\0")
        with suppress(ValueError):
            if takes_max and text.lower() == "max":
                return math.inf
            if is_valid(float(text)):
                return float(text)
        wanted = f"neither {expected}, nor 'max'" if takes_max else f"not {expected}"
        raise click.BadParameter(f"{text!r} is {wanted}.")

    return parse


seconds = number_type("a number of seconds, such as 5 or 0.5", lambda value: value >= 0)
speed = number_type("a number above 0, such as 2.5", lambda value: value > 0, takes_max=True)
seconds_option = partial(click.option, type=seconds, metavar="S")
file_option = partial(click.option, type=PATH, metavar="FILE")


@contextmanager
def command_errors(*kinds: type[Exception]) -> Iterator[None]:
    """Turn these exceptions into one line and exit status 1. It also works as a decorator."""
    try:
        yield
    except kinds as error:
        raise click.ClickException(str(error)) from error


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

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _refuse_repeated_options(command, name, rest, ctx)
        return name, command, rest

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


def _refuse_repeated_options(
    command: click.Command, name: str | None, args: list[str], parent: click.Context
) -> None:
    """click would silently take the last."""
    ctx = click.Context(command, parent, name, resilient_parsing=True, ignore_unknown_options=True)
    _, rest, given = command.make_parser(ctx).parse_args(list(args))
    for option in command.params:
        if given.count(option) > 1 and not option.multiple:
            raise click.UsageError(f"{option.opts[0]} is given more than once", ctx)
    if isinstance(command, click.Group) and rest and (inner := command.get_command(ctx, rest[0])):
        _refuse_repeated_options(inner, rest[0], rest[1:], ctx)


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
    gc.set_threshold(20_000)  # At the usual 700, collections slow the imports of every command.
    _odsbus(prog_name="odsbus")
