"""`odsbus keygen`."""

from pathlib import Path

import click


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
def keygen(file: Path) -> None:
    """Write a new bus key to FILE, and print its fingerprint. It never overwrites."""
    # Imported here, so that `odsbus --help` stays quick.
    from odsbus.transports import keys

    try:
        click.echo(keys.generate(file).id.hex())
    except keys.KeyFileError as error:
        raise click.ClickException(str(error)) from None
