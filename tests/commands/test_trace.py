"""`odsbus trace`: live, on what dumpcap and editcap write, and on captures that are broken."""

import gzip
import json
import lzma
import signal
import struct
import subprocess
from pathlib import Path
from random import Random

import pytest
from click.testing import CliRunner

import odsbus
from odsbus._cli import _odsbus
from odsbus._protocol import kinds, stamps
from odsbus._protocol.atomic_runs import atomically
from odsbus._protocol.records import Batch, claim_context, context, removed_context, stamp_context
from odsbus.transports.pgm import packets
from odsbus.transports.pgm.settings import EngineCounters
from odsbus.transports.security import keys
from odsbus.transports.security.sealing import Sealer
from tests import needs
from tests.commands.helpers import HOSTILE, HOSTILE_AS_JSON, finish
from tests.processes import PATIENCE_S, Daemon, read_until, wait_until

GROUP = bytes([239, 255, 79, 68])
ETHERNET = bytes(12) + b"\x08\x00"
NOON = 1_709_640_000


def trace(*words):
    return CliRunner().invoke(_odsbus, ["trace", *map(str, words)], catch_exceptions=False)


def decoded(*words):
    result = trace(*words, "--json")
    assert (result.exit_code, result.stderr) == (0, "")
    return [json.loads(line) for line in result.stdout.splitlines()]


def values(shown, subject):
    records = [record for packet in shown for record in packet.get("records", ())]
    return [record["value"] for record in records if record["subject"] == subject]


def data_packets(value, number=7):
    batch = Batch(bytes([kinds.BATCH_VERSION]))
    batch.add(kinds.MESSAGE, b"WX.wind", value, b"", b"met")
    return packets.write_data(1 << 62, 7500, number, number, batch.take(), 1472)


def udp(data, port=7500):
    return struct.pack("!HHHH", 40000, port, 8 + len(data), 0) + data


def ipv4(data, flags=0):
    head = struct.pack("!BBHHHBBH", 0x45, 0, 20 + len(data), 0, flags, 1, 17, 0)
    return head + bytes([10, 0, 0, 1]) + GROUP + data


def pcap(frames, link=1, order="<"):
    parts = [struct.pack(f"{order}IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, link)]
    for frame in frames:
        parts += [struct.pack(f"{order}IIII", NOON, 250_000, len(frame), len(frame)), frame]
    return b"".join(parts)


def pcapng(frames, order="<"):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        size = struct.pack(f"{order}I", 12 + len(body))
        return struct.pack(f"{order}I", kind) + size + body + size

    parts = [block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1))]
    parts.append(block(1, struct.pack(f"{order}HHI", 147, 0, 0)))
    parts.append(block(1, struct.pack(f"{order}HHIHHB3xHHq", 1, 0, 0, 9, 1, 0x82, 14, 8, NOON)))
    for frame in frames:
        parts.append(
            block(6, struct.pack(f"{order}IIIII", 1, 0, 1, len(frame), len(frame)) + frame)
        )
    return b"".join(parts)


def framed(datagrams):
    return [ETHERNET + ipv4(udp(datagram)) for datagram in datagrams]


@pytest.fixture
def capture(tmp_path):
    def write(data):
        (tmp_path / "bus.pcap").write_bytes(data)
        return tmp_path / "bus.pcap"

    return write


def test_a_live_trace_opens_sealed_packets_and_keeps_values_text(site):
    site.use_key()
    host = site.daemon("alpha", discovery_s=0).start()
    opened = host.command("trace", *site.key_options, "--subject", "WX.>", "--count", "1")
    closed = host.command("trace", "--type", "data", "--host", "alpha", "--count", "1")
    short = host.command("trace", "--type", "nak", "--count", "1", "--timeout", "0.1")
    wait_until(lambda: opened.stderr == closed.stderr == "ready\n")
    bus = host.connect("met")
    bus.publish("ATIS.EDDF", "Kilo")
    bus.publish("WX.wind", HOSTILE)
    status, (_, record), _ = finish(opened)
    assert (status, record) == (0, f"    message WX.wind from met {HOSTILE_AS_JSON}")
    status, [line], _ = finish(closed)
    assert status == 0 and "give its --key-file" in line
    status, _, stderr = finish(short)
    assert status == 1 and "only 0 of 1 packets" in stderr


def test_real_captures_of_a_sealed_bus_agree_with_tshark_in_every_format(site, lan, lan_daemon):
    needs.programs("dumpcap", "editcap", "tshark")
    site.use_key()
    sender = Daemon.on_node(site, "sender", lan.node(offload=True))
    receiver = lan_daemon("receiver")
    joined, alone = Path(site.folder) / "any.pcapng", Path(site.folder) / "wire.pcap"
    lan._ip(sender.node.switch, f"link set {receiver.node.port} gso_max_segs 1")
    captures = [
        sender.spawn(["dumpcap", "-q", "-i", "any", "-f", "udp and outbound", "-w", joined]),
        receiver.spawn(["dumpcap", "-q", "-P", "-i", "eth0", "-f", "udp", "-w", alone]),
    ]
    wait_until(lambda: all("File:" in one.stderr for one in captures))
    site.start(sender, receiver)
    bus, display = sender.connect("fdps"), receiver.connect()
    large, messages = "runway " * 3000, display.subscribe("radar")
    receiver.node.drop(incoming="udp length > 1000 numgen inc mod 1000 == 3")
    bus.publish("radar", large)
    assert messages.get(PATIENCE_S).value == large
    bus.publish("WF.step", "pushback", certified=True, require_listener=False)
    for number in range(100):
        bus.domain("FRA").create(f"FDS.LH{number}", {"CTD": "12:30"})
    read_until(display.domain("FRA").watch("FDS.>"), odsbus.Synced)
    sender.stop()
    for path, process in zip((joined, alone), captures, strict=True):
        wait_until(lambda path=path: '"final": true' in trace(path, "--json").stdout)
        process.signal(signal.SIGTERM)
        process.wait()

    shown = decoded(alone, *site.key_options)
    assert not [packet for packet in shown if "problem" in packet]
    assert values(shown, "radar") == values(decoded(joined, *site.key_options), "radar") == [large]
    # After a repair, a sender that pauses repeats its last packet, which may be this one.
    sent, *repeats = (packet for packet in shown if values([packet], "WF.step"))
    assert (sent["type"], values([sent], "WF.step")) == ("data", ["pushback"])
    for repeat in repeats:
        assert repeat["type"] == "repair"
        assert (repeat["number"], repeat["records"]) == (sent["number"], sent["records"])
    records = [record for packet in shown for record in packet.get("records", ())]
    assert sum(record.get("within") == "packed" for record in records) >= 100
    # Joining can cost a repair too, so look for that of the large message's dropped fragment.
    fragments = {packet["number"] for packet in shown if "fragment" in packet}
    nak = next(one for one in shown if one["type"] == "nak" and fragments & {*one["numbers"]})
    repair = next(
        one for one in shown if one["type"] == "repair" and one["number"] in nak["numbers"]
    )
    assert (nak["host"], nak["of"], repair["host"]) == ("receiver", "sender", "sender")
    assert "LH" not in trace(alone).stdout

    command = ["tshark", "-r", alone, "-d", "udp.port==7500,pgm", "-T", "fields"]
    command += ["-e", "pgm.hdr.type", "-e", "ip.src"]
    rows = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    numbers = {"heartbeat": 0, "data": 4, "repair": 5, "nak": 8, "ncf": 10}
    assert rows == [f"{numbers[one['type']]:#04x}\t{one['address']}" for one in shown]
    for form in "pcapng", "nsecpcap", "modpcap":
        subprocess.run(["editcap", "-F", form, alone, joined], check=True)
        assert decoded(joined, *site.key_options) == shown


IPV6 = struct.pack("!IHBB", 6 << 28, 0, 0, 1) + bytes(15) + b"\x01" + b"\xff" * 16
ONE = udp(data_packets(12)[0])


@pytest.mark.parametrize(
    "data",
    [
        pcap([ETHERNET + ipv4(ONE) + b"FCS!"], order=">"),
        pcap([bytes(12) + b"\x88\xa8\0\1\x81\0\0\2\x08\0" + ipv4(ONE)]),
        pcap([bytes(12) + b"\x86\xdd" + IPV6 + b"\x11" + bytes(7) + ONE]),
        pcap([b"\2\0\0\0" + ipv4(ONE)], link=0),
        pcap([ipv4(udp(b"a name server's question", 53)), ipv4(ONE)], link=101),
        pcap([b"\x08\0" + bytes(18) + ipv4(ONE)], link=276),
        gzip.compress(pcap([ETHERNET + ipv4(ONE)])),
        pcapng([], order="<") + pcapng([ETHERNET + ipv4(ONE)], order=">"),
    ],
    ids=["big-endian", "VLANs", "IPv6", "BSD", "raw", "any", "gzip", "two sections"],
)
def test_each_kind_of_capture_gives_the_same_packet(capture, data):
    (packet,) = decoded(capture(data))
    assert packet["time"] == {"$time": "2024-03-05T12:00:00.250000+00:00"}
    assert values([packet], "WX.wind") == [12]


def test_fragments_in_any_order_or_in_one_frame_make_their_batch_and_holes_show(capture):
    first, second, third = data_packets("x" * 4000)
    assert values(decoded(capture(pcap(framed([first + second + third])))), "WX.wind") == [
        "x" * 4000
    ]
    shown = decoded(capture(pcap(framed([first, third, third, packets.write_repair(second, 7)]))))
    assert [(one["unseen"], len(one["records"])) for one in shown] == [
        (0, 0),
        (1, 0),
        (0, 0),
        (0, 1),
    ]


def test_packets_that_cannot_be_read_say_why(capture, tmp_path):
    key = keys.generate(tmp_path / "bus.key")
    (plain,) = data_packets(12)
    (sealed,) = Sealer([key], EngineCounters(), 2, Random(1)).seal([plain])
    head, payload = packets.split(sealed)
    forged = packets.join(head, payload[:-1] + bytes([payload[-1] ^ 1]))
    frames = framed([sealed, forged, plain, sealed[:-1] + bytes([sealed[-1] ^ 1])])
    frames += [frames[0][:-5], ETHERNET + ipv4(udp(sealed)[:40], flags=0x2000)]
    good, *bad = decoded(capture(pcap(frames)), "--key-file", tmp_path / "bus.key")
    assert (values([good], "WX.wind"), good["key"]) == ([12], key.id.hex())
    causes = ["forged", "not sealed", "checksum", "use -s 0", "IP has fragmented"]
    assert all(cause in one["problem"] for cause, one in zip(causes, bad, strict=True))
    assert "records" not in bad[0]


WHOLE = pcap(framed(data_packets(12) * 2))


@pytest.mark.parametrize(
    ("data", "packets_shown", "cause"),
    [
        (b"", 0, "it is empty"),
        (b"12:00:00 IP 10.0.0.1 > 239.255.79.68: UDP\n", 0, "not a pcap or pcapng file"),
        (lzma.compress(WHOLE), 0, "packed with xz"),
        (WHOLE.decode("latin-1").encode("utf-16"), 0, "saved as text"),
        (WHOLE[:-3], 1, "cut short after frame 1"),
        (gzip.compress(WHOLE)[:-4], 2, "cut short after frame 2"),
        (WHOLE + b"\xff" * 16, 2, "damaged after frame 2"),
        (pcapng(framed(data_packets(12)))[:-1] + b"\x01", 0, "two lengths differ"),
        (pcap([bytes(60)], link=127), 0, "link type 127"),
        (pcap([ETHERNET + ipv4(udp(b"question", 53))]), 0, "none of its 1 frames"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_capture_is_read_as_far_as_it_goes(capture, data, packets_shown, cause):
    result = trace(path := capture(data), "--json")
    assert (result.exit_code, len(result.stdout.splitlines())) == (1, packets_shown)
    assert f"{path}: " in result.stderr and cause in result.stderr


def test_no_damage_to_a_capture_or_a_packet_gives_a_traceback(capture):
    rng, originals = (
        Random(1),
        data_packets({"dir": 250, "gusts": [1.5]}) + data_packets("x" * 1600),
    )

    def damaged(data):
        data = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(min(len(data), 200))] = rng.choice([0, 1, 255, rng.getrandbits(8)])
        return bytes(data)

    # With its checksum made good, so that the damage reaches the records.
    hurt = [damaged(rng.choice(originals)) for _ in range(1000)]
    path = capture(pcap(framed(packets.join(one, b"") for one in hurt)))
    assert len(decoded(path, "--group", "239.255.79.68:7500")) >= len(hurt)
    assert trace(path).exit_code == 0
    files = [damaged(write(framed(originals))) for write in (pcap, pcapng) for _ in range(60)]
    assert {trace(capture(data)).exit_code for data in files} == {0, 1}


def test_an_objects_records_show_their_stamps_removals_and_reasons(capture):
    batch, noon = Batch(bytes([kinds.BATCH_VERSION])), NOON * 10**6
    claim = kinds.Claim(1, status=kinds.MARKED, owner="met", reason="iced\n", interval_s=2)
    state = stamp_context(stamps.pack([7, noon, noon + 10**6])) + claim_context(claim)
    change = stamp_context(stamps.pack([8, noon])) + removed_context(["gust"])
    change += context(kinds.KEEPS_STATUS_CONTEXT, b"")
    with atomically(batch):
        batch.add(kinds.STATE, b"ODS.FRA.create.WX", {"kt": 1, "gust": 2}, state, b"")
        batch.add(kinds.UPDATE, b"ODS.FRA.modify.WX.special", {"gust": None}, change, b"")
    path = capture(pcap(framed(packets.write_data(1 << 62, 7500, 7, 7, batch.take(), 1472))))
    assert [line.strip() for line in trace(path).stdout.splitlines()[1:]] == [
        "atomic_begin",
        'state ODS.FRA.create.WX (marked stale by its owner: "iced\\n") {"kt": 1, "gust": 2} '
        "[owner met, expected every 2 s, revision 7]",
        'update ODS.FRA.modify.WX.special {"gust": null} '
        "[removes gust, keeps its status, revision 8, at 2024-03-05T12:00:00.000000Z]",
        "atomic_end",
    ]
    times = decoded(path)[0]["records"][1]["times"]
    assert "12:00:00" in str(times["kt"]) and "12:00:01" in str(times["gust"])
