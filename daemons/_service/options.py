"""The options that the servers share, and types of options that several commands take."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from odsbus._cli import SOCKET_HELP, number_type
from odsbus._times import parse_time
from odsbus.daemons._service.logs import FORMATS, LogStyle

_Command = Callable[..., None]

days = number_type("a number of days, such as 30 or 0.5", lambda value: 0 < value < 1e6)

config_option = click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    envvar="ODSBUS_CONFIG",
    metavar="FILE",
    help="The configuration file, in TOML. Default: $ODSBUS_CONFIG.",
)
check_option = click.option(
    "--check", is_flag=True, help="Check the configuration, and exit without starting."
)
_log_format = partial(
    click.option,
    "--log-format",
    type=click.Choice(FORMATS),
    envvar="ODSBUS_LOG_FORMAT",
    help="Log lines of text, or one JSON object a line.",
)
log_format_option = _log_format()
# The variable is read here, and not only by the client, because it overrides the file.
_socket_option = click.option("--socket", envvar="ODSBUS_SOCKET", metavar="PATH", help=SOCKET_HELP)


def server_options(command: _Command) -> _Command:
    """For a server without a configuration file. The command gets `socket` and `log_style`."""
    log_style = _log_format("log_style", callback=lambda _, __, name: LogStyle(name or "text"))
    return _socket_option(log_style(command))


def configured_server_options(command: _Command) -> _Command:
    """For a server with one. The command gets `config`, `check`, `log_format` and `socket`."""
    return config_option(check_option(log_format_option(_socket_option(command))))


def moment(text: str) -> float:
    """The type of an option."""
    try:
        return time.time() if text == "now" else parse_time(text)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None
