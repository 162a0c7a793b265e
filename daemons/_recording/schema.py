"""The tables of a recording. docs/store.md describes them."""

import math
import secrets
from typing import NamedTuple

from odsbus.daemons._recording.database import Database, StoreError

FORMAT = 1
LOG_COLUMNS = (
    "id, time, kind, domain, name, value, reason, stale, publisher, message_id, headers, claim"
)
CALL_COLUMNS = "id, time, kind, domain, name, client, call_id, method, value, reason, details"

_TABLES = (
    """CREATE TABLE recording (format INTEGER NOT NULL, id TEXT NOT NULL, since DOUBLE PRECISION,
        until DOUBLE PRECISION, last BIGINT NOT NULL, keep_days DOUBLE PRECISION NOT NULL,
        recorder TEXT NOT NULL, listeners TEXT NOT NULL)""",
    """CREATE TABLE log (id {id} PRIMARY KEY, time DOUBLE PRECISION NOT NULL, kind TEXT NOT NULL,
        domain TEXT, name TEXT, value TEXT, reason TEXT, stale INTEGER, publisher TEXT,
        message_id TEXT, headers TEXT, claim TEXT)""",
    "CREATE INDEX log_by_time ON log ({time})",
    "CREATE INDEX log_of_holes ON log (id) WHERE kind = 'hole'",
    "CREATE INDEX log_by_message_id ON log (message_id) WHERE message_id IS NOT NULL",
    """CREATE TABLE checkpoints (after BIGINT NOT NULL, domain TEXT NOT NULL, part INTEGER NOT NULL,
        time DOUBLE PRECISION NOT NULL, data BLOB NOT NULL, PRIMARY KEY (after, domain, part))""",
    "CREATE INDEX checkpoints_by_time ON checkpoints (time, after)",
    "CREATE TABLE domains (name TEXT PRIMARY KEY, time DOUBLE PRECISION NOT NULL)",
    """CREATE VIEW events AS SELECT id, time, {utc} AS utc, kind, domain,
        CASE WHEN domain IS NOT NULL THEN name END AS tag,
        CASE WHEN domain IS NULL THEN name END AS subject,
        value, reason, stale, publisher, message_id, headers FROM log""",
)
# Not rows of `log`, since the first release would replay those as changes. It ignores these tables.
_CALL_TABLES = (
    """CREATE TABLE call_log (id {id} PRIMARY KEY, time DOUBLE PRECISION NOT NULL,
        kind TEXT NOT NULL, domain TEXT, name TEXT, client TEXT, call_id TEXT, method TEXT,
        value TEXT, reason TEXT, details TEXT)""",
    "CREATE INDEX call_log_by_time ON call_log ({time})",
    "CREATE INDEX call_log_by_call_id ON call_log (call_id) WHERE call_id IS NOT NULL",
    """CREATE VIEW calls AS SELECT id, time, {utc} AS utc, kind, client, call_id, domain,
        CASE WHEN domain IS NOT NULL THEN name END AS tag,
        CASE WHEN domain IS NULL THEN name END AS subject,
        method, value, reason, details FROM call_log""",
)


class Header(NamedTuple):
    """The only row of the table `recording`. The field names are column names."""

    id: str
    since: float | None  # None until something is recorded.
    until: float | None
    last: int  # The id of the last event.
    keep_days: float
    recorder: str  # A token that changes whenever a recorder starts.
    listeners: str


def create_if_absent(database: Database) -> None:
    header = Header(secrets.token_hex(4), None, None, 0, math.inf, "", "[]")
    database.create_tables(_TABLES, "recording", (FORMAT, *header))


def add_call_log(database: Database) -> None:
    database.create_tables(_CALL_TABLES, "call_log", ())


def read_header(database: Database) -> Header:
    found = database.has_table("recording") and database.run("SELECT format FROM recording")
    if not found:
        raise StoreError(f"{database.name} holds no recording: `odsbus record` makes one")
    database.check_format(found[0][0], FORMAT)
    return Header(*database.run(f"SELECT {', '.join(Header._fields)} FROM recording")[0])
