"""The ledger: certified messages, kept until each of their listeners has acknowledged them.

All its work is done by `run`, in groups that share one commit, on a thread apart from the daemon's
core. Nothing that a task returns is acted on before that commit is on disk.
"""

import contextlib
import hashlib
import itertools
import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from odsbus._protocol import kinds
from odsbus._protocol.records import Batch
from odsbus._sqlite import error_code, has_table
from odsbus.transports.certified import bounded_listeners, file
from odsbus.transports.certified.envelope import first_record
from odsbus.transports.certified.listener_accounts import Account, Accounts
from odsbus.transports.certified.ranges import Ranges

_ROWS_PER_STATEMENT = 100
_DISK_MARGIN_BYTES = 256 * 1024
_MAX_COUNTED_PUBLISHERS = 10_000
# Numbers start from the date, so a ledger that is restored from a backup does not reuse any. If the
# clock was set back they are lower than before, which the listeners detect.
_SEQUENCES_PER_S = 1 << 20

_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CONSTRAINT)

_RETENTION_GAP = (
    "certified messages may be missing: a host did not know of this listener for longer than it "
    "could retain them (retention_s, retention_bytes)"
)
# The latest loss of commits, with the names of the listeners that have been given its gap. Only a
# ledger that has had such a loss has the table.
_LOSS_TABLE = (
    "CREATE TABLE IF NOT EXISTS loss "
    "(sequence INTEGER NOT NULL, text TEXT NOT NULL, listeners TEXT NOT NULL)"
)

Task = Callable[["Ledger"], Any]
_Clock = Callable[[], float]


@dataclass(frozen=True, slots=True)
class Failure:
    """Returned in place of the result of a task that has failed, and so has changed nothing."""

    text: str
    cause: str = "refused"  # Or "no_listener", "full", "ids_full", "damaged" or "failed".


class Refusal(Exception):
    """Raised by a task that declines, before it has written anything."""

    def __init__(self, text: str, cause: str = "refused") -> None:
        self.failure = Failure(text, cause)


class BudgetUse(NamedTuple):
    """The bytes that do not count against `limit_bytes`."""

    ids: int
    retained: int


class Ledger:
    """Runs tasks in transactions, and has the operations that they share.

    The wall clock only bridges the time while the daemon is stopped.
    """

    def __init__(
        self, medium: file.Medium, limit_bytes: int, monotonic: _Clock, wall: _Clock
    ) -> None:
        self.medium = medium
        self.database = medium.database
        self.limit_bytes = limit_bytes
        self.holders: dict[str, int] = {}
        self.refusal: str | None = None  # Why it takes no new messages, though it still sends.
        # By publisher, the messages that expired or were given up; and what this commit adds.
        self._unacknowledged: Counter[str] = Counter()
        self._dropped: Counter[str] = Counter()
        # The same for what is yet to be reported, by publisher and listener. The listener is None
        # for retained messages that no listener ever matched.
        self.expired: Counter[tuple[str, str | None]] = Counter()
        self._expiring: Counter[tuple[str, str | None]] = Counter()
        # For `shedding`: the number up to which nothing can be dropped, each bounded listener's
        # latest gap, and the listeners whose loss is yet to be reported.
        self.shed_upto = 0
        self.shed_gaps: dict[int, int] = {}
        self.newly_shed: set[str] = set()
        self.written_since_tidy = self.may_shrink = self.was_tidied = False
        self._monotonic, self._wall = monotonic, wall
        try:
            (row,) = file.read_sealed(self.database, "ledger")
            self.id, self._commits, self.sequence, clock, stopped_at = row
            self.accounts = Accounts(self.database)
            self.absences = bounded_listeners.Absences(self.database)
            self._page_bytes: int = self.scalar("PRAGMA page_size")
            self._has_pointer_maps = bool(self.scalar("PRAGMA auto_vacuum"))
            is_upgraded = has_table(self.database, "old_ids")
            self.has_old_ids = is_upgraded and bool(self.scalar("SELECT 1 FROM old_ids LIMIT 1"))
            self.lost_commits = max(0, medium.counted_commits(self.id) - self._commits)
        except (sqlite3.Error, OSError, TypeError, ValueError) as error:
            raise file.UnusableLedger(f"it is damaged ({error})") from None
        self.is_blank = self._commits == 0
        self.id_at_open = self._committed_id = self.id
        last, by_date = self.sequence, int(wall() * _SEQUENCES_PER_S)
        # With a clock that is behind, two runs from one backup must still not use the same numbers.
        self.sequence = by_date if by_date > last else last + self._arbitrary(32)
        self.skipped = (
            last,
            self.sequence,
        )  # A listener that has had one of these knows of a restore.
        self.last_renumbered = 0
        self._started_at = monotonic()
        self._clock_at_start = clock + max(0.0, wall() - stopped_at) if stopped_at else 0.0
        self._saving = False
        self._retired: set[int] = set()
        self._widened: dict[Account, None] = {}  # Dealt with in this commit, unless it fails.

    @cached_property
    def key(self) -> bytes:
        """The secret with which ids are hashed."""
        ((key,),) = file.read_sealed(self.database, "hash_key")
        return bytes.fromhex(key)

    @property
    def uptime_s(self) -> float:
        return self._monotonic() - self._started_at

    @property
    def now(self) -> float:
        return float(self._clock_at_start + self.uptime_s)

    def run(self, tasks: Sequence[Task]) -> list[Any]:
        """Each task's result, or a `Failure`."""
        for last_try in (False, True):
            try:
                return self._run_together(tasks)
            except (sqlite3.Error, OSError, TypeError, ValueError) as error:
                self.id, self.shed_upto = self._committed_id, 0
                self.accounts.widened |= self._widened
                self._widened = {}
                with contextlib.suppress(sqlite3.Error):
                    self.database.rollback()
                    self.medium.empty_log()  # On a full disk, its room can then be used again.
                if len(tasks) > 1:
                    return [result for task in tasks for result in self.run([task])]
                if last_try:
                    return [_failure(error)]
        raise AssertionError

    # What tasks share.

    def save_accounts(self) -> None:
        """Write the changed accounts with this commit. Call it before storing anything for them."""
        self._saving = True
        for listener in self.accounts.retiring - self._retired:
            self._retire(listener)
        while self.accounts.widened:
            account, _ = self.accounts.widened.popitem()
            self._widened[account], self.shed_upto = None, 0
            if account.patterns:
                self._owe_retained(account)
                self._owe_loss(account)

    def remember_loss(self, text: str, told: list[Account]) -> None:
        """The lost commits may have registered listeners, and stored messages for them. Those
        cannot be told from new listeners, so each one that is learned of later gets the gap too."""
        self.database.execute(_LOSS_TABLE)
        row = (self.sequence, text, json.dumps([one.name for one in told]))
        self.database.execute(
            "REPLACE INTO loss (rowid, sequence, text, listeners) VALUES (1, ?, ?, ?)", row
        )

    def renumber(self) -> int:
        """A new sequence number for a message that was stored earlier."""
        self.sequence += 1
        self.last_renumbered = int(self.sequence)
        return self.last_renumbered

    def change_id(self) -> None:
        """Listeners then take it for a new ledger, of which they have had nothing."""
        self.id = self._arbitrary(63) or 1

    def space(self) -> BudgetUse:
        ((ids, retained),) = self.database.execute("SELECT ids, retained FROM space").fetchall()
        return BudgetUse(ids, retained)

    @contextlib.contextmanager
    def charging(self, budget: Literal["ids", "retained"]) -> Iterator[None]:
        """Count the pages that the block takes or frees against that budget."""
        before = self._table_bytes()
        yield
        if growth := self._table_bytes() - before:
            self.database.execute(f"UPDATE space SET {budget} = {budget} + ?", (growth,))

    def used_bytes(self) -> int:
        return self._table_bytes() - sum(self.space())

    def check_room(self, owed_bytes: int, other_bytes: int) -> None:
        if self.refusal:
            raise Refusal(self.refusal)
        more_bytes = owed_bytes + other_bytes
        if self.used_bytes() + owed_bytes > self.limit_bytes:
            raise Refusal(
                f"the ledger is full at {self.limit_bytes} bytes (ledger_bytes): "
                "`odsbus ledger` shows the listeners' backlogs",
                "full",
            )
        # It is written twice, by way of the log. The margin is for acknowledgements.
        if self.medium.free_bytes() < 2 * more_bytes + _DISK_MARGIN_BYTES:
            self.may_shrink = True
            raise Refusal("the ledger's disk is full: free some space", "full")

    def scalar(self, query: str, *arguments: object) -> Any:
        rows = self.database.execute(query, arguments).fetchall()
        return rows[0][0] if rows else None

    def insert(self, table: str, columns: str, shared: Sequence[object], rows: list[Any]) -> None:
        """Many rows to a statement: each statement has to win the interpreter's lock anew.

        `columns` is SQL, with `?` for each shared value and `column1` on for those of a row.
        """
        for start in range(0, len(rows), _ROWS_PER_STATEMENT):
            some = rows[start : start + _ROWS_PER_STATEMENT]
            places = ",".join(["(" + ",".join("?" * len(some[0])) + ")"] * len(some))
            values = [*shared, *itertools.chain.from_iterable(some)]
            query = f"INSERT INTO {table} SELECT {columns} FROM (VALUES {places})"
            self.database.execute(query, values)

    def put_notice(self, sequence: int, publisher: str, text: str) -> None:
        """Store a gap for the listeners, in place of messages that they will never get."""
        batch = Batch()
        batch.add(kinds.GAP, b"", text, b"", b"ledger")
        record = batch.take()
        row = (sequence, publisher, self.now, None, file.checksum(sequence, None, record), record)
        self.database.execute("INSERT OR REPLACE INTO messages VALUES (?, ?, ?, ?, ?, ?)", row)

    def release(self, listener: int, ranges: Ranges) -> None:
        """Stop owing these messages to the listener, and delete those that nobody else is owed."""
        for after, upto in ranges:
            self.shed_upto = min(self.shed_upto, after)
            self.database.execute(
                "DELETE FROM messages WHERE sequence IN (SELECT sequence FROM owed AS own "
                "WHERE listener = ?1 AND sequence > ?2 AND sequence <= ?3 AND NOT EXISTS "
                "(SELECT 1 FROM owed WHERE sequence = own.sequence AND listener != ?1))",
                (listener, after, upto),
            )
            self.database.execute(
                "DELETE FROM owed WHERE listener = ? AND sequence > ? AND sequence <= ?",
                (listener, after, upto),
            )

    def count_unacknowledged(self, publisher: str, count: int) -> None:
        self._dropped[publisher] += count

    def count_unmatched(self, publisher: str) -> None:
        self._expiring[publisher, None] += 1
        self.count_unacknowledged(publisher, 1)

    def unacknowledged(self, publisher: str) -> int:
        return max(0, self._unacknowledged[publisher] + self._dropped[publisher])

    def expire(self, sequences: list[int]) -> None:
        names = {account.id: name for name, account in self.accounts.by_name.items()}
        execute = self.database.execute
        for sequence in sequences:
            publisher = self.scalar("SELECT publisher FROM messages WHERE sequence = ?", sequence)
            for (listener,) in execute("SELECT listener FROM owed WHERE sequence = ?", (sequence,)):
                self._expiring[publisher, names.get(listener, "a listener")] += 1
            execute("DELETE FROM owed WHERE sequence = ?", (sequence,))
            execute("DELETE FROM messages WHERE sequence = ?", (sequence,))
            self.count_unacknowledged(publisher, 1)

    def _table_bytes(self) -> int:
        pages = self.scalar("PRAGMA page_count")
        if self._has_pointer_maps:  # SQLite's own pages, which come and go with the file's size.
            pages -= (pages - 2) // (self._page_bytes // 5 + 1) + 1
        return int(pages - self.scalar("PRAGMA freelist_count")) * self._page_bytes

    def _arbitrary(self, bits: int) -> int:
        """Made from the clocks, so that a simulation can be repeated."""
        seed = repr((self.id, self._wall(), self._monotonic())).encode()
        return int.from_bytes(hashlib.blake2b(seed, digest_size=8).digest()) >> (64 - bits)

    def _run_together(self, tasks: Sequence[Task]) -> list[Any]:
        database, results = self.database, []
        changes, self._saving, self._dropped = database.total_changes, False, Counter()
        self._retired.clear()
        self._expiring.clear()
        database.execute("BEGIN")
        for task in tasks:
            try:
                results.append(task(self))
            except Refusal as refusal:
                results.append(refusal.failure)
        if self._saving:
            self.accounts.save()
        wrote = database.total_changes != changes
        if wrote:
            now, wall = self.now, float(self._wall())
            row = file.sealed(self.id, self._commits + 1, self.sequence, now, wall)
            columns = "rowid, id, commits, sequence, clock, wall, checksum"
            database.execute(f"REPLACE INTO ledger ({columns}) VALUES (1, ?, ?, ?, ?, ?, ?)", row)
        database.execute("COMMIT")
        self._committed_id, self._widened = self.id, {}
        self.accounts.retiring -= self._retired
        if self._saving:
            self.accounts.handle_saved()
        if self._dropped:
            self.expired += self._expiring
            self._unacknowledged += self._dropped
            while len(self._unacknowledged) > _MAX_COUNTED_PUBLISHERS:
                del self._unacknowledged[next(iter(self._unacknowledged))]
        if wrote:
            self._commits += 1
            self.written_since_tidy = self.may_shrink = True
            with contextlib.suppress(OSError):
                self.medium.count_commit(self.id, self._commits)
        return results

    def _owe_retained(self, account: Account) -> None:
        """Make the retained messages that a listener matches owed to it, unless they once were."""
        execute = self.database.execute
        due = self._newly_matching(account)
        gap_at = self.scalar("SELECT gap_at FROM retention")
        first = gap_at or (due[0] if due else None)
        if first is None:
            return
        # A listener that widens its patterns may have had later messages already. It would take
        # these for repeats, and acknowledge them unread, so it gets them under new numbers.
        is_passed = first <= account.sent
        if gap_at:
            gap_at = self.renumber() if is_passed else gap_at
            self.put_notice(gap_at, "", _RETENTION_GAP)
            execute("INSERT OR IGNORE INTO owed VALUES (?, ?)", (account.id, gap_at))
        for sequence in due:
            publisher, stored, expires, check, record, is_unmatched = execute(
                "SELECT publisher, stored, expires, checksum, record, unmatched FROM retained "
                "WHERE sequence = ?",
                (sequence,),
            ).fetchone()
            number = self.renumber() if is_passed else sequence
            if is_passed and file.is_whole(sequence, expires, check, record):
                check = file.checksum(number, expires, record)
            row = (number, publisher, stored, expires, check, record)
            execute("INSERT OR IGNORE INTO messages VALUES (?, ?, ?, ?, ?, ?)", row)
            execute("INSERT OR IGNORE INTO owed VALUES (?, ?)", (account.id, number))
            if is_unmatched and is_passed and account.is_bounded:
                bounded_listeners.require(self.database, [number])
        # A bounded listener may be long gone, so `retention` settles later whether it counts. That
        # needs the message under its old number.
        may_be_gone = account.is_bounded and not is_passed
        with self.charging("retained"):
            self.database.executemany(
                "UPDATE retained SET listeners = json_insert(listeners, '$[#]', ?), "
                "unmatched = unmatched AND ? WHERE sequence = ?",
                ((account.name, may_be_gone, sequence) for sequence in due),
            )

    def _owe_loss(self, account: Account) -> None:
        if not has_table(self.database, "loss"):
            return
        execute = self.database.execute
        ((sequence, text, names),) = execute("SELECT * FROM loss").fetchall()
        told = [name for name in json.loads(names) if name in self.accounts.by_name]
        if account.name in told:
            return
        number = self.renumber() if sequence <= account.sent else sequence
        self.put_notice(number, "", text)
        execute("INSERT OR IGNORE INTO owed VALUES (?, ?)", (account.id, number))
        execute("UPDATE loss SET listeners = ?", (json.dumps([*told, account.name]),))
        if number == sequence:  # It may have had the retained messages from before the loss.
            self.accounts.note_sent(account, 0, sequence)

    def _newly_matching(self, account: Account) -> list[int]:
        due = []
        for sequence, expires, check, record, names in self.database.execute(
            "SELECT sequence, expires, checksum, record, listeners FROM retained ORDER BY sequence"
        ):
            # A damaged message may have matched. Owing it has the damage reported.
            if file.is_whole(sequence, expires, check, record):
                cursor = first_record(record)
                is_call = cursor.kind == kinds.ONEWAY
                if account not in self.accounts.matching(cursor.subject(), is_call):
                    continue
            if account.name not in json.loads(names):
                due.append(sequence)
        return due

    def _retire(self, listener: int) -> None:
        for publisher, count in self.database.execute(
            "SELECT publisher, count(*) FROM owed JOIN messages USING (sequence) "
            "WHERE listener = ? GROUP BY publisher",
            (listener,),
        ).fetchall():
            self.count_unacknowledged(publisher, count)
        self.release(listener, [(0, self.sequence)])
        self._retired.add(listener)


def _failure(error: Exception) -> Failure:
    code = error_code(error)
    if code == sqlite3.SQLITE_FULL:
        return Failure("the ledger's disk is full: free some space", "full")
    # Damage can also leave a column with text that is not UTF-8, or a value of another type.
    if code in _DAMAGE_CODES or isinstance(error, TypeError | ValueError):
        return Failure(f"the ledger is damaged ({error}): run `odsbus ledger verify`", "damaged")
    return Failure(f"the ledger cannot be read or written: {error}", "failed")
