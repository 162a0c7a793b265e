"""What a daemon does with stray datagrams, small buffers and clients that talk nonsense."""

import os
import socket
from contextlib import contextmanager
from pathlib import Path
from random import Random

import pytest

from odsbus._protocol import frames, kinds
from odsbus._protocol.records import Batch
from odsbus.transports.pgm import packets
from tests.processes import PATIENCE_S, wait_until


@contextmanager
def on_the_group(site):
    """A socket on the site's loopback group, and the group's address."""
    address = site.group.partition(":")[0]
    loopback = socket.inet_aton("127.0.0.1")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as member:
        member.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        member.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, loopback)
        member.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 0)
        member.setsockopt(
            socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton(address) + loopback
        )
        member.bind((address, site.port))
        member.settimeout(PATIENCE_S)
        yield member, (address, site.port)


def test_stray_datagrams_are_counted_and_dropped_while_delivery_goes_on(site):
    near, far = site.hosts("a", "b")
    bus, messages = near.connect(), far.connect().subscribe("a")
    with on_the_group(site) as (member, group):
        real = member.recv(65535)
        stranger = "dropped_wrong_key" if site.key_options else "dropped_unjoined"
        strays = {
            "dropped_malformed": [
                b"",
                real[:10],
                real[:-1],
                b"GET / HTTP/1.1\r\n\r\n",
                bytes(9000),
            ],
            "dropped_foreign": packets.write_data(1, site.port ^ 1, 0, 0, b"another bus", 1472),
            stranger: packets.write_data(1, site.port, 0, 0, b"a stranger", 1472),
        }
        before = far.status()["counters"]
        for number, stray in enumerate(one for group in strays.values() for one in group):
            member.sendto(stray, group)
            bus.publish("a", number)
            assert messages.get(PATIENCE_S).value == number
    after = far.status()["counters"]
    assert {name: after[name] - before[name] for name in strays} == {
        name: len(sent) for name, sent in strays.items()
    }


def test_late_packets_of_a_hosts_earlier_run_are_ignored(site):
    near, far = site.hosts("a", "b")
    messages = far.connect().subscribe("a")
    with on_the_group(site) as (member, group):
        with near.connect("fdps") as bus:
            bus.publish("a", "old news")
            bus.flush(PATIENCE_S)
        member.sendto(b"the end", group)
        recorded = list(iter(lambda: member.recv(65535), b"the end"))
        assert any(datagram[4] == packets.ODATA for datagram in recorded)
        near.kill()
        bus = near.start().connect("fdps")
        bus.publish("a", "first of the new run")
        bus.flush(PATIENCE_S)
        for datagram in recorded:
            member.sendto(datagram, group)
    bus.publish("a", "second")
    events = [messages.get(PATIENCE_S) for _ in range(4)]
    assert [getattr(event, "value", event.kind) for event in events] == [
        "old news",
        "gap",
        "first of the new run",
        "second",
    ]


def test_a_clamped_buffer_gives_a_warning_that_names_the_sysctl(site):
    wanted = 2 * int(Path("/proc/sys/net/core/rmem_max").read_text())
    host = site.daemon("a", socket_buffer_bytes=wanted).start()
    cure = f"sysctl -w net.core.rmem_max={wanted}"
    wait_until(lambda: cure in host.process.stderr)
    assert cure in host.status()["troubles"][0]


def test_a_burst_many_times_the_size_of_a_small_buffer_arrives(site):
    near, far = site.start(site.daemon("a"), site.daemon("b", socket_buffer_bytes=32_768))
    bus, messages = near.connect(), far.connect().subscribe("a")
    burst = [os.urandom(1000) for _ in range(2000)]
    for value in burst:
        bus.publish("a", value)
    assert [messages.get(PATIENCE_S).value for _ in burst] == burst


def hello(**changes):
    fields = {"version": 1, "name": "raw", "session": 1, "pid": 0}
    return frames.control(
        "hello", **fields | changes, named=False, returning=False, restoring=False
    )


def data(kind, subject, value=None):
    batch = Batch()
    batch.add(kind, subject, value)
    return frames.frame(frames.DATA, batch.take())


def last_words(host, sent):
    """Send, and return the control frames that come until the daemon hangs up."""
    with socket.socket(socket.AF_UNIX) as raw:
        raw.settimeout(PATIENCE_S)
        raw.connect(host.socket)
        raw.sendall(sent)
        framer, said = frames.Framer(), []
        while received := raw.recv(65536):
            said += [frames.read_control(body) for _, body in framer.feed(received)]
    return said


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "too large"),
        (hello(version=99), "version 99"),
        (hello(name=""), "bad name"),
        (frames.control("status", id=1), "hello must come first"),
        (hello() + data(kinds.MESSAGE, b"_ODS.host.down"), "belong to the bus"),
        (hello() + data(kinds.MESSAGE, b"a.*"), "wildcards"),
        (hello() + data(kinds.CREATE, b"ODS.FRA.create.F", [1]), "not a dict"),
        (hello() + data(kinds.SNAPSHOT_END, b""), "not known here"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_client_that_breaks_the_protocol_is_told_why_and_others_go_on(host, sent, words):
    bus = host.connect()
    messages = bus.subscribe(">")
    assert words in last_words(host, sent)[-1]["reason"]
    bus.publish("a", "still here")
    assert messages.get(PATIENCE_S).value == "still here"


def test_damaged_conversations_never_stop_the_daemon(host):
    spec = {"kind": "watch", "domain": "FRA", "pattern": ">", "attributes": ["n"]}
    spec |= {"max_rate": 5.0, "max_age": "lease"}
    conversation = [
        frames.control("open", channel=1, spec=spec, seeded=True, late=False, replaces=0),
        frames.control("seed", channel=1, tags=["G"], claims=bytes(kinds.CLAIM_BYTES), last=True),
        data(kinds.CREATE, b"ODS.FRA.create.F", {"n": 1}),
        data(kinds.SET, b"ODS.FRA.modify.F.n", [2]),
        data(kinds.MESSAGE, b"a.b", {"n": "text"}),
        data(kinds.PURGE, b"", "FRA.>"),
        data(kinds.FLUSH, b"", 7),
        frames.control("credit", channel=1, records=1, size=1),
        frames.control("close", channel=1, spec=spec),
    ]
    rng, bus = Random(0), host.connect()
    bus.subscribe(">", callback=lambda event: None)
    bus.domain("FRA").watch(callback=lambda event: None)
    for session in range(1, 1000):
        damaged = bytearray(b"".join(conversation))
        for _ in range(rng.randint(1, 3)):
            damaged[rng.randrange(len(damaged))] = rng.choice([0, 1, 255, rng.randrange(256)])
        with socket.socket(socket.AF_UNIX) as raw:
            raw.connect(host.socket)
            raw.sendall(hello(session=session) + damaged)
        assert bus.status()["host"] == "alpha"
    assert bus.status()["counters"]["records_published"] > 1000


def test_a_value_that_can_be_read_but_not_written_again_shows_its_object_as_stale(host):
    subject, typecode, too_large = b"ODS.FRA.modify.F.n", bytes([24, 0, 0, 0]), b"\xff" * 8
    record = (
        bytes([kinds.SET, 2, len(subject)]) + subject + b"\x04" + typecode + b"\x08" + too_large
    )
    with socket.socket(socket.AF_UNIX) as raw:
        raw.connect(host.socket)
        raw.sendall(hello() + data(kinds.CREATE, b"ODS.FRA.create.F", {}))
        raw.sendall(frames.frame(frames.DATA, record))
        wait_until(lambda: host.status()["counters"]["records_published"] == 2)
        assert host.connect().domain("FRA").watch().get(PATIENCE_S).stale
