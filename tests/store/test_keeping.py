"""What a recorder keeps, and what is kept for it."""

import re
from contextlib import closing
from math import inf
from pathlib import Path

import pytest

import odsbus
from odsbus.daemons._recording.backends import open_database
from odsbus.daemons.store.disk_watch import DiskWatch
from tests.store.helpers import await_rows, column, recorder, rows, stop, written

DAY = 86400.0


def test_a_recorder_that_is_away_cannot_fill_the_ledger_unless_it_is_lossless(site, file_store):
    host = site.daemon("alpha", discovery_s=0, lease_s=60, ledger_bytes=1 << 20).start()
    bus = host.connect("fdps")

    def publish():
        for number in range(40):
            bus.publish("WF.step", [number, "x" * 50_000], certified=True, require_listener=False)

    stop(recorder(host, file_store, "WF.>", "--keep-days", "1"))
    publish()
    again = recorder(host, file_store, "WF.>", "--lossless", "--keep-days", "forever")
    await_rows(file_store, "value LIKE '[39,%'")
    stop(again)
    assert again.ready.endswith("forever")
    sql = "SELECT coalesce(value ->> 0, reason) FROM events WHERE subject IS NOT NULL ORDER BY id"
    gap, *numbers = column(file_store, sql)
    assert gap.startswith("certified messages are missing")
    assert numbers == list(range(numbers[0], 40))
    with pytest.raises(odsbus.LedgerFull):
        publish()


def test_nothing_is_deleted_until_that_is_asked_for(store):
    def oldest_after(day, keep_days=None):
        written(store, (day * DAY, ("created", "FRA", f"A{day}", {})), keep_days=keep_days)
        return column(store, "SELECT since FROM recording")[0] / DAY

    assert [oldest_after(day) for day in (1, 50, 100)] == [1, 1, 1]
    with closing(open_database(store, "create")) as database:
        database.run("UPDATE recording SET keep_days = 30")  # As the first release left it.
    assert oldest_after(150) == 1
    assert [oldest_after(200, 30), oldest_after(250)] == [150, 200]
    assert [oldest_after(300, inf), oldest_after(350)] == [200, 200]


def test_the_documented_query_reads_text_with_a_nul(postgres):
    values = [{"CTD": "12:30", "note": "a\0b"}, {"CTD": "\\\0 \\u0000"}]
    events = [("created", "FRA", "FDS.LH224", value) for value in values]
    store = written(postgres.new_store(), (1.0, *events))
    manual = (Path(__file__).parents[2] / "docs/store.md").read_text()
    sql = re.search(r"^(SELECT.*)-- PostgreSQL", manual, re.MULTILINE)[1]
    assert [row[1] for row in rows(store, sql)] == ["12:30", "\\\ufffd \\u0000"]


@pytest.mark.parametrize(
    ("free_gb", "gb_a_minute", "warnings"),
    [
        (500, 0.01, []),
        (5, 0, ["5.0 GB left: free some space"] * 2),
        (500, 1, ["490.0 GB left, and at this rate is full in 8.2 h", "430.0 GB left"]),
    ],
)
def test_a_disk_that_fills_up_is_reported_each_hour(caplog, free_gb, gb_a_minute, warnings):
    disk = DiskWatch(Path("store.db"), lambda _: (10**12, 0, free * 10**9))
    for minute in range(100):
        free = free_gb - minute * gb_a_minute
        disk.check(minute * 60.0)
    for warning, message in zip(warnings, caplog.messages, strict=True):
        assert warning in message
