"""The arguments of `odsbus iiop`. The work is imported on demand: it needs omniORBpy."""

from ipaddress import IPv4Address
from pathlib import Path

import click

import odsbus
from odsbus._cli import seconds, socket_option, usage_errors
from odsbus.daemons._service import logs
from odsbus.daemons.iiop.errors import GatewayStartError
from odsbus.daemons.iiop.options import IiopOptions
from odsbus.daemons.iiop.subjects import check_message_subject

_INSTALL = (
    "Install it with: pip install 'odsbus[corba]' (on x86-64), or use conda-forge's omniorbpy"
)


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
@click.option("--insecure", is_flag=True, help="Let anyone who reaches --listen use the bus.")
@click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where subscribers, owners and their objects are kept. "
    "Default: one for each address and port, under ~/.local/state/odsbus.",
)
@click.option(
    "--drop-after",
    type=seconds,
    default="300",
    metavar="SECONDS",
    help="When to forget a silent subscriber or owner. Default: 300.",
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
@logs.format_option
@socket_option
def iiop(
    port: int,
    listen: str,
    insecure: bool,
    state_dir: Path | None,
    drop_after: float,
    naming: str | None,
    channel: str | None,
    to_channel: str | None,
    from_channel: str | None,
    log_format: str | None,
    socket: str | None,
) -> None:
    """Let CORBA programs publish and subscribe, until SIGTERM or Ctrl-C.

    They need only the file that `odsbus idl` names, and the address on the `ready` line.

    \b
    odsbus iiop
    odsbus iiop --naming 'corbaname::localhost#tower/ODS'
    odsbus iiop --channel 'corbaname::localhost#Weather' --from-channel WX.legacy
    """
    _check_address(listen, insecure)
    _check_bridge(channel, to_channel, from_channel)
    if not 0 < drop_after <= 86400:
        raise click.UsageError("--drop-after must be above 0, and at most 86400 seconds")
    options = IiopOptions(
        listen, port, socket, state_dir, drop_after, naming, channel, to_channel, from_channel
    )
    try:
        import omniORB  # noqa: F401
    except ImportError as error:
        raise click.ClickException(f"the gateway needs omniORBpy ({error}). {_INSTALL}") from None
    try:
        from odsbus.daemons.iiop.gateway import serve

        serve(options, logs.LogStyle(log_format or "text"))
    except GatewayStartError as error:
        raise click.ClickException(str(error)) from None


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
