"""`odsbus trace`."""

import click


@click.command(hidden=True)
def trace() -> None:
    raise click.ClickException("this command is not built yet")
