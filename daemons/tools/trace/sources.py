"""Where the datagrams of a trace come from: a capture, or the network."""

import contextlib
import select
import time
from collections.abc import Iterator
from io import BufferedReader

import click

from odsbus._errors import DecodeError, Error
from odsbus._requirements import check_kernel
from odsbus.transports.pgm import auxiliary, packets
from odsbus.transports.pgm.settings import EngineLimits
from odsbus.transports.security.key_exchange import KeyExchange
from odsbus.transports.udp.captured_frames import LINKS, Datagram, datagram_in
from odsbus.transports.udp.carrier import Group, UdpCarrier
from odsbus.transports.udp.interfaces import Interface
from odsbus.transports.udp.pcap import CaptureError, read_frames

_OPTION_FLAGS = 0x03

Timed = tuple[float | None, Datagram]


def is_pgm(datagram: Datagram) -> bool:
    """Our PGM header repeats the UDP port, which tells a bus's packets from others on any port."""
    data, port = datagram.data, datagram.port.to_bytes(2)
    if len(data) < 6 or data[4] > packets.SPMR or data[5] > _OPTION_FLAGS:
        return False
    return port == (data[:2] if data[4] in (packets.NAK, packets.SPMR) else data[2:4])


def from_file(name: str, group: Group | None) -> Iterator[Timed]:
    """`-` is standard input."""
    with open(0 if name == "-" else name, "rb") as file:
        try:
            yield from from_capture(file, group)
        except CaptureError as error:
            raise CaptureError(f"{'standard input' if name == '-' else name}: {error}") from None


def from_capture(file: BufferedReader, group: Group | None) -> Iterator[Timed]:
    frames = found = 0
    ports: set[int] = set()
    unknown_link = None
    for frame in read_frames(file):
        frames += 1
        if frame.link not in LINKS:
            unknown_link = frame.link
        elif datagram := datagram_in(frame.link, frame.data):
            if group is None and is_pgm(datagram):
                ports.add(datagram.port)
            if datagram.port in ports or group == (datagram.destination, datagram.port):
                found += 1
                yield frame.time, datagram
    if unknown_link is not None and not found:
        raise CaptureError(
            f"its frames are of link type {unknown_link}: capture on Ethernet, or on `any`"
        )
    if not found:
        raise CaptureError(f"none of its {frames} frames is a packet of {group or 'a bus'}")


def from_network(
    interface: Interface, group: Group, seconds: float, exchange: KeyExchange | None
) -> Iterator[Timed]:
    """Joins the group, and then prints `ready`. It sends only what the key exchange does."""
    if interface.problem:
        raise Error(f"cannot listen on {interface.name}: {interface.problem}")
    check_kernel()
    with contextlib.closing(UdpCarrier(interface, group, EngineLimits())) as carrier:
        click.echo("ready", err=True)
        until = time.monotonic() + seconds
        while (left_s := until - time.monotonic()) > 0:
            due_s = max(0.0, exchange.due_at - time.monotonic()) if exchange else 60
            select.select([carrier], [], [], min(left_s, due_s))
            now, datagrams = time.time(), carrier.receive()
            if exchange:
                carrier.send(_exchange_keys(exchange, datagrams, group.port))
            for data in datagrams:
                yield now, Datagram("", group.address, group.port, data, len(data), False)


def _exchange_keys(exchange: KeyExchange, datagrams: list[bytes], port: int) -> list[bytes]:
    now = time.monotonic()
    for data in datagrams:
        with contextlib.suppress(DecodeError):
            packet = packets.read_packet(data)
            if auxiliary.has_option(packet, auxiliary.KEY_EXCHANGE):
                exchange.handle_payload(packet.payload, packet.incarnation, now)
    if exchange.is_revoked:
        raise Error("the certificate in the identity file has been revoked, so it gets no key")
    payloads = exchange.poll_payloads(now) if now >= exchange.due_at else []
    return [
        auxiliary.write(auxiliary.KEY_EXCHANGE, exchange.incarnation, port, one) for one in payloads
    ]
