"""Real daemons with keys."""

import contextlib
import signal
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import odsbus
from odsbus.transports.pgm import control_packets, packets
from odsbus.transports.security import keys
from tests.commands.helpers import finish
from tests.daemon.test_bad_input import on_the_group
from tests.processes import PATIENCE_S, Daemon, read_until, wait_until

STREAM = """
import itertools, odsbus, select, sys
with odsbus.connect() as bus:
    for number in itertools.count():
        bus.publish("n", number)
        if select.select([sys.stdin], [], [], 0.001)[0]:
            break
    bus.publish("n", "end")
    bus.flush()
"""


def keyed(site, name, text):
    daemon = Daemon(site, name, ["--group", site.group])
    daemon.key_file = daemon.folder / "bus.key"
    daemon.key_file.touch(0o600)
    daemon.key_file.write_text(text)
    daemon._options += ["--key-file", daemon.key_file]
    return daemon


def new_key(site, name):
    """The file's text, and the fingerprint."""
    path = Path(site.folder) / name
    fingerprint = keys.generate(path).id.hex()
    return path.read_text(), fingerprint


def test_keygen_writes_a_private_file_and_never_overwrites(site):
    path = Path(site.folder) / "new.key"
    command = [sys.executable, "-m", "odsbus", "keygen", path]
    (fingerprint,) = finish(site.spawn(command)).lines
    text = path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    again = finish(site.spawn(command))
    assert (again.status, "never overwritten" in again.stderr, path.read_text()) == (1, True, text)
    daemon = keyed(site, "alpha", f"\ufeff# The tower's\r\n\r\n {text.strip()} \r\n").start()
    assert daemon.ready_line.endswith(f", key {fingerprint}")
    assert f"key {fingerprint}" in finish(daemon.command("status")).lines[1]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda path: path.chmod(0o640), "chmod 600"),
        (lambda path: path.unlink(), "cannot read the key file"),
        (lambda path: path.write_text("# nothing\n"), "must hold 1 to 8 keys"),
        (lambda path: path.write_text("\nhunter2\n"), "line 2 is not a key"),
        (lambda path: path.write_text(path.read_text()[:30]), "line 1 is cut short"),
        (lambda path: path.write_text("odsbus-key-2 AAAA"), "a later release"),
    ],
)
def test_a_bad_key_file_is_refused_without_being_quoted(site, change, said):
    text, _ = new_key(site, "key")
    daemon = keyed(site, "alpha", text)
    change(daemon.key_file)
    status, _, stderr = finish(daemon.launch().process)
    assert (status, said in stderr) == (1, True), stderr
    assert "hunter2" not in stderr
    assert text[13:25] not in stderr


def test_hosts_with_the_wrong_key_or_none_are_named_and_get_nothing(site):
    (right, _), (wrong, fingerprint) = new_key(site, "right"), new_key(site, "wrong")
    near, far = site.start(keyed(site, "near", right), keyed(site, "far", right))
    others = [keyed(site, "stray", wrong), Daemon(site, "bare", ["--group", site.group])]
    inboxes = [host.connect().subscribe("a") for host in (far, *map(Daemon.start, others))]
    wait_until(lambda: all(len(host.status()["troubles"]) == 3 for host in others))
    wait_until(lambda: len(near.status()["troubles"]) == 2)
    said = "\n".join(finish(near.command("status")).lines)
    for text in (said, near.process.stderr):
        assert f"stray at 127.0.0.1 has the key {fingerprint}" in text
        assert "bare at 127.0.0.1 has no key" in text
    with near.connect() as bus:
        bus.publish("a", 1)
    assert inboxes[0].get(PATIENCE_S).value == 1
    for host, inbox in zip(others, inboxes[1:], strict=True):
        assert host.status()["hosts"] == []
        host.connect().publish("a", "own")
        assert inbox.get(PATIENCE_S).value == "own"


def test_keys_change_on_a_running_bus_without_loss(site):
    (old, old_print), (new, new_print) = new_key(site, "old"), new_key(site, "new")
    hosts = site.start(keyed(site, "near", old), keyed(site, "far", old))
    messages, got = hosts[1].connect().subscribe("n"), []
    publisher = hosts[0].python(STREAM)
    steps = [
        (old + new, [old_print, new_print]),
        (new + old, [new_print, old_print]),
        (new, [new_print]),
    ]
    for text, fingerprints in steps:
        for host in hosts:
            host.key_file.write_text(text)
            host.process.signal(signal.SIGHUP)
            wait_until(lambda: host.status()["keys"] == fingerprints)  # noqa: B023
            got += [messages.get(PATIENCE_S).value for _ in range(100)]
    hosts[0].key_file.write_text("damaged")
    hosts[0].process.signal(signal.SIGHUP)
    wait_until(lambda: "The old keys stay in use" in "".join(hosts[0].status()["troubles"]))
    publisher.tell()
    got += iter(lambda: messages.get(PATIENCE_S).value, "end")
    assert got == list(range(len(got)))
    assert [host.status()["counters"]["dropped_wrong_key"] for host in hosts] == [0, 0]


def test_a_recording_delivers_nothing_to_its_own_audience_or_to_a_fresh_daemon(site):
    site.use_key()
    with on_the_group(site) as (member, group):
        near, far = site.hosts("near", "far")
        messages = far.connect().subscribe("a")
        with near.connect() as bus:
            bus.domain("FRA").create("F", {"n": 1})
            bus.publish("a", "once")
        assert messages.get(PATIENCE_S).value == "once"
        near.stop()
        recording = []
        member.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                recording.append(member.recv(65535))

        def play_to(host, counter):
            for datagram in recording:
                member.sendto(datagram, group)
            wait_until(lambda: host.status()["counters"][counter] > 0)
            host.connect().publish("a", "the end")

        play_to(far, "dropped_replayed")
        assert messages.get(PATIENCE_S).value == "the end"
        far.kill()
        fresh = site.daemon("fresh", lease_s=1.5).start()
        bus = fresh.connect()
        messages, watch = bus.subscribe("a"), bus.domain("FRA").watch()
        read_until(watch, odsbus.Synced)
        play_to(fresh, "dropped_unjoined")
        # While it is played over and over, a new watch must come to an end, and miss nobody.
        later, events = bus.domain("FRA").watch(), []

        def play_and_read():
            for datagram in recording:
                member.sendto(datagram, group)
            with contextlib.suppress(odsbus.Timeout):
                events.append(later.get(0.2))
            return events

        assert wait_until(play_and_read) == [odsbus.Synced([])]
    assert messages.get(PATIENCE_S).value == "the end"
    with pytest.raises(odsbus.Timeout):
        watch.get(0)
    status = fresh.status()
    assert (status["hosts"], status["missing"], status["troubles"]) == ([], [], [])


@pytest.mark.parametrize("sealed", [True, False])
def test_a_capture_holds_no_subject_or_value_in_the_clear_if_there_is_a_key(site, sealed):
    site.key_options = []
    if sealed:
        site.use_key()
    near, far = site.hosts("near", "far")
    with on_the_group(site) as (member, _), ThreadPoolExecutor(1) as pool:
        finished = threading.Event()

        def capture():
            """Up to the last heartbeat of the first daemon to stop."""
            datagrams = []
            while not finished.is_set():
                datagrams.append(member.recv(65535))
                packet = packets.read_packet(datagrams[-1])
                if packet.type == packets.SPM and control_packets.read_heartbeat(packet).final:
                    break
            return b"".join(datagrams)

        captured = pool.submit(capture)
        try:
            say_one_of_everything(near.connect("SECRET_client"), far.connect())
            near.stop()
            data = captured.result(PATIENCE_S)
        finally:
            finished.set()
    words = "client subject value header domain tag attribute change servant argument reply"
    secrets = [f"SECRET_{word}" for word in (*words.split(), "listener", "certified")]
    assert [one for one in secrets if one.encode() in data] == ([] if sealed else secrets)
    assert b"near" in data


def say_one_of_everything(here, there):
    messages, watch = there.subscribe("SECRET_subject"), there.domain("SECRET_domain").watch()
    read_until(watch, odsbus.Synced)
    here.publish("SECRET_subject", "SECRET_value", headers={"h": "SECRET_header"})
    assert messages.get(PATIENCE_S).value == "SECRET_value"
    flight = here.domain("SECRET_domain").create("SECRET_tag", {"SECRET_attribute": 1})
    flight.set("SECRET_attribute", "SECRET_change")
    read_until(watch, odsbus.Changed)
    there.serve("SECRET_servant", {"SECRET_argument": "SECRET_reply"})
    reply = here.invoke("SECRET_servant", "get", "SECRET_argument", timeout=PATIENCE_S)
    assert reply == "SECRET_reply"
    listener = there.subscribe("WF.>", durable="SECRET_listener")
    here.publish("WF.a", "SECRET_certified", certified=True)
    listener.get(PATIENCE_S).ack()


def test_keys_can_be_joined_by_cat_though_their_files_lack_a_line_end(tmp_path):
    made = [keys.generate(tmp_path / name) for name in "ab"]
    (tmp_path / "a").write_text("".join((tmp_path / name).read_text().strip() for name in "ab"))
    assert keys.load(tmp_path / "a") == made
