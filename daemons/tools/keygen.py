"""`odsbus keygen`: makes a bus key or a web token."""

import secrets
from pathlib import Path

import click

from odsbus.transports.security.secret_file import write_secret


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--token", is_flag=True, help="Write a token for `odsbus web`, and print nothing.")
def keygen(file: Path, token: bool) -> None:
    """Write a new bus key to FILE, and print its fingerprint. It never overwrites."""
    # Imported here, so that `odsbus --help` stays quick.
    from odsbus.transports.security import keys

    if token:
        write_secret(file, f"odsbus-token-1-{secrets.token_hex(16)}")
    else:
        click.echo(keys.generate(file).id.hex())
