"""Our engine among plain PGM hosts. Usage: engine_peer.py ADDRESS GROUP PORT FIRST_NUMBER

Sends each line of hex on stdin as one payload, and prints each payload that arrives as one.
Changes of membership are printed by name. At the end of stdin it prints its counters.
"""

import dataclasses
import json
import os
import select
import socket
import sys
import time
from random import Random

from odsbus.transports.pgm.control_packets import Identity, NetworkPath
from odsbus.transports.pgm.engine import Engine, new_incarnation
from odsbus.transports.pgm.events import Delivered
from odsbus.transports.pgm.settings import EngineLimits

PACKET_BYTES = 1000 - 28  # OpenPGM reads no more than its own MTU.


def open_socket(path):
    """Bound to every address, since OpenPGM sends its NAKs by unicast."""
    network = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    network.bind(("", path.port))
    network.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, path.group + path.address)
    network.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, path.address)
    network.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_LOOP, 0)
    return network


def serve(engine, network, destination):
    unfinished = b""
    while True:
        wait_s = max(0, engine.poll_deadline() - time.monotonic())
        readable, _, _ = select.select([network, 0], [], [], wait_s)
        now = time.monotonic()
        if network in readable:
            engine.handle_datagram(network.recv(65535), now)
        if 0 in readable:
            if not (text := os.read(0, 65536)):
                return
            *lines, unfinished = (unfinished + text).split(b"\n")
            for line in lines:
                engine.send(bytes.fromhex(line.decode()))
        for event in engine.poll_events(now):
            print(event.payload.hex() if isinstance(event, Delivered) else event.change.name)
        for datagram in engine.poll_datagrams(now):
            network.sendto(datagram, destination)


def main(address, group, port, first_number):
    rng = Random(1)
    path = NetworkPath(
        socket.inet_aton(address), socket.inet_aton(group), int(port), PACKET_BYTES, 64
    )
    engine = Engine(
        Identity(new_incarnation(rng), 1, "ours"),
        path,
        EngineLimits(),
        rng,
        time.monotonic(),
        first_number=int(first_number),
        accept_plain=True,
    )
    with open_socket(path) as network:
        serve(engine, network, (group, path.port))
    print(json.dumps(dataclasses.asdict(engine.counters)))


if __name__ == "__main__":
    main(*sys.argv[1:])
