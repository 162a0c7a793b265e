"""Whole messages that the gateway keeps on disk for later, and finds again by their names."""

from typing import NamedTuple

from odsbus._protocol.values.json_form import from_json, to_json
from odsbus.daemons.link.content.message import MessageContent
from odsbus.transports.datalink.packing import Codecs, pack
from odsbus.transports.datalink.store import LinkStore

# A state file may lack these tables, and a gateway that does not know them ignores them.
TABLES = (
    """CREATE TABLE IF NOT EXISTS stored (id INTEGER PRIMARY KEY AUTOINCREMENT, owner TEXT,
    pattern TEXT, subject TEXT, due REAL, names TEXT, size INTEGER, data BLOB)""",
    "CREATE INDEX IF NOT EXISTS stored_by_due ON stored (owner, due)",
    "CREATE INDEX IF NOT EXISTS stored_by_owner ON stored (owner)",
    "CREATE INDEX IF NOT EXISTS stored_by_subject ON stored (owner, subject, size)",
    """CREATE TABLE IF NOT EXISTS stored_names (owner TEXT, name TEXT, id INTEGER,
    PRIMARY KEY (owner, name, id)) WITHOUT ROWID""",
)
_COLUMNS = "id, pattern, subject, due, names, size"
_NAMED = "SELECT id FROM stored_names WHERE owner = ? AND name IN (SELECT value FROM json_each(?))"


class StoredMessage(NamedTuple):
    """A row without its data. What happens at the time `due` is up to its owner."""

    id: int
    pattern: str
    subject: str
    due: float
    names: set[str]
    size: int


def packed(content: MessageContent) -> bytes:
    """Raises ValueError."""
    fields = {"publisher": content.publisher, "headers": content.headers, "value": content.value}
    return pack(fields)


class StoredMessages:
    """One owner's messages, in the order in which they came. The owner bounds them."""

    def __init__(self, store: LinkStore, owner: str) -> None:
        self._store, self._owner = store, owner
        sql = "SELECT count(*), total(size) FROM stored WHERE owner = ?"
        [(self.count, self.bytes)] = store.run(sql, owner)

    @property
    def last_id(self) -> int:
        return self._store.run("SELECT max(id) FROM stored WHERE owner = ?", self._owner)[0][0] or 0

    def make_all_due(self) -> None:
        self._store.run("UPDATE stored SET due = 0 WHERE owner = ?", self._owner)

    def add(self, pattern: str, content: MessageContent, data: bytes, due: float) -> None:
        names = sorted(content.references.names or {""})
        row = self._owner, pattern, content.subject, due, to_json(names), len(data), data
        id = self._store.insert("stored", None, *row)
        for name in filter(None, names):
            self._store.insert("stored_names", self._owner, name, id)
        self.count, self.bytes = self.count + 1, self.bytes + len(data)

    def shorten(self, one: StoredMessage, due: float) -> None:
        self._store.run("UPDATE stored SET due = min(due, ?) WHERE id = ?", due, one.id)

    def remove(self, one: StoredMessage) -> None:
        self._store.delete("stored", id=one.id)
        for name in one.names:
            self._store.delete("stored_names", owner=self._owner, name=name, id=one.id)
        self.count, self.bytes = self.count - 1, self.bytes - one.size

    def content(self, one: StoredMessage) -> MessageContent:
        [(data,)] = self._store.run("SELECT data FROM stored WHERE id = ?", one.id)
        fields = Codecs().unpack(data)
        return MessageContent(one.subject, fields["value"], fields["publisher"], fields["headers"])

    def where(self, test: str, *parameters: object, limit: int = -1) -> list[StoredMessage]:
        """The messages that pass a test in SQL, the oldest first."""
        sql = f"SELECT {_COLUMNS} FROM stored WHERE owner = ? AND ({test}) ORDER BY id LIMIT ?"
        return [
            StoredMessage(id, pattern, subject, due, set(from_json(names)), size)
            for id, pattern, subject, due, names, size in self._store.run(
                sql, self._owner, *parameters, limit
            )
        ]

    def due(self, now: float, limit: int) -> list[StoredMessage]:
        """Usually there are none, which the index shows without reading the rows."""
        sql = "SELECT 1 FROM stored WHERE owner = ? AND due <= ? LIMIT 1"
        is_any = self.count and self._store.run(sql, self._owner, now)
        return self.where("due <= ?", now, limit=limit) if is_any else []

    def copies_of(self, content: MessageContent, data: bytes) -> list[StoredMessage]:
        return self.where("subject = ? AND size = ? AND data = ?", content.subject, len(data), data)

    def last_due(self, subject: str) -> float:
        sql = "SELECT max(due) FROM stored WHERE owner = ? AND subject = ?"
        return self._store.run(sql, self._owner, subject)[0][0] or 0

    def amended_by(self, content: MessageContent) -> list[StoredMessage]:
        """Those that it names. An amendment that names none may mean any on its subject."""
        if names := content.references.replaces:
            return self.where(f"id IN ({_NAMED})", self._owner, to_json(sorted(names)))
        return (
            self.where("subject = ?", content.subject) if content.references.may_amend_any else []
        )
