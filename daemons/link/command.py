"""The arguments of `odsbus link`. The work is imported on demand: it needs the extra `link`."""

from functools import partial
from pathlib import Path

import click

import odsbus
from odsbus._cli import EXISTING_FILE, PATH, socket_option, usage_errors
from odsbus._cli.text import print_line
from odsbus._extras import needs_extra
from odsbus._protocol.values.json_form import from_json
from odsbus._text_files import decode_text
from odsbus.daemons._service import host_name, lifecycle
from odsbus.daemons._service.options import configured_server_options, moment

_extra = partial(needs_extra, "link", "the datalink")


@click.group(invoke_without_command=True, short_help="Serve clients behind thin links that break.")
@configured_server_options
def link(config: Path | None, check: bool, log_format: str | None, socket: str | None) -> None:
    """Run the datalink gateway, as the table [link] of the configuration says."""
    if click.get_current_context().invoked_subcommand:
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
    with lifecycle.running(chosen.log) as stopping:
        path = socket or chosen.socket
        host_name.ask_daemon(path)
        gateway.serve(chosen, read, str(path) if path else None, stopping)


@link.command()
@click.argument("file", type=PATH)
def keygen(file: Path) -> None:
    """Write a new secret key, for a gateway or a client, and print its public key."""
    with _extra():
        from odsbus.transports.datalink.sockets import KEYS
    print_line(KEYS.generate(file).public)


@link.command()
@click.argument("file", type=EXISTING_FILE)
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
@click.argument("samples", nargs=-1, required=True, type=EXISTING_FILE, metavar="SAMPLE...")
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
    with odsbus.connect(socket=socket) as bus, usage_errors():
        print_line(bus.invoke(f"{name.upper()}.control", "lineage", id))
