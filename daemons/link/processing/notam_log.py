"""Notices a NOTAM that replaces or cancels one that never came to a session."""

from odsbus.daemons.link.content.message import MessageContent
from odsbus.transports.datalink.store import LinkStore

MAX_NOTAMS = 50_000
TABLES = (
    """CREATE TABLE IF NOT EXISTS notams (owner TEXT, name TEXT, number INTEGER,
    PRIMARY KEY (owner, name)) WITHOUT ROWID""",
    "CREATE INDEX IF NOT EXISTS notams_in_order ON notams (owner, number)",
)


class NotamLog:
    """The names of the latest NOTAMs that came for a session, even if its rules dropped them."""

    def __init__(self, store: LinkStore, owner: str) -> None:
        self._store, self._owner = store, owner
        self._last: int = (
            store.run("SELECT max(number) FROM notams WHERE owner = ?", owner)[0][0] or 0
        )

    def add(self, content: MessageContent) -> list[str]:
        """Records the message's NOTAMs. Returns those that it refers to and that never came."""
        references = content.references
        for name in references.notams:
            self._last += 1
            self._store.insert("notams", self._owner, name, self._last)
        if references.notams:
            sql = "DELETE FROM notams WHERE owner = ? AND number <= ?"
            self._store.run(sql, self._owner, self._last - MAX_NOTAMS)
        sql = "SELECT 1 FROM notams WHERE owner = ? AND name = ?"
        referred = sorted(references.referred_notams)
        return [name for name in referred if not self._store.run(sql, self._owner, name)]
