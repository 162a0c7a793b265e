"""`odsbus metrics`."""

import contextlib
import ipaddress
from pathlib import Path

import click

from odsbus._cli import usage_errors
from odsbus._cli.text import print_line
from odsbus._extras import needs_extra
from odsbus.daemons._service import config, host_name, lifecycle, logs
from odsbus.daemons._service.options import configured_server_options

_DEFAULT = "127.0.0.1:7580"


@click.command(short_help="Serve Prometheus metrics and a health check.")
@click.option(
    "--listen",
    metavar="ADDRESS:PORT",
    envvar="ODSBUS_METRICS_LISTEN",
    help=f"Where to serve. Default: {_DEFAULT}, which only this machine can reach.",
)
@click.option("--alert-rules", is_flag=True, help="Print the alert rules for Prometheus, and end.")
@configured_server_options
def metrics(
    listen: str | None,
    alert_rules: bool,
    socket: str | None,
    log_format: str | None,
    check: bool,
    **file: Path | None,
) -> None:
    """Serve this host's Prometheus metrics at /metrics, and its health at /health."""
    if alert_rules:
        print_line(Path(__file__).with_name("alerts.yml").read_text().rstrip("\n"))
        return
    document = config.load(file["config"], {"metrics": ["listen"]})
    address = document.table("metrics").only("listen").parsed("listen", _parse_address)
    with usage_errors("--listen: "):
        if listen is not None or address is None:
            address = _parse_address(_DEFAULT if listen is None else listen)
    style = logs.read_style(document, log_format)
    in_file = document.table("daemon").path("socket")
    with needs_extra("metrics", "the metrics server"):
        from odsbus.daemons.tools.metrics.server import serve
    if check:
        print_line("the configuration is good")
        return
    with lifecycle.running(style) as stopping:
        host_name.ask_daemon(socket or in_file)
        serve(address, socket or in_file, stopping)


def _parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    host = "127.0.0.1" if host in ("", "localhost") else host
    with contextlib.suppress(ValueError):
        ip = ipaddress.IPv6Address(host[1:-1]) if host[0] == "[" else ipaddress.IPv4Address(host)
        if 0 <= int(port) < 65536:
            return str(ip), int(port)
    raise ValueError(f"bad address {text!r}: give one such as {_DEFAULT} or [::1]:7580")
