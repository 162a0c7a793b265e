"""The arguments of `odsbus iiop`. The work is imported on demand: it needs omniORBpy."""

from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

import click

import odsbus
from odsbus._cli import command_errors, seconds, usage_errors
from odsbus._extras import needs_extra
from odsbus.daemons._service.logs import LogStyle
from odsbus.daemons._service.options import server_options
from odsbus.daemons.iiop.errors import GatewayStartError
from odsbus.daemons.iiop.options import IiopOptions
from odsbus.daemons.iiop.subjects import check_message_subject


@click.command(short_help="Run the gateway for CORBA programs.")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=7501,
    metavar="N",
    help="The TCP port. Default: 7501.",
)
@click.option(
    "--listen",
    metavar="ADDRESS",
    default="127.0.0.1",
    help="The IPv4 address to listen on, which references name. Default: 127.0.0.1.",
)
@click.option(
    "--insecure",
    is_flag=True,
    help="Let anyone who reaches --listen use the bus, other users of this machine too.",
)
@click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where subscribers, owners and their objects are kept. "
    "Default: one for each address and port, under ~/.local/state/odsbus.",
)
@click.option(
    "--drop-after",
    "drop_after_s",
    type=seconds,
    default="300",
    metavar="SECONDS",
    help="When to forget a silent subscriber or owner. Default: 300.",
)
@click.option(
    "--ior-file",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    metavar="FILE",
    help="Write the Registration's full reference (IOR) to this file.",
)
@click.option(
    "--naming",
    metavar="URL",
    help="Bind the Registration in a naming service, at corbaname::HOST:PORT#NAME.",
)
@click.option(
    "--channel", metavar="URL", help="A CosEvent channel to bridge: corbaloc:, corbaname: or IOR:."
)
@click.option("--to-channel", metavar="PATTERN", help="Push these messages' values into it.")
@click.option("--from-channel", metavar="SUBJECT", help="Publish its events on this subject.")
@server_options
@command_errors(GatewayStartError)
def iiop(log_style: LogStyle, **given: Any) -> None:
    """Let CORBA programs publish and subscribe, until SIGTERM or Ctrl-C.

    They need only the file that `odsbus idl` names, and the address on the `ready` line.

    \b
    odsbus iiop
    odsbus iiop --naming 'corbaname::localhost#tower/ODS'
    odsbus iiop --channel 'corbaname::localhost#Weather' --from-channel WX.legacy
    """
    options = IiopOptions(**given)
    _check_address(options.listen, options.insecure)
    _check_bridge(options.channel, options.to_channel, options.from_channel)
    if not 0 < options.drop_after_s <= 86400:
        raise click.UsageError("--drop-after must be above 0, and at most 86400 seconds")
    with needs_extra("corba", "the CORBA gateway"):
        from odsbus.daemons.iiop.gateway import serve
    serve(options, log_style)


def _check_address(listen: str, insecure: bool) -> None:
    with usage_errors("--listen takes an IPv4 address of this machine: "):
        address = IPv4Address(listen)
    if address.is_unspecified:
        raise click.UsageError("references must name one address: give --listen the one to use")
    if not address.is_loopback and not insecure:
        raise click.UsageError(
            f"anyone who reaches {address} could read and forge this bus's traffic: "
            "add --insecure to accept that"
        )


def _check_bridge(channel: str | None, to_channel: str | None, from_channel: str | None) -> None:
    if (channel is None) != (to_channel is None and from_channel is None):
        raise click.UsageError("--channel goes with --to-channel, --from-channel or both")
    if to_channel is not None:
        with usage_errors("--to-channel: "):
            odsbus.ObjectRef.for_subjects(to_channel)
    if from_channel is not None:
        with usage_errors("--from-channel: "):
            check_message_subject(from_channel)
