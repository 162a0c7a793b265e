"""`odsbus status`."""

from collections.abc import Iterator
from typing import Any

import click

import odsbus
from odsbus._cli import socket_option
from odsbus._cli.text import counted, duration, print_line, to_json


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@socket_option
def status(as_json: bool, socket: str | None) -> None:
    """Show this host's view of the bus. Exits 1 with no daemon, or if a host is missing."""
    with odsbus.connect(socket=socket) as bus:
        report = bus.status()
    report["clients"] = [client for client in report["clients"] if client["name"] != bus.name]
    print_line(to_json(report) if as_json else "\n".join(_lines(report)))
    if report["missing"]:
        raise click.ClickException(
            f"missing: {', '.join(report['missing'])}. If a host is gone for good, "
            "`odsbus saved forget-host NAME` stops expecting it"
        )


def _lines(report: dict[str, Any]) -> Iterator[str]:
    counters = report["counters"]
    where = "local only" if report["local_only"] else f"{report['interface']} {report['address']}"
    uptime = duration(report["uptime_s"])
    yield f"host     {report['host']}, odsbus {report['version']}, up {uptime}"
    keys = " and ".join(report["keys"]) or "none"
    yield f"network  {where}, group {report['group'] or 'none'}, key {keys}"
    yield f"objects  {report['objects']} owned here, {report['watched_objects']} watched"
    yield f"packets  {counters['packets_sent']} sent, {counters['packets_received']} received"
    yield (
        f"repairs  {counters['repairs_sent']} sent, {counters['repairs_received']} received, "
        f"{counted(counters['unrepaired_losses'], 'loss')} beyond repair"
    )
    dropped = [
        f"{count} {name.removeprefix('dropped_').replace('_', ' ')}"
        for name, count in counters.items()
        if name.startswith("dropped_") and count
    ]
    if dropped:
        yield f"dropped  {', '.join(dropped)}"
    for trouble in report["troubles"]:
        yield f"TROUBLE  {trouble}"
    yield f"\nother hosts: {len(report['hosts'])}"
    for host in report["hosts"]:
        state = "up" if host["state"] == "up" else host["state"].upper()
        pace = ", OUT OF THE PACE" if host["state"] == "up" and not host["in_pace"] else ""
        who = f"{host['name']:<20} {host['address'] or '':<15}"
        yield f"  {who} {state} for {duration(host['for_s'])}{pace}"
    yield f"\nclients: {len(report['clients'])}"
    for client in report["clients"]:
        held = {
            "subscription": client["subscriptions"],
            "watch": client["watches"],
            "servant": client["servants"],
            "object": client["objects"],
        }
        counts = ", ".join(counted(count, noun) for noun, count in held.items() if count)
        slow = f", SLOW with {client['backlog_bytes']} bytes unread" if client["slow"] else ""
        yield f"  {client['name']:<20} pid {client['pid']:<11} {counts}{slow}".rstrip()
