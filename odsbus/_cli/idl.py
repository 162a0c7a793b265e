"""`odsbus idl`."""

from importlib.resources import files

import click


def idl_path() -> str:
    return str(files("odsbus.idl") / "ODS.idl")


@click.command()
def idl() -> None:
    """Print the path of the IDL file for CORBA programs.

    \b
    omniidl -bcxx -Wba "$(odsbus idl)"
    """
    click.echo(idl_path())
