"""`odsbus trace`."""

import itertools
import math
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

import odsbus
from odsbus._cli import file_option, json_option, seconds_option, socket_option, usage_errors
from odsbus._cli.text import print_line
from odsbus._protocol.subjects import check_pattern, covers
from odsbus._protocol.values.json_form import to_json

_GROUP = "239.255.79.68:7500"
_TYPES = ("heartbeat", "data", "repair", "nak", "ncf", "supervision", "keys", "malformed")

_Packet = dict[str, Any]


@click.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, allow_dash=True))
@file_option("--key-file", help="Open sealed packets.")
@file_option("--identity-file", help="Fetch the keys of a bus with certificates, while listening.")
@click.option("--interface", metavar="NAME|ADDRESS", help="Where to listen. Default: the daemon's.")
@click.option("--group", metavar="ADDRESS:PORT", help="Default: the daemon's; in a FILE, any.")
@click.option("--subject", metavar="PATTERN", help="Only records with such a subject.")
@click.option("--host", "hosts", metavar="NAME", multiple=True, help="Only packets from this host.")
@click.option("--type", "types", type=click.Choice(_TYPES), multiple=True, help="Only these.")
@click.option("--count", type=click.IntRange(1, sys.maxsize), metavar="N", help="End after N.")
@seconds_option("--timeout", help="Listen for this long.")
@json_option
@socket_option
def trace(
    file: str | None,
    key_file: Path | None,
    identity_file: Path | None,
    interface: str | None,
    group: str | None,
    subject: str | None,
    hosts: tuple[str, ...],
    types: tuple[str, ...],
    count: int | None,
    timeout: float | None,
    as_json: bool,
    socket: str | None,
) -> None:
    """Decode the bus's packets: live, or from a pcap or pcapng FILE (- for standard input)."""
    # Imported here, so that `odsbus --help` stays quick.
    from odsbus.daemons.tools.trace.decoding import Decoder
    from odsbus.daemons.tools.trace.lines import lines_of
    from odsbus.daemons.tools.trace.sources import from_file, from_network
    from odsbus.transports.security import keys
    from odsbus.transports.security.identity import load_identity
    from odsbus.transports.udp import carrier, interfaces

    with usage_errors():
        pattern = None if subject is None else check_pattern(subject)
    if file is not None and (interface or timeout is not None):
        raise click.UsageError("--interface and --timeout are for listening, and not for a FILE")
    if file is not None and identity_file:
        raise click.UsageError(
            "an identity file opens no FILE, since hosts never store their keys: trace the bus live"
        )
    bus_keys = keys.load(key_file) if key_file else []
    shown, names = 0, dict[int, str]()
    if file is None and not (interface and group):
        interface, group, names = _daemon_defaults(interface, group, socket)
    decoder = Decoder(bus_keys, names)
    exchange = decoder.fetch_keys(load_identity(identity_file)) if identity_file else None
    with usage_errors():
        if file is None:
            joined = carrier.parse_group(group or _GROUP)
            listen_s = math.inf if timeout is None else timeout
            source = from_network(
                interfaces.find(interface, joined.version), joined, listen_s, exchange
            )
        else:
            source = from_file(file, carrier.parse_group(group) if group else None)
    packets = (packet for timed in source for packet in decoder.decode(*timed))
    for packet in itertools.islice(_filtered(packets, pattern, hosts, types), count):
        print_line(to_json(packet) if as_json else "\n".join(lines_of(packet)))
        shown += 1
    if file is None and count and shown < count:
        raise click.ClickException(f"only {shown} of {count} packets came within {timeout:g} s")


def _daemon_defaults(
    interface: str | None, group: str | None, socket: str | None
) -> tuple[str | None, str | None, dict[int, str]]:
    """The daemon's interface and group, unless given, and its host names by incarnation."""
    try:
        with odsbus.connect(socket=socket) as bus:
            status = bus.status()
    except odsbus.NoDaemon as error:
        if interface or group:
            return interface, group, {}
        raise odsbus.NoDaemon(f"{error}. Or give --interface and --group, or a FILE") from None
    if not (status["interface"] or interface or group):
        where = "NATS" if status.get("carrier") == "nats" else "no network"
        raise click.ClickException(f"the daemon uses {where}, so there are no UDP packets to trace")
    names = {int(host["run"], 16): host["name"] for host in status["hosts"]}
    names[int(status["run"], 16)] = status["host"]
    its_group = status["group"] if status["interface"] else None
    return interface or status["interface"], group or its_group, names


def _filtered(
    packets: Iterable[_Packet], pattern: bytes | None, hosts: Iterable[str], types: Iterable[str]
) -> Iterator[_Packet]:
    warned = False
    for packet in packets:
        kind = "malformed" if packet["type"] == "cut" else packet["type"]
        if (hosts and packet["host"] not in hosts) or (types and kind not in types):
            continue
        if pattern is None:
            yield packet
        elif "records" in packet:
            named = [one for one in packet["records"] if one["subject"]]
            if records := [one for one in named if covers(pattern, one["subject"].encode())]:
                yield packet | {"records": records}
        elif kind in ("data", "repair") and not warned:
            warned = True
            text = f"packets sealed with the key {packet['key']} are left out: give its --key-file"
            text += ", or an --identity-file. With that, keys take a moment to arrive"
            click.echo(text, err=True)
