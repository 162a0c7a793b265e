"""`odsbus doctor`."""

import click


@click.command(hidden=True)
def doctor() -> None:
    raise click.ClickException("this command is not built yet")
