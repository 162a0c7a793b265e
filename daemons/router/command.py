"""The arguments of `odsbus router`. The work is imported on demand: it needs pyzmq."""

from functools import partial
from pathlib import Path

import click

from odsbus._cli import file_option
from odsbus._extras import needs_extra
from odsbus.daemons._service import host_name, lifecycle
from odsbus.daemons._service.options import configured_server_options


@click.command(short_help="Join this bus to those of other sites.")
@file_option("--keygen", help="Write a new secret key to FILE, print its public key, and exit.")
@configured_server_options
def router(
    keygen: Path | None,
    config: Path | None,
    check: bool,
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
    with needs_extra("router", "the router"):
        from odsbus.daemons.router.service import RouterService
    if check:
        click.echo(f"{config} is good: site {chosen.site}, public key {chosen.key.public}")
        return
    with lifecycle.running(chosen.log) as stopping:
        host_name.ask_daemon(socket or chosen.socket)
        RouterService(chosen, read, socket).run(stopping)
