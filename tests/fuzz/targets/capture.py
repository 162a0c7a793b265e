"""What `odsbus trace` reads: a capture, or a packet or records that are put in one."""

import gzip
import io
import json
import re

from odsbus._protocol.kinds import BATCH_PREFIX
from odsbus._protocol.values.json_form import to_json
from odsbus.daemons.tools.trace.decoding import Decoder
from odsbus.daemons.tools.trace.lines import lines_of
from odsbus.daemons.tools.trace.sources import from_capture
from odsbus.transports.pgm import packets
from odsbus.transports.udp.pcap import CaptureError
from tests.codec.checksum import with_checksum
from tests.codec.test_bad_input import PACKETS
from tests.commands.test_trace import framed, pcap, pcapng
from tests.fuzz.mutation import changed_bytes, changed_records
from tests.fuzz.script import bodies_in
from tests.fuzz.targets import stream

_FILE, _PACKET, _RECORDS = b"f", b"p", b"r"
_CONTROL = re.compile("[\\x00-\\x1f\\x7f-\\x9f]")


def seeds():
    by_first_kind = {
        batch[1]: batch[1:] for seed in stream.seeds() for batch in bodies_in(seed) if batch
    }
    frames = framed(_packets_of(max(by_first_kind.values(), key=len))[:2] + PACKETS[-2:])
    files = [pcap(frames), pcap(frames, order=">"), pcapng(frames)]
    return [
        *(_FILE + file for file in (*files, gzip.compress(files[0], mtime=0))),
        *(_PACKET + packet for packet in PACKETS[-2:]),
        *(_RECORDS + records for records in by_first_kind.values()),
    ]


def mutate(data, rng):
    return data[:1] + (changed_records if data[:1] == _RECORDS else changed_bytes)(data[1:], rng)


def _packets_of(records):
    return packets.write_data(1, 7500, 0, 0, BATCH_PREFIX + records, 548)


def run(data):
    form, file = data[:1], data[1:]
    if form == _RECORDS:
        file = pcap(framed(_packets_of(file)))
    elif form == _PACKET:
        file = pcap(framed([with_checksum(file.ljust(8))]))
    decoder, is_sound = Decoder([], {}), True
    try:
        for timed in from_capture(io.BufferedReader(io.BytesIO(file)), None):
            for packet in decoder.decode(*timed):
                is_sound &= "problem" not in packet
                assert json.loads(to_json(packet))["type"] == packet["type"]
                for line in lines_of(packet):
                    assert not _CONTROL.search(line), f"{line!r} could drive the terminal"
    except CaptureError:
        return False
    return is_sound
