"""`odsbus metrics`."""

import click


@click.command(hidden=True)
def metrics() -> None:
    raise click.ClickException("this command is not built yet")
