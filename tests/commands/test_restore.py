"""What a restore tells the operator and the listeners, and how it is undone."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import odsbus
from tests.client.test_certified import listen, send, take, values
from tests.commands.test_backup import contents, refusal, stored, succeed
from tests.processes import PATIENCE_S, read_until


@pytest.fixture
def backup(site):
    return Path(site.folder) / "monday"


def gap_and_next(messages):
    gap, message = take(messages, 2)
    assert isinstance(gap, odsbus.Gap) and "restored from a backup" in gap.reason
    return message.value


def test_a_listener_that_registered_after_the_backup_gets_a_gap(site, backup):
    near, far = site.hosts("alpha", "beta")
    succeed(near, "backup", backup)
    listen(far, "late")[0].close()
    send(bus := near.connect("fdps"), "dropped")
    near.stop()
    succeed(near, "restore", backup, "--replace")
    near.start()
    send(bus, "later")
    assert gap_and_next(listen(far, "late")[1]) == "later"


def test_a_listener_that_only_the_lost_ledger_knew_gets_one_gap(host, backup):
    succeed(host, "backup", backup)
    bus = stored(host, 1)
    host.stop()
    succeed(host, "restore", backup, "--replace")
    host.start().stop()
    reader, messages = listen(host.start())
    send(bus, "later")
    assert gap_and_next(messages) == "later"
    assert bus.drain(PATIENCE_S) == 0
    reader.close()
    _, wider = listen(host, pattern=">")
    send(bus, "last")
    assert values(take(wider, 1)) == ["last"]


def test_a_restore_counts_what_it_sets_aside_and_can_be_undone(host, backup):
    def starts():
        with closing(sqlite3.connect(host.folder / "host.db")) as database:
            return database.execute("SELECT starts FROM host").fetchone()[0]

    bus = stored(host, 2)
    succeed(host, "backup", backup)
    send(bus, 2, 3, 4)
    host.kill()
    said = succeed(host, "restore", backup, "--replace")
    assert "holds 5 undelivered messages, with 3 not in the backup" in said[-2]
    _, messages = listen(host.start())
    *owed, _ = read_until(messages, odsbus.Gap)
    assert values(owed) == [0, 1]
    host.stop()
    with closing(sqlite3.connect(host.folder / "host.db")) as database, database:
        database.execute("UPDATE host SET starts = starts + 86400")  # As for yesterday's backup.
    latest, [aside], undo = starts(), host.folder.glob("replaced-*"), backup.with_name("undo")
    assert "no daemon has logged this backup" in succeed(host, "backup", undo, "--state-dir", aside)
    succeed(host, "restore", undo, "--to", host.folder, "--replace")
    assert starts() >= latest
    host.start()
    got = []
    while len(got) < 3:
        got += values(read_until(messages, odsbus.Message)[-1:])
    assert got == [2, 3, 4]


def test_a_backup_names_its_host_and_replaces_no_other_unasked(site, host, backup):
    status, other = host.status(), site.daemon("other", discovery_s=0)
    assert "inside the state folder" in refusal(host, "backup", host.folder / "monday")
    succeed(host, "backup", backup)
    host.stop()
    other_id = other.start().status()["host_id"]
    other.stop()
    listing = json.loads((backup / "backup.json").read_text())
    assert (listing["host"], listing["host_id"]) == (host.name, status["host_id"])
    origin = f"host {host.name} with id {status['host_id']}"
    assert origin in succeed(host, "restore", backup, "--check")[-1]
    before = contents(other.folder)
    restore = ("restore", backup, "--to", other.folder, "--replace")
    for only in (), ("--only", "ledger.db"):
        said = refusal(other, *restore, *only)
        assert origin in said and other_id in said and "--other-host" in said
    assert contents(other.folder) == before
    succeed(other, *restore, "--other-host")
    assert other.start().status()["host_id"] == status["host_id"]
