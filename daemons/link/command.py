"""The arguments of `odsbus link`. The work is imported on demand: it needs the extra `link`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click

import odsbus
from odsbus._cli import socket_option
from odsbus._cli.terminal import stop_event
from odsbus._cli.text import print_line
from odsbus._protocol.values.json_form import from_json
from odsbus._text_files import decode_text
from odsbus.daemons._service import config, logs
from odsbus.daemons._service.options import moment

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@contextmanager
def _extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise click.ClickException(f"it needs {error.name}: pip install 'odsbus[link]'") from None


@click.group(invoke_without_command=True, short_help="Serve clients behind thin links that break.")
@config.config_option
@config.check_option
@logs.format_option
@socket_option
@click.pass_context
def link(
    context: click.Context,
    config: Path | None,
    check: bool,
    log_format: str | None,
    socket: str | None,
) -> None:
    """Run the datalink gateway, as the table [link] of the configuration says."""
    if context.invoked_subcommand:
        return
    if config is None:
        raise click.UsageError("give --config FILE, with a table [link]")
    with _extra():
        from odsbus.daemons.link import gateway, settings
        from odsbus.daemons.link.processing import signing
    read = partial(settings.load, config, log_format)
    chosen = read()
    if check:
        signer = signing.signing_key(chosen.key).public_key().public_bytes_raw().hex()
        print_line(f"{config} is good: public key {chosen.key.public}, signing key {signer}")
        return
    with logs.to_stderr(chosen.log):
        path = socket or os.environ.get("ODSBUS_SOCKET") or chosen.socket
        gateway.serve(chosen, read, str(path) if path else None, stop_event())


@link.command()
@click.argument("file", type=click.Path(path_type=Path))
def keygen(file: Path) -> None:
    """Write a new secret key, for a gateway or a client, and print its public key."""
    with _extra():
        from odsbus.transports.datalink.sockets import KEYS
    print_line(KEYS.generate(file).public)


@link.command()
@click.argument("file", type=_FILE)
@click.option("--at", type=moment, default="now", metavar="TIME", help="In ISO 8601. Default: now.")
def validity(file: Path, at: float) -> None:
    """Print valid, not-yet-valid, expired or unknown, for AIXM, IWXXM or JSON."""
    with _extra():
        from odsbus.daemons.link.content import documents
        from odsbus.daemons.link.content.message import MessageContent
    with file.open("rb") as stream:
        data = stream.read(documents.MAX_BYTES + 1)
    content = MessageContent("", data)
    if content.document is None:
        try:
            content = MessageContent("", from_json(decode_text(data)))
        except ValueError:
            print_line("unknown")
            raise click.ClickException(
                f"{file} is neither JSON nor well-formed XML, of up to 8 MB and without a DTD"
            ) from None
    print_line(content.validity.at(at))


@link.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("samples", nargs=-1, required=True, type=_FILE, metavar="SAMPLE...")
def dictionary(file: Path, samples: tuple[Path, ...]) -> None:
    """Write a dictionary for zstd to FILE, from typical messages: the most typical last."""
    with _extra():
        from odsbus.transports.datalink.packing import MAX_DICTIONARY_BYTES
    if not 8 <= sum(one.stat().st_size for one in samples) <= MAX_DICTIONARY_BYTES:
        raise click.UsageError("the samples must have from 8 bytes to 4 MB in all")
    content = b"".join(one.read_bytes() for one in samples)
    with file.open("xb") as stream:
        stream.write(content)


@link.command()
@click.argument("id")
@click.option("--name", default="link", metavar="NAME", help="The gateway's. Default: link.")
@socket_option
def lineage(id: str, name: str, socket: str | None) -> None:
    """Print the recorded provenance of a message, as ISO 19139 lineage."""
    with odsbus.connect(socket=socket) as bus:
        try:
            print_line(bus.invoke(f"{name.upper()}.control", "lineage", id))
        except ValueError as error:
            raise click.UsageError(str(error)) from None
