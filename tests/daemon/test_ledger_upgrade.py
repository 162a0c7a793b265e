"""The upgrade of a ledger of format 1."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

from odsbus.daemons.host.io.ledger_thread import LedgerThread
from odsbus.daemons.host.settings import Settings
from odsbus.transports.certified import ids


def test_no_id_of_format_1_is_forgotten_by_a_crash_at_any_commit_of_the_upgrade(tmp_path):
    folder, names = tmp_path / "0", [f"id-{number}" for number in range(11_000)]
    shutil.copytree(Path(__file__).parents[1] / "release/format1/ledger/alpha", folder)
    with contextlib.closing(sqlite3.connect(folder / "ledger.db")) as database, database:
        database.executemany("INSERT INTO ids VALUES ('x', ?, 1.0)", [(one,) for one in names])
    settings, left = Settings(remember_ids_s=1e12), []
    while not left or left[-1]:
        with contextlib.closing(LedgerThread(folder, settings)) as worker:
            ledger = worker.ledger
            keys = ids.keys_of(ledger, "x", [*names, "new"])
            assert ids.known(ledger, "x", keys, 1e12) == set(names)
            left.append(ledger.scalar("SELECT count(*) FROM old_ids"))
            ledger.run([lambda ledger: ids.tidy(ledger, 1e12)])
            ledger.database.execute("BEGIN")
            ids.tidy(ledger, 1e12)
            # The files of an open database, in mid-transaction, are what a crash leaves.
            folder = shutil.copytree(folder, tmp_path / str(len(left)))
    assert len(left) == 4
