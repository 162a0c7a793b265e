"""The state folder: the host's id, the roster and saved registrations, in one SQLite file."""

import os
import secrets
import sqlite3
import time
from pathlib import Path

from odsbus._sqlite import error_code, has_table, lock, open_database
from odsbus._sqlite_guard import FileGuard
from odsbus.daemons.host.saved_state import SavedState, Write

FORMAT_VERSION = 1

_SCHEMA = """
CREATE TABLE host (id INTEGER NOT NULL, era INTEGER NOT NULL, starts INTEGER NOT NULL);
CREATE TABLE roster (id INTEGER PRIMARY KEY, name TEXT NOT NULL, silent_since REAL);
CREATE TABLE registrations (name TEXT NOT NULL, spec TEXT NOT NULL, UNIQUE (name, spec));
"""
# Added without a new format, so that a host can go back to the first release.
_LATER_TABLES = (
    "host_facts (id INTEGER PRIMARY KEY, facts TEXT NOT NULL)",
    "held_keys (fingerprint TEXT NOT NULL UNIQUE)",
    "saved_users (name TEXT PRIMARY KEY, uid INTEGER NOT NULL)",
    "revocation_lists (der BLOB NOT NULL UNIQUE)",
)
_STATEMENTS = {
    "revocation_list": "INSERT OR IGNORE INTO revocation_lists VALUES (?)",
    "forget_revocation_list": "DELETE FROM revocation_lists WHERE der = ?",
    "key_held": "INSERT OR IGNORE INTO held_keys VALUES (?)",
    "forget_key": "DELETE FROM held_keys WHERE fingerprint = ?",
    "saved_user": "INSERT OR REPLACE INTO saved_users VALUES (?, ?)",
    "forget_user": "DELETE FROM saved_users WHERE name = ?",
    "host_facts": "INSERT OR REPLACE INTO host_facts VALUES (?, ?)",
    "forget_facts": "DELETE FROM host_facts WHERE id = ?",
    "starts": "UPDATE host SET starts = ?",
    "era": "UPDATE host SET era = ?",
    "host_up": "INSERT OR REPLACE INTO roster VALUES (?, ?, NULL)",
    "host_silent": "UPDATE roster SET silent_since = strftime('%s', 'now') "
    "WHERE id = ? AND silent_since IS NULL",
    "forget_host": "DELETE FROM roster WHERE id = ?",
    "save": "INSERT OR IGNORE INTO registrations VALUES (?, ?)",
    "unsave": "DELETE FROM registrations WHERE name = ? AND spec = ?",
    "forget": "DELETE FROM registrations WHERE name = ?",
}


class StateFileError(Exception):
    """The state folder cannot be used. The text says what to do."""


class StateFile:
    """Loads and writes the saved state, for one thread at a time.

    A write survives a crash of the daemon at once, and of the machine soon after. That is enough,
    since everything in the file can be learnt again.
    """

    def __init__(self, folder: Path, remember_s: float) -> None:
        path = folder / "host.db"
        self._tables_to_add: tuple[str, ...] = _LATER_TABLES
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._lock = lock(folder)
            schema = f"{_SCHEMA} INSERT INTO host VALUES ({secrets.randbits(63) or 1}, 0, 0)"
            self._database = open_database(
                path, schema, FORMAT_VERSION, pragmas=["synchronous = NORMAL"], exclusive=True
            )
            self.saved_state = self._load(remember_s)
            self.held_keys = self._load_held_keys()
            self.guard = FileGuard(path, self._database)
        except BlockingIOError:
            raise StateFileError(
                f"another daemon uses the state folder {folder}: give this one its own --state-dir"
            ) from None
        except OSError as error:
            raise StateFileError(
                f"cannot use the state folder {folder}: {error.strerror}. "
                "Choose another with --state-dir"
            ) from None
        except (sqlite3.Error, StateFileError) as error:
            if error_code(error) == sqlite3.SQLITE_FULL:
                raise StateFileError(f"the disk of {folder} is full: free some space") from None
            raise StateFileError(
                f"cannot read {path}: {error}. Move it away to start as a new host, "
                "without saved registrations"
            ) from None

    def apply(self, writes: list[Write]) -> None:
        with self._database:
            for table in self._tables_to_add:  # At the start the disk may have been full.
                self._database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            for name, *arguments in writes:
                self._database.execute(_STATEMENTS[name], arguments)
        self._tables_to_add = ()

    def close(self) -> None:
        self.guard.check()
        self._database.close()
        os.close(self._lock)

    def _load(self, remember_s: float) -> SavedState:
        database = self._database
        row = database.execute("SELECT id, era, starts FROM host").fetchone()
        if row is None:
            raise StateFileError("it holds no host id")
        saved_state = SavedState(*row)
        saved_state.starts = (saved_state.starts + 1) % (1 << 32)
        try:
            self.apply([("starts", saved_state.starts)])
        except sqlite3.Error as error:
            if error_code(error) != sqlite3.SQLITE_FULL:  # The daemon must start on a full disk.
                raise
        # No other clock spans a restart. A host that was up when we stopped is always expected.
        now = time.time()
        for host, name, since in database.execute("SELECT * FROM roster").fetchall():
            silent_s = max(0.0, now - since) if since else 0.0
            saved_state.roster[host] = (name, min(silent_s, remember_s))
        for name, spec in database.execute("SELECT name, spec FROM registrations ORDER BY rowid"):
            saved_state.registrations.setdefault(name, {})[spec] = None
        if has_table(database, "saved_users"):
            saved_state.users = dict(database.execute("SELECT name, uid FROM saved_users"))
        if has_table(database, "host_facts"):
            saved_state.facts = dict(database.execute("SELECT id, facts FROM host_facts"))
        if has_table(database, "revocation_lists"):
            rows = database.execute("SELECT der FROM revocation_lists")
            saved_state.revocation_lists = [der for (der,) in rows]
        return saved_state

    def _load_held_keys(self) -> list[str]:
        """The fingerprints of the keys that this host has had, the oldest first."""
        if not has_table(self._database, "held_keys"):
            return []
        rows = self._database.execute("SELECT fingerprint FROM held_keys ORDER BY rowid")
        return [fingerprint for (fingerprint,) in rows]
