"""`odsbus metrics`."""

import contextlib
import ipaddress
import os
from pathlib import Path

import click

from odsbus._cli import socket_option
from odsbus._cli.text import print_line
from odsbus.daemons._service import config, logs

_DEFAULT = "127.0.0.1:7580"


@click.command(short_help="Serve Prometheus metrics and a health check.")
@click.option(
    "--listen",
    metavar="ADDRESS:PORT",
    envvar="ODSBUS_METRICS_LISTEN",
    help=f"Where to serve. Default: {_DEFAULT}, which only this machine can reach.",
)
@socket_option
@config.config_option
@logs.format_option
@config.check_option
def metrics(
    listen: str | None, socket: str | None, log_format: str | None, check: bool, **file: Path | None
) -> None:
    """Serve this host's Prometheus metrics at /metrics, and its health at /health."""
    document = config.load(file["config"], {"metrics": ["listen"]})
    address = document.table("metrics").only("listen").parsed("listen", _parse_address)
    try:
        if listen is not None or address is None:
            address = _parse_address(_DEFAULT if listen is None else listen)
    except ValueError as error:
        raise click.UsageError(f"--listen: {error}") from None
    style = logs.read_style(document, log_format)
    in_file = document.table("daemon").path("socket")
    try:
        from odsbus.daemons.tools.metrics.server import serve
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"metrics need prometheus-client ({error}). Install it with: "
            "pip install 'odsbus[metrics]'"
        ) from None
    if check:
        print_line("the configuration is good")
        return
    with logs.to_stderr(style):
        serve(address, socket or os.environ.get("ODSBUS_SOCKET") or in_file)


def _parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    host = "127.0.0.1" if host in ("", "localhost") else host
    with contextlib.suppress(ValueError):
        ip = ipaddress.IPv6Address(host[1:-1]) if host[0] == "[" else ipaddress.IPv4Address(host)
        if 0 <= int(port) < 65536:
            return str(ip), int(port)
    raise ValueError(f"bad address {text!r}: give one such as {_DEFAULT} or [::1]:7580")
