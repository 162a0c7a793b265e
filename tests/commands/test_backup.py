"""`odsbus backup` and `odsbus restore`, with real daemons."""

import fcntl
import itertools
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

import odsbus
from odsbus.daemons.tools.backup import live_copy
from odsbus.daemons.tools.backup.manifest import BackupError, sha256
from tests import needs
from tests.client.test_certified import backlogs, listen, send, take, values
from tests.commands.helpers import finish, run
from tests.commands.test_certificates import ca, new_host
from tests.processes import PATIENCE_S, read_until, wait_until

FILES = ["backup.json", "host.db", "ledger.count", "ledger.db"]
NOBODY = 65534
# Runs the command, and sends itself a signal at the given call of a function of `os`.
INTERRUPTED = """
import itertools, os, sys, odsbus._cli
name, at, number = sys.argv[1], *map(int, sys.argv[2:4])
del sys.argv[1:4]
calls, real = itertools.count(1), getattr(os, name)
def counted(*arguments):
    if next(calls) == at:
        os.kill(os.getpid(), number)
    return real(*arguments)
setattr(os, name, counted)
odsbus._cli.main()
"""


@pytest.fixture
def backup(site):
    (Path(site.folder) / "backups").mkdir()
    return Path(site.folder) / "backups/monday"


def succeed(host, *words):
    done = run(host, *words)
    assert done.status == 0, done.stderr
    return done.lines


def refusal(host, *words):
    done = run(host, *words)
    assert done.status == 1, done
    return done.stderr


def stored(host, count):
    bus = host.connect("fdps")
    bus.certify("WF.>", ["engine"])
    send(bus, *range(count))
    return bus


def contents(folder):
    return {path.name: path.is_file() and sha256(path) for path in folder.iterdir()}


@contextmanager
def publishing(bus, size):
    """Yields the numbers that the ledger has taken so far."""
    taken, stopping = [], threading.Event()

    def publish():
        for number in itertools.count():
            if stopping.is_set():
                return
            send(bus, [number, bytes([number % 256]) * size], id=str(number))
            taken.append(number)

    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(publish)
        try:
            yield taken
        finally:
            stopping.set()
        working.result()


def test_what_was_owed_at_a_backup_under_load_is_delivered_after_the_disk_is_lost(site, backup):
    near, far = site.hosts("alpha", "beta")
    bus = near.connect("fdps")
    bus.certify("WF.>", ["engine"])
    _, audit = listen(far, "audit")
    with publishing(bus, 1000) as taken:
        heard = take(audit, 300)  # The log has been reused by then.
        wait_until(lambda: len(taken) >= 300)
        before = len(taken)
        succeed(near, "backup", backup)
        after = len(taken)
        wait_until(lambda: len(taken) > after + 2)
    heard += take(audit, len(taken) - len(heard))
    assert [value[0] for value in values(heard)] == taken
    identity = near.status()["host_id"]
    assert sorted(os.listdir(backup)) == FILES
    assert {path.stat().st_mode & 0o77 for path in (backup, *backup.iterdir())} == {0}

    near.kill()
    for path in [*near.folder.glob("ledger.*"), *near.folder.glob("host.db*")]:
        path.unlink()
    assert "is restored" in succeed(near, "restore", backup)[-1]
    assert near.start().status()["host_id"] == identity
    send(bus, "a repeat", id="0")
    send(bus, "new")

    *owed, gap = read_until(engine := listen(far)[1], odsbus.Gap)
    assert before <= len(owed) <= after + 1
    assert values(owed) == values(heard[: len(owed)])
    assert all(message.redelivered for message in owed)
    assert "restored from a backup" in gap.reason
    [new] = take(engine, 1)
    assert (new.value, new.redelivered) == ("new", False)
    *gaps, new = read_until(audit, odsbus.Message)  # It has lived on, and gets nothing twice.
    assert "restored from a backup" in gaps[0].reason
    for message in (*owed, new):
        message.ack()
    assert new.value == "new"
    assert bus.drain(PATIENCE_S) == 0
    succeed(near, "ledger", "verify")


@pytest.mark.smoke
def test_a_restore_waits_for_the_daemon_and_keeps_the_old_files_with_their_log(host, backup):
    bus = stored(host, 3)
    assert "not included: keys" in succeed(host, "backup", backup)[-1]
    send(bus, 3)
    assert "a daemon is using" in refusal(host, "restore", backup, "--replace")
    send(bus, 4)
    host.kill()
    before = contents(host.folder)
    assert before["ledger.db-wal"] and before["host.db-wal"]
    assert "With --replace" in refusal(host, "restore", backup)
    assert contents(host.folder) == before

    said = succeed(host, "restore", backup, "--replace")
    [aside] = host.folder.glob("replaced-*")
    assert str(aside) in said[-1]
    assert contents(aside) == {name: before[name] for name in before if name[0] in "hl"}
    assert values(read_until(listen(host.start())[1], odsbus.Gap)[:-1]) == [0, 1, 2]
    assert host.status()["troubles"] == []


def test_a_stopped_daemon_is_backed_up_unchanged_and_restored_elsewhere(site, host, backup):
    stored(host, 3)
    host.kill()
    assert "give its --state-dir" in refusal(host, "backup", backup)
    before = contents(host.folder)
    succeed(host, "backup", backup, "--state-dir", host.folder)
    assert contents(host.folder) == before
    assert "is whole" in succeed(host, "restore", backup, "--check")[-1]
    spare = site.daemon("spare", discovery_s=0)
    succeed(spare, "restore", backup, "--to", spare.folder, "--only", "ledger.db")
    assert sorted(path.name for path in spare.folder.glob("[.hl]*")) == FILES[2:]
    assert values(take(listen(spare.start())[1], 3)) == [0, 1, 2]


def test_a_restored_host_counts_its_starts_on_from_after_the_backup(host, backup):
    def starts():
        with closing(sqlite3.connect(host.folder / "host.db")) as database:
            return database.execute("SELECT starts FROM host").fetchone()[0]

    succeed(host, "backup", backup)
    host.stop()
    host.start().stop()
    latest = starts()
    succeed(host, "restore", backup, "--replace")
    assert starts() >= latest


def test_a_restore_undoes_no_revocation(site, backup):
    ca(site, "init")
    host, _ = new_host(site, "tower").start(), new_host(site, "stolen")
    succeed(host, "backup", backup)
    assert ca(site, "revoke", "stolen", host=host).status == 0
    host.stop()
    succeed(host, "restore", backup, "--replace")
    assert host.start().status()["certificate"]["revocations"] == 1


def test_a_daemon_keeps_its_log_while_it_is_copied_and_gives_the_space_back(host):
    bus, log = stored(host, 1), host.folder / "ledger.db-wal"
    with publishing(bus, 200_000):
        with log.open("rb") as held:
            fcntl.flock(held, fcntl.LOCK_SH)
            wait_until(lambda: log.stat().st_size > 10_000_000)
        wait_until(lambda: log.stat().st_size < 10_000_000)


@pytest.mark.parametrize("reuses", [1, 100])
def test_a_copy_during_which_the_log_is_reused_is_never_kept(tmp_path, monkeypatch, reuses):
    source, copy, left = tmp_path / "source.db", tmp_path / "copy.db", iter(range(reuses))
    with closing(sqlite3.connect(source, isolation_level=None)) as database:
        database.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;"
            "CREATE TABLE a (n); CREATE TABLE b (n); INSERT INTO a VALUES (0);"
            "INSERT INTO b VALUES (0); PRAGMA wal_checkpoint"
        )
        real = live_copy._copy_while

        def copy_and_write(path, *arguments):
            result = real(path, *arguments)
            if path == source and next(left, None) is not None:
                database.executescript(
                    "UPDATE a SET n = n + 1; PRAGMA wal_checkpoint; UPDATE b SET n = n + 1"
                )
            return result

        monkeypatch.setattr(live_copy, "_copy_while", copy_and_write)
        monkeypatch.setattr(live_copy, "_PAUSE_S", 0)
        if reuses > 1:
            with pytest.raises(BackupError, match="changes faster than it can be copied"):
                live_copy.copy_database(source, copy)
            return
        live_copy.copy_database(source, copy)
    with closing(sqlite3.connect(copy)) as database:
        assert database.execute("SELECT * FROM a, b").fetchall() == [(1, 1)]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_backup_leaves_nothing_that_can_be_restored(host, backup, number):
    stored(host, 3)
    assert finish(host.python(INTERRUPTED, "fsync", 2, int(number), "backup", backup)).status
    assert not backup.exists()
    left = list(backup.parent.iterdir())
    assert len(left) == (number == signal.SIGKILL)
    for folder in left:
        assert "never finished" in refusal(host, "restore", folder, "--check")


@pytest.mark.parametrize("rename", [3, 6, 11])
def test_after_an_interrupted_restore_the_daemon_waits_for_it_to_be_repeated(host, backup, rename):
    bus = stored(host, 3)
    succeed(host, "backup", backup)
    send(bus, 3)
    host.kill()
    restore = ("restore", backup, "--replace")
    assert finish(host.python(INTERRUPTED, "rename", rename, 9, *restore)).status == -9
    assert host.launch().process.wait() == 1
    assert "run `odsbus restore` again" in host.process.stderr
    succeed(host, *restore)
    assert values(read_until(listen(host.start())[1], odsbus.Gap)[:-1]) == [0, 1, 2]


def test_what_cannot_be_backed_up_is_named_and_leaves_nothing(site, host, backup):
    bus, other = stored(host, 0), Path(site.folder) / "other"
    send(bus, "a message that will be damaged")
    other.mkdir()
    (other / "bus.key").write_text("secret")
    assert "holds no host.db" in refusal(host, "backup", backup, "--state-dir", other)
    assert "holds no SQLite file" in refusal(host, "backup", backup, "--also", other)
    assert "not an SQLite file" in refusal(host, "backup", backup, "--also", other / "bus.key")
    assert "exists already" in refusal(host, "backup", other)
    assert "there is no folder" in refusal(host, "backup", backup / "deeper")
    host.stop()
    backing_up = ("backup", backup, "--state-dir", host.folder)
    shutil.copy(host.folder / "host.db", other)
    assert "second file named host.db" in refusal(host, *backing_up, "--also", other)
    os.truncate((other / "host.db").rename(other / "cut.db"), 5000)
    assert "cut.db is damaged" in refusal(host, *backing_up, "--also", other)
    ledger = host.folder / "ledger.db"
    ledger.write_bytes(ledger.read_bytes().replace(b"will be damaged", b"has been broken"))
    said = refusal(host, *backing_up)
    assert f"{ledger} is damaged: message" in said and "No backup was made" in said
    assert os.listdir(backup.parent) == []


def test_a_backup_does_not_fill_a_disk(host, backup):
    needs.root()
    send(stored(host, 0), bytes(2_000_000))
    mount = 'mount -t tmpfs -o size=1m small "$1" && "$2" -m odsbus backup "$1/a"; ls -A "$1"'
    done = finish(
        host.spawn(["unshare", "-m", "sh", "-c", mount, "", backup.parent, sys.executable])
    )
    assert "is needed. No backup was made" in done.stderr and done.lines == []


def test_a_damaged_backup_restores_nothing(host, backup):
    stored(host, 3)
    succeed(host, "backup", backup)
    host.stop()
    before, whole = contents(host.folder), {name: (backup / name).read_bytes() for name in FILES}
    listing = json.loads(whole["backup.json"])
    for name, data, cause in (
        ("host.db", whole["host.db"][:-1] + b"!", "host.db has changed since"),
        ("host.db", None, "host.db: No such file"),
        ("backup.json", whole["backup.json"][:-9], "backup.json: it is damaged"),
        ("backup.json", json.dumps(listing | {"format": 2}).encode(), "it is of format 2"),
    ):
        (backup / name).unlink()
        if data:
            (backup / name).write_bytes(data)
        assert cause in refusal(host, "restore", backup, "--check")
        assert cause in refusal(host, "restore", backup, "--replace")
        assert contents(host.folder) == before
        (backup / name).write_bytes(whole[name])
    assert "has no link.db" in refusal(host, "restore", backup, "--only", "link.db")


def test_root_restores_owners_and_modes_and_follows_no_link(site, host, backup):
    needs.root()
    host.stop()
    subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", host.folder], check=True)
    host.folder.chmod(0o750)
    (host.folder / "ledger.db").chmod(0o640)
    succeed(host, "backup", backup, "--state-dir", host.folder)
    shutil.rmtree(host.folder)
    host.folder.symlink_to(backup.parent)
    assert "symbolic link" in refusal(host, "restore", backup)
    host.folder.unlink()
    succeed(host, "restore", backup)
    found = [path.stat() for path in (host.folder, host.folder / "ledger.db")]
    assert [(one.st_uid, one.st_gid, one.st_mode & 0o777) for one in found] == [
        (NOBODY, NOBODY, 0o750),
        (NOBODY, NOBODY, 0o640),
    ]


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_ledger_that_is_replaced_in_use_refuses_messages_and_harms_neither_file(
    host, backup, end
):
    bus = stored(host, 2)
    succeed(host, "backup", backup)
    send(bus, 2)
    (host.folder / "ledger.db").rename(moved := backup.parent / "ledger.db")
    shutil.copy(backup / "ledger.db", host.folder)
    with pytest.raises(odsbus.Refused, match=r"ledger\.db has been deleted, moved or replaced"):
        send(bus, 3)
    with host.connect() as reader:
        assert values(take(reader.subscribe("WF.>", durable="engine"), 3, ack=False)) == [0, 1, 2]
    getattr(host, end)()
    assert succeed(host, "ledger", "verify", "--state-dir", moved.parent) == [
        "3 messages checked, all whole"
    ]
    *old, gap = read_until(listen(host.start())[1], odsbus.Gap)
    assert (values(old), "lost its last commits" in gap.reason) == ([0, 1], True)


@pytest.mark.parametrize("name", ["host.db", "ledger.db", "ledger.db-wal"])
def test_an_idle_daemon_notices_a_deleted_file_and_still_sends_what_it_owes(host, name):
    bus = stored(host, 2)
    (host.folder / name).unlink()
    [trouble] = wait_until(lambda: bus.status()["troubles"])
    assert f"{host.folder / name} has been deleted" in trouble and "restart the daemon" in trouble
    assert values(take(listen(host)[1], 2)) == [0, 1]
    wait_until(lambda: backlogs(bus) == {"engine": 0})
    host.stop()
    assert host.start().status()["troubles"] == []
