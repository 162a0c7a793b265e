"""`odsbus top`."""

import click


@click.command(hidden=True)
def top() -> None:
    raise click.ClickException("this command is not built yet")
