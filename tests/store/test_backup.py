"""Recordings and derivations in a backup."""

from contextlib import closing
from pathlib import Path

from odsbus.daemons.derive.store import DerivationStore
from tests.commands.test_backup import refusal, succeed
from tests.store.helpers import await_rows, column, recorder, stop


def test_a_recording_is_copied_while_it_is_written_and_goes_on_when_restored(host, file_store):
    bus, backup = host.connect(), Path(file_store).with_name("backup")

    def record(number):
        bus.publish("WX.a", number)
        await_rows(file_store, f"subject = 'WX.a' AND value = '{number}'")

    recording = recorder(host, file_store)
    record(1)
    succeed(host, "backup", backup, "--also", file_store)
    record(2)
    restore = ("restore", backup, "--only", "store.db", "--replace")
    assert "a program is using" in refusal(host, *restore)
    recording.kill()
    succeed(host, *restore)
    recording = recorder(host, file_store)
    record(3)
    stop(recording)
    query = "SELECT value FROM events WHERE subject = 'WX.a'"
    assert column(file_store, query) == ["1", "3"]
    assert column(str(backup / "store.db"), query) == ["1"]
    succeed(host, "restore", backup, "--check")


def test_a_restored_derivation_gives_no_output_an_id_that_was_used_since(host, file_store):
    backup = Path(file_store).with_name("backup")
    with closing(DerivationStore(file_store, "rules")) as store:
        store.take_over()
        succeed(host, "backup", backup, "--also", file_store)
        used = max(store.new_id() for _ in range(1000))
    succeed(host, "restore", backup, "--only", "store.db", "--replace")
    with closing(DerivationStore(file_store, "rules")) as store:
        store.take_over()
        assert store.new_id() > used
