"""tshark reads what real daemons send."""

import re
import struct
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from random import Random
from xml.etree import ElementTree

import pytest

from tests import needs
from tests.processes import PATIENCE_S, wait_until

SPM, ODATA, RDATA, NAK, NCF = "0x00", "0x04", "0x05", "0x08", "0x0a"
GOOD, BAD = "1", "0"
END_MARK = b"the capture ends here"
SEND_END_MARK = f"""
import socket, sys
socket.socket(type=socket.SOCK_DGRAM).sendto({END_MARK!r}, (sys.argv[1], 9))
"""


def dissect(capture):
    """For each datagram on the bus's port, the fields that tshark shows, and its options' names."""
    command = ["tshark", "-n", "-r", capture, "-d", "udp.port==7500,pgm", "-Y", "udp.port==7500"]
    command += ["-o", "pgm.check_checksum:TRUE", "-T", "pdml"]
    tree = ElementTree.fromstring(subprocess.run(command, capture_output=True, check=True).stdout)
    packets = []
    for packet in tree.iter("packet"):
        fields = [(field.get("name"), field.get("show", "")) for field in packet.iter()]
        labels = "\n".join(shown for name, shown in fields if not name)
        # Its guess, where the kernel has picked a source port near 33434. Other remarks stay.
        for _ in range(fields.count(("udp.possible_traceroute", ""))):
            fields.remove(("_ws.expert", ""))
        packets.append(dict(fields) | {"options": re.findall(r"Option: (\w+)", labels)})
    return packets


def faulty(packet):
    complaints = packet.keys() & {"_ws.malformed", "_ws.expert", "_ws.short"}
    return bool(complaints) or packet["pgm.hdr.cksum.status"] != GOOD


@pytest.fixture(params=["clear", "sealed"])
def traffic(request, lan, site, lan_daemon):
    """A capture of two daemons' whole lives, and the sender's address."""
    needs.programs("tshark", "dumpcap")
    if request.param == "sealed":
        site.use_key()
    sender, receiver = lan_daemon("sender"), lan_daemon("receiver")
    capture = Path(site.folder) / "bus.pcap"
    dumpcap = sender.spawn(["dumpcap", "-q", "-P", "-i", "eth0", "-f", "udp", "-w", capture])
    wait_until(lambda: "File:" in dumpcap.stderr)
    site.start(sender, receiver)
    messages, bus = receiver.connect().subscribe("radar"), sender.connect()

    def carry(value):
        bus.publish("radar", value)
        assert messages.get(PATIENCE_S).value == value

    receiver.node.lose(10)
    for size in range(0, 6000, 97):
        carry(Random(size).randbytes(size))
    receiver.node.drop(incoming="@th,96,8 4")  # Every ODATA, so that one NAK asks for many.
    carry(bytes(100_000))
    receiver.node.drop()
    bus.close()
    sender.stop()
    receiver.stop()
    sender.node.run(sys.executable, "-c", SEND_END_MARK, receiver.node.address)
    wait_until(lambda: END_MARK in capture.read_bytes())
    dumpcap.kill()
    readable = [text in capture.read_bytes() for text in (b"radar", Random(97).randbytes(97))]
    assert readable == [not site.key_options] * 2
    return capture, sender.node.address


def test_tshark_finds_no_fault_in_any_kind_of_packet(traffic):
    capture, sender = traffic
    packets = dissect(capture)
    assert [packet for packet in packets if faulty(packet)] == []

    by_type = defaultdict(list)
    for packet in packets:
        by_type[packet["pgm.hdr.type"]].append(packet)
    assert set(by_type) == {SPM, ODATA, RDATA, NAK, NCF}
    for kind, option in ((ODATA, "Fragment"), (NAK, "NakList"), (NCF, "NakList"), (SPM, "Fin")):
        assert {option in packet["options"] for packet in by_type[kind]} == {True, False}, kind
    totals = [int(packet.get("pgm.opts.fragment.total_length", 0)) for packet in by_type[RDATA]]
    assert 100_000 < max(totals) < 100_200
    assert all(packet["pgm.spm.path.ipv4"] == packet["ip.src"] for packet in by_type[SPM])
    naks = [packet for packet in by_type[NAK] if packet["ip.src"] != sender]
    asked = {(packet["pgm.nak.src.ipv4"], packet["pgm.nak.grp.ipv4"]) for packet in naks}
    assert asked == {(sender, "239.255.79.68")}

    # The check can fail: it finds the one packet that has a flipped byte.
    data = bytearray(capture.read_bytes())
    (first_frame_bytes,) = struct.unpack_from("=I", data, 24 + 8)
    data[24 + 16 + first_frame_bytes - 1] ^= 0xFF
    capture.write_bytes(data)
    first, *others = dissect(capture)
    assert faulty(first)
    assert first["pgm.hdr.cksum.status"] == BAD
    assert not any(map(faulty, others))
