"""The arguments of `odsbus router`. The work is imported on demand: it needs pyzmq."""

import os
from functools import partial
from pathlib import Path

import click

from odsbus._cli import socket_option
from odsbus.daemons._service import config, logs


@click.command(short_help="Join this bus to those of other sites.")
@config.config_option
@config.check_option
@click.option(
    "--keygen",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Write a new secret key to FILE, print its public key, and exit.",
)
@logs.format_option
@socket_option
def router(
    config: Path | None,
    check: bool,
    keygen: Path | None,
    log_format: str | None,
    socket: str | None,
) -> None:
    """Join this bus to those of other sites, as the table [router] of the configuration says."""
    from odsbus.daemons.router import keys, settings

    if keygen:
        click.echo(keys.generate(keygen).public)
        return
    if config is None:
        raise click.UsageError("give --config FILE, with a table [router]")
    read = partial(settings.load, config, log_format)
    chosen = read()
    try:
        from odsbus.daemons.router.service import RouterService
    except ImportError as error:
        raise click.ClickException(f"{error}. Use: pip install 'odsbus[router]'") from None
    if check:
        click.echo(f"{config} is good: site {chosen.site}, public key {chosen.key.public}")
        return
    with logs.to_stderr(chosen.log):
        RouterService(chosen, read, socket or os.environ.get("ODSBUS_SOCKET")).run()
