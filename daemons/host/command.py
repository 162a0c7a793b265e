"""`odsbus daemon`."""

from pathlib import Path

import click

from odsbus._address import socket_path
from odsbus._cli import socket_option
from odsbus._subjects import check_name


@click.command()
@socket_option
@click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where the host's id, its roster, saved registrations and the ledger are kept. "
    "Default: one for each socket, under ~/.local/state/odsbus.",
)
@click.option(
    "--interface",
    metavar="NAME|ADDRESS",
    help="The network to join. Without it nothing leaves this machine.",
)
@click.option(
    "--group",
    metavar="ADDRESS:PORT",
    default="239.255.79.68:7500",
    show_default=True,
    help="The bus's multicast group, or 'none' for a daemon that is on its own.",
)
@click.option(
    "--key-file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The bus's key, from `odsbus keygen`. SIGHUP reads it again.",
)
@click.option("--insecure", is_flag=True, help="Use an interface with traffic in the clear.")
@click.option("--name", help="What other hosts call this one. Default: the machine's name.")
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="A TOML file of limits.",
)
@click.option("--child", is_flag=True, hidden=True, help="Stop when standard input closes.")
def daemon(
    socket: str | None,
    state_dir: Path | None,
    interface: str | None,
    group: str,
    key_file: Path | None,
    insecure: bool,
    name: str | None,
    config: Path | None,
    child: bool,
) -> None:
    """Run this host's daemon, until SIGTERM or Ctrl-C."""
    # Imported here, so that `odsbus --help` stays quick.
    from odsbus.daemons.host import listener, service, settings, store
    from odsbus.daemons.host.network import choose_network
    from odsbus.transports import keys

    try:
        if name is not None:
            check_name(name)
        network = choose_network(interface, group)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if key_file and (insecure or not network):
        raise click.UsageError(
            f"--key-file contradicts {'--insecure' if insecure else '--group none'}"
        )
    if network and network.exposure and not (key_file or insecure):
        raise click.UsageError(
            f"anyone on {network.exposure} could read and forge this bus's "
            "traffic: give a --key-file from `odsbus keygen`, or add --insecure to accept that"
        )
    try:
        limits = settings.load(config) if config else settings.Settings()
        service.serve(
            service.Options(socket_path(socket), state_dir, name, network, limits, child, key_file)
        )
    except (
        settings.SettingsError,
        store.StoreError,
        listener.ListenError,
        service.Fatal,
        keys.KeyFileError,
    ) as error:
        raise click.ClickException(str(error)) from None
