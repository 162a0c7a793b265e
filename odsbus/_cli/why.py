"""`odsbus why`."""

import click


@click.command(hidden=True)
def why() -> None:
    raise click.ClickException("this command is not built yet")
