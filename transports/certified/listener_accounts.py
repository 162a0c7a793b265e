"""The listeners that a ledger keeps messages for.

They are held in memory, and written with the next commit that succeeds. So a registration that
came while the disk was full still counts for every message that is stored after it.
"""

import json
import sqlite3
from dataclasses import dataclass, field
from functools import lru_cache

from odsbus._protocol.messages.base import Unsigned, checked
from odsbus._protocol.messages.directory import ListenerRecord
from odsbus._protocol.subject_trie import Trie
from odsbus._protocol.subjects import covers
from odsbus.transports.certified.file import read_sealed, sealed
from odsbus.transports.certified.listener_wire_form import MAX_LISTENERS, Acks, checked_listener
from odsbus.transports.certified.ranges import flattened, paired

_CACHED_SUBJECTS = 65536
_MAX_EXPECTED_PATTERNS = 100


@dataclass(slots=True, eq=False)
class Account:
    """One listener in this ledger: its patterns, and how far it has been sent its messages."""

    id: int
    name: str
    listener_record: ListenerRecord | None = None
    expected: list[str] = field(default_factory=list)  # By `certify`, until it registers itself.
    # Up to `sent` has gone to the holder of its name, and up to `sent_before` to earlier ones.
    holder: int = 0
    sent: int = 0
    sent_before: int = 0

    @property
    def is_registered(self) -> bool:
        return bool(self.listener_record and self.listener_record.patterns)

    @property
    def is_bounded(self) -> bool:
        return bool(self.listener_record and self.listener_record.bounded is True)

    @property
    def patterns(self) -> list[str]:
        record = self.listener_record
        return record.patterns if record and record.patterns else self.expected

    def covers(self, patterns: list[str]) -> bool:
        own = [one.encode() for one in self.patterns]
        return all(any(covers(wide, one.encode()) for wide in own) for one in patterns)


class Accounts:
    """Finds the listeners of a subject, and writes changed accounts with the next commit."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.by_name: dict[str, Account] = {}
        self.acks: Acks = {}  # For other hosts' ledgers, which were out of reach.
        self.retiring: set[int] = set()
        self.widened: dict[Account, None] = {}  # Retained messages may now match these.
        self._database = database
        self._unsaved: set[Account] = set()
        self._unsaved_acks: set[tuple[str, int]] = set()
        self._trie: Trie | None = None
        self.matching = lru_cache(_CACHED_SUBJECTS)(self._match)
        for number, name, record, expected, *feed in read_sealed(database, "listeners"):
            known = record and checked_listener(ListenerRecord.read(json.loads(record)))
            self.by_name[name] = Account(number, name, known or None, json.loads(expected), *feed)
        self._last_id = max((account.id for account in self.by_name.values()), default=0)
        for name, ledger, ranges in read_sealed(database, "acks"):
            self.acks[name, ledger] = paired(checked(json.loads(ranges), list[Unsigned]))

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved or self._unsaved_acks)

    def _match(self, subject: bytes, is_call: bool) -> list[Account]:
        return [
            account
            for account in dict.fromkeys(self._index().match(subject))
            if not account.is_registered or account.listener_record.takes_calls == is_call
        ]

    def register(self, record: ListenerRecord, drops_backlog: bool) -> None:
        account = self._account(record.name)
        known = account.listener_record
        is_other_kind = known and known.patterns and known.takes_calls != record.takes_calls
        if record.patterns and (is_other_kind or not account.covers(record.patterns)):
            self.widened[account] = None
        account.listener_record = record
        if record.patterns or drops_backlog:
            account.expected = []
        if drops_backlog:
            self.retiring.add(account.id)
        self._changed(account)

    def forget(self, name: str) -> None:
        """Drop the record that a listener was retired."""
        if account := self.by_name.get(name):
            account.listener_record = None
            self._changed(account)

    def expect(self, names: list[str], pattern: str) -> str | None:
        """Keep messages for listeners that have not registered yet. Returns a refusal, or None."""
        wanted = {name for name, account in self.by_name.items() if account.patterns}
        if len(wanted.union(names)) > max(MAX_LISTENERS, len(wanted)):
            return f"a ledger keeps messages for {MAX_LISTENERS} listeners: retire some"
        known = [self.by_name[name].expected for name in names if name in self.by_name]
        if any(pattern not in one and len(one) >= _MAX_EXPECTED_PATTERNS for one in known):
            return f"a listener may be expected on {_MAX_EXPECTED_PATTERNS} patterns"
        for account in map(self._account, names):
            if not account.is_registered and pattern not in account.expected:
                if not account.covers([pattern]):
                    self.widened[account] = None
                account.expected.append(pattern)
                self._changed(account)
        return None

    def replace_acks(self, acks: Acks) -> None:
        self.acks.update(acks)
        self._unsaved_acks.update(acks)

    def note_sent(self, account: Account, holder: int, upto: int) -> int:
        """Returns the number up to which an earlier holder may have had the messages."""
        if account.holder != holder or upto > account.sent:
            if account.holder != holder:
                account.holder, account.sent_before = holder, account.sent
            account.sent = max(account.sent, upto)
            self._unsaved.add(account)
        return account.sent_before

    def save(self) -> None:
        """Call `handle_saved` once the transaction is committed."""
        execute = self._database.execute
        for one in self._unsaved:
            if not (one.listener_record or one.expected):
                execute("DELETE FROM listeners WHERE id = ?", (one.id,))
                continue
            record = json.dumps(one.listener_record.as_dict()) if one.listener_record else None
            expected = json.dumps(one.expected)
            row = sealed(one.id, one.name, record, expected, one.holder, one.sent, one.sent_before)
            execute("INSERT OR REPLACE INTO listeners VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        for key in self._unsaved_acks:
            if ranges := self.acks[key]:
                text = json.dumps(flattened(ranges))
                execute("INSERT OR REPLACE INTO acks VALUES (?, ?, ?, ?)", sealed(*key, text))
            else:
                execute("DELETE FROM acks WHERE listener = ? AND ledger = ?", key)

    def handle_saved(self) -> None:
        for account in self._unsaved:
            if not (account.listener_record or account.expected):
                del self.by_name[account.name]
        for key in self._unsaved_acks:
            if not self.acks[key]:
                del self.acks[key]
        self._unsaved.clear()
        self._unsaved_acks.clear()

    def _account(self, name: str) -> Account:
        if name not in self.by_name:
            self._last_id += 1
            self.by_name[name] = Account(self._last_id, name)
        return self.by_name[name]

    def _changed(self, account: Account) -> None:
        self._unsaved.add(account)
        self._trie = None
        self.matching.cache_clear()

    def _index(self) -> Trie:
        if self._trie is None:
            self._trie = Trie()
            for account in self.by_name.values():
                for pattern in account.patterns:
                    self._trie.add(pattern.encode(), account)
        return self._trie
