"""The ledger's files under a slow disk, a torn write, damage and a full filesystem."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import pytest

import odsbus
from odsbus.daemons.host.io.ledger_thread import LedgerThread
from odsbus.daemons.host.settings import Settings
from odsbus.transports.certified import sending, storing, upkeep
from odsbus.transports.certified.ledger import Failure
from tests import needs
from tests.client.test_certified import backlogs, listen, send, take, values
from tests.commands.helpers import run
from tests.processes import PATIENCE_S, preloadable, wait_until


def text(number):
    return f"message {number:03} " + "x" * 100


def stored(host, count):
    bus = host.connect("fdps")
    bus.certify("WF.>", ["engine"])
    send(bus, *map(text, range(count)))
    return bus


def damage(path, pattern):
    data = path.read_bytes()
    at = data.index(pattern.encode()) + 20
    path.write_bytes(data[:at] + b"!" + data[at + 1 :])


def size_of_ledger(host):
    return sum(path.stat().st_size for path in host.folder.glob("ledger.*"))


def test_nothing_is_acknowledged_or_delivered_before_fsync(site, tmp_path):
    library, gate = (
        preloadable(Path(__file__).with_name("gate_fsync.c"), tmp_path),
        tmp_path / "gate",
    )
    host = site.daemon("alpha")
    host._prefix += ["env", f"LD_PRELOAD={library}", f"GATE={gate}"]
    bus, messages = listen(host.start())
    plain = bus.subscribe("WF.>")

    def waits_for_the_disk(action):
        gate.touch()
        with ThreadPoolExecutor(1) as pool:
            try:
                doing = pool.submit(action)
                wait_until(gate.read_text)
                bus.publish("WF.plain", "the bus goes on")
                assert {one.get(PATIENCE_S).subject for one in (plain, messages)} == {"WF.plain"}
                assert not doing.done()
            finally:
                gate.unlink()
            doing.result()

    waits_for_the_disk(lambda: send(bus, 1))
    message, _ = messages.get(PATIENCE_S), plain.get(PATIENCE_S)
    waits_for_the_disk(lambda: (message.ack(), bus.flush()))


@pytest.mark.parametrize("tail", ["cut short", "garbled"])
def test_a_torn_tail_recovers(host, tail):
    bus = stored(host, 5)
    log, count = host.folder / "ledger.db-wal", host.folder / "ledger.count"
    counted = count.read_bytes()
    send(bus, text(5))
    host.kill()
    count.write_bytes(counted)  # As if the power had failed in the middle of that last commit.
    if tail == "garbled":
        damage(log, text(5))
    else:
        os.truncate(log, log.read_bytes().index(text(5).encode()))
    host.start()
    send(bus, text(6))
    assert values(take(listen(host)[1], 6)) == [*map(text, range(5)), text(6)]
    assert host.status()["troubles"] == []
    assert run(host, "ledger", "verify").status == 0


def test_damage_in_the_middle_of_the_log_is_not_taken_for_a_torn_tail(host):
    bus = stored(host, 6)
    host.kill()
    damage(host.folder / "ledger.db-wal", text(3))
    verified = run(host, "ledger", "verify", "--state-dir", host.folder)
    assert (verified.status, verified.lines[0]) == (
        1,
        "its last 3 commits were lost before it was opened",
    )
    host.start()
    send(bus, text(6))
    *before, gap, after = take(listen(host)[1], 5)
    assert values([*before, after]) == [text(0), text(1), text(2), text(6)]
    assert "lost its last commits" in gap.reason
    assert "lost its last commits" in host.status()["troubles"][0]
    assert bus.drain(PATIENCE_S) == 0


def test_a_ledger_from_an_old_backup_is_reported_and_drains_again(host):
    bus = stored(host, 3)
    host.stop()
    backup = (host.folder / "ledger.db").read_bytes()
    _, messages = listen(host.start())
    take(messages, 3)
    assert bus.drain(PATIENCE_S) == 0
    host.stop()
    (host.folder / "ledger.db").write_bytes(backup)
    host.start()
    assert "lost its last commits" in messages.get(PATIENCE_S).reason
    assert bus.drain(PATIENCE_S) == 0


def test_a_restored_state_folder_drains_while_its_listener_lives_on(site, tmp_path):
    near, far = site.hosts("alpha", "beta", lease_s=1)
    bus = stored(near, 3)
    near.stop()
    shutil.copytree(near.folder, tmp_path / "backup")
    near.start()
    _, messages = listen(far)
    send(bus, text(3))
    assert values(take(messages, 4)) == [*map(text, range(4))]
    assert bus.drain(PATIENCE_S) == 0
    near.stop()
    shutil.rmtree(near.folder)
    shutil.copytree(tmp_path / "backup", near.folder)
    near.start()
    assert "restored from a backup" in messages.get(PATIENCE_S).reason
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(messages.get, 2 * PATIENCE_S)
        assert bus.drain(PATIENCE_S) == 0
        send(bus, text(4))
        assert reading.result().value == text(4)


def test_a_damaged_message_is_reported_and_waited_at_until_an_operator_gives_it_up(host):
    bus = stored(host, 6)
    host.stop()
    damage(host.folder / "ledger.db", text(3))
    advisories = host.start().connect().subscribe("_ODS.ledger.>")
    _, messages = listen(host)
    *before, gap = take(messages, 4)
    assert values(before) == [*map(text, range(3))]
    assert "is damaged" in gap.reason
    assert advisories.get(PATIENCE_S).subject == "_ODS.ledger.damaged"
    send(bus, text(6))
    verified = run(host, "ledger", "verify", "--json")
    assert verified.status == 1
    (number,) = json.loads(verified.lines[0])["damaged"]
    with pytest.raises(odsbus.Timeout):
        messages.get(0)
    assert "no damaged message" in run(host, "ledger", "discard", number + 1).stderr
    assert run(host, "ledger", "discard", number).status == 0
    gap, *after = take(messages, 4)
    assert "was given up" in gap.reason
    assert values(after) == [text(4), text(5), text(6)]
    assert bus.drain(PATIENCE_S) == 1
    assert run(host, "ledger", "verify").status == 0
    assert host.status()["troubles"] == []


def test_no_damaged_byte_makes_a_ledger_skip_or_alter_a_message_unnoticed(host, tmp_path):
    stored(host, 100)
    host.stop()
    whole, rng, noticed = (host.folder / "ledger.db").read_bytes(), Random(0), 0

    def fetched(data):
        (tmp_path / "ledger.db").write_bytes(data)
        with contextlib.closing(LedgerThread(tmp_path, Settings())) as worker:
            if worker.ledger is None:
                return None
            tasks = [
                lambda ledger: sending.set_holders(ledger, {"engine": 1}),
                lambda ledger: sending.fetch(ledger, "engine", 1, 0, {}),
                lambda ledger: upkeep.tidy(ledger, Settings().ledger_limits, True),
                lambda ledger: storing.certify(ledger, "X", ["other"]),
                upkeep.describe,
                upkeep.verify,
            ]
            _, envelope, tidied, *_ = worker.ledger.run(tasks)
        (tmp_path / "ledger.count").unlink()
        if isinstance(envelope, Failure) or (envelope and envelope.feeds[0].stalled):
            return None
        return envelope and envelope.records, getattr(tidied, "expired", {})

    expected = fetched(whole)
    used = [at for at, byte in enumerate(whole) if byte and byte != ord("x")]
    for at in rng.sample(used, 600):
        result = fetched(whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :])
        assert result in (None, expected), f"byte {at}"
        noticed += result is None
    assert noticed > 100


@pytest.mark.parametrize("content", ["garbage", "a later format"])
def test_a_ledger_that_cannot_be_opened_is_left_alone_and_the_bus_goes_on(site, content):
    host = site.daemon("alpha")
    path = host.folder / "ledger.db"
    if content == "garbage":
        path.write_bytes(b"not a database" * 100)
    else:
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 3")
    before, bus = path.read_bytes(), host.start().connect()
    words = "not a database" if content == "garbage" else "a later release wrote it"
    with pytest.raises(odsbus.Refused, match=words):
        send(bus, 1)
    with pytest.raises(odsbus.Refused, match=words):
        listen(host)
    assert words in bus.status()["troubles"][0]
    bus.serve("X", {"n": 1})
    assert bus.invoke("X", "get", "n") == 1
    host.stop()
    assert path.read_bytes() == before


def test_the_files_shrink_once_the_listeners_have_acknowledged(host):
    bus = host.connect()
    bus.certify("WF.>", ["engine", "audit"])
    send(bus, *[bytes(100_000)] * 100)
    take(listen(host)[1], 100)
    wait_until(lambda: backlogs(bus) == {"engine": 0, "audit": 100})
    assert size_of_ledger(host) > 10_000_000
    take(listen(host, "audit")[1], 100)
    wait_until(lambda: size_of_ledger(host) < 300_000)


@pytest.fixture
def small_host(site):
    """A daemon whose state folder is a filesystem of 4 MB."""
    needs.root()
    needs.programs("mount", "umount")
    host = site.daemon("alpha")
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "small", host.folder])
    if mounted.returncode:
        needs.unavailable("needs to mount a tmpfs")
    yield host.start()
    host.kill()
    subprocess.run(["umount", "--lazy", host.folder], check=True)


def send_until_full(bus, first):
    for number in range(first, first + 10_000):
        try:
            send(bus, [number, bytes(20_000)])
        except odsbus.LedgerFull as error:
            assert "disk is full" in str(error)
            return number
    raise AssertionError("the disk never filled")


def is_taken(bus, value):
    with contextlib.suppress(odsbus.LedgerFull):
        send(bus, value)
        return True


def test_a_ledger_that_fills_its_disk_refuses_and_recovers_as_it_is_read(small_host):
    bus = small_host.connect()
    bus.certify("WF.>", ["engine"])
    count = send_until_full(bus, 0)
    assert count > 20
    assert any("ledger's disk is full" in trouble for trouble in bus.status()["troubles"])
    _, messages = listen(small_host)
    assert [value[0] for value in values(take(messages, count))] == list(range(count))
    wait_until(lambda: is_taken(bus, [count, bytes(1_000_000)]))
    assert take(messages, 1)[0].value[0] == count
    wait_until(lambda: bus.status()["troubles"] == [])


def test_a_disk_that_something_else_fills_refuses_and_recovers_when_space_is_freed(small_host):
    bus, filler = stored(small_host, 3), small_host.folder / "filler"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(5_000_000))
    assert send_until_full(bus, 0) == 0
    small_host.kill()
    small_host.start()
    assert not is_taken(bus, "refused")
    filler.unlink()
    wait_until(lambda: is_taken(bus, text(3)))
    assert values(take(listen(small_host)[1], 4)) == [*map(text, range(4))]
    assert run(small_host, "ledger", "verify").status == 0
