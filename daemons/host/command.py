"""`odsbus daemon`."""

import os
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from odsbus._cli import PATH, command_errors
from odsbus._cli.text import counted
from odsbus.daemons._service import logs
from odsbus.daemons._service.options import check_option, config_option, log_format_option

if TYPE_CHECKING:
    from odsbus.transports.security.identity import HostIdentity


class _NotToBeRestarted(click.ClickException):
    """Exits with a code on which systemd does not restart the daemon. Each start of a daemon with a
    copied host id would turn the original's objects stale."""

    exit_code = os.EX_CONFIG


def _check_identity(identity: "HostIdentity") -> None:
    from odsbus.daemons.host.io.key_reports import date_problem

    if len(identity.authorities) > 1:
        click.echo(f"trusts: {'; '.join(one.name for one in identity.authorities)}")
    if problem := date_problem(identity, datetime.now(UTC)):
        click.echo(f"warning: {problem}", err=True)


def _option(flag: str, **terms: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    variable = "ODSBUS_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, **terms)


@click.command()
@config_option
@check_option
@_option(
    "--interface",
    metavar="NAME|ADDRESS",
    multiple=True,
    help="The network to join; twice for two LANs. Without it nothing leaves this machine.",
)
@_option(
    "--group",
    metavar="GROUP",
    help="ADDRESS:PORT for multicast, broadcast:PORT, nats://HOST:PORT,.../NAME, or none. "
    "Default: 239.255.79.68:7500.",
)
@_option("--key-file", type=PATH, metavar="FILE", help="The bus's key, from `odsbus keygen`.")
@_option(
    "--identity-file",
    type=PATH,
    metavar="FILE",
    help="This host's private key and certificate, from `odsbus ca issue`.",
)
@_option("--insecure", is_flag=True, help="Use an interface with traffic in the clear.")
@_option("--name", help="What other hosts call this one. Default: the machine's name.")
@_option(
    "--expect-hosts",
    metavar="NAME,...",
    help="Hosts that count as missing until they are heard, even if they never were.",
)
@_option("--alone", is_flag=True, help="This host is complete without hearing another one.")
@_option(
    "--socket",
    metavar="PATH",
    help="Default: /run/odsbus/bus.sock if it is there, else one in your runtime folder.",
)
@_option("--socket-mode", metavar="OCTAL", help="Default: 0600, or 0660 with a --socket-group.")
@_option("--socket-group", metavar="GROUP", help="The group whose members may connect.")
@_option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where the host's id, its roster, saved registrations and the ledger are kept. "
    "Default: one for each socket, under ~/.local/state/odsbus.",
)
@log_format_option
@click.option("--child", is_flag=True, hidden=True, help="Stop when standard input closes.")
@click.pass_context
def daemon(context: click.Context, /, check: bool, child: bool, **options: Any) -> None:
    """Run this host's daemon, until SIGTERM or Ctrl-C. SIGHUP reloads its rules and keys."""
    # Imported here, so that `odsbus --help` stays quick.
    from odsbus._requirements import check_kernel, check_sqlite
    from odsbus.daemons.host import service
    from odsbus.daemons.host.config.configuration import Configuration
    from odsbus.daemons.host.io import keyring, socket_file, state_file
    from odsbus.transports.security import keys

    check_kernel()
    check_sqlite()
    sources = {ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT}
    if child:  # A private daemon must not join the real bus, or speak to systemd for its parent.
        sources.remove(ParameterSource.ENVIRONMENT)
        os.environ.pop("NOTIFY_SOCKET", None)
    given = {
        key: value
        for key, value in options.items()
        if context.get_parameter_source(key) in sources and value not in (None, "", (), ("",))
    }
    configuration = Configuration(given.pop("config", None), given)
    network, chosen = configuration.find_network(), configuration.options
    with command_errors(state_file.StateFileError, socket_file.ListenError, keys.KeyFileError):
        secrets = keyring.load_secrets(*chosen.key_files, chosen.name)
        if check:
            if secrets.identity:
                _check_identity(secrets.identity)
            rules = counted(len(configuration.rules), "rule")
            click.echo(f"ok: {rules}, {service.describe(network, secrets)}")
            return
        with logs.to_stderr(configuration.log):
            if fatal := service.serve(configuration, network, secrets, ends_with_stdin=child):
                raise _NotToBeRestarted(fatal)
