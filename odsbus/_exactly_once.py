"""Exactly-once effects, by recording ids in the application's own database."""

import math
import time
from typing import TYPE_CHECKING

from odsbus._events import Message
from odsbus._protocol.channel_specs import positive
from odsbus._results import Call

if TYPE_CHECKING:
    import sqlite3

_TABLE = "odsbus_seen_v1"
_PRUNED_AT_ONCE = 4  # More than are added, so the table shrinks; few, so no call is slow.


def first_time(
    database: "sqlite3.Connection",
    message: Message | Call,
    *,
    listener: str = "",
    remember: float = 30 * 86400,
) -> bool:
    """Record the id of a certified message or call, and return whether it is new.

    Call it inside the transaction that has the effect, and commit before `ack()`. Listeners that
    share a database give their names. Ids are forgotten after `remember` seconds.
    """
    if not isinstance(message, Message | Call):
        raise TypeError(f"first_time() takes a Message or a Call, not {type(message).__name__}")
    now = time.time()
    too_old = now - (positive("remember", remember) or math.inf)
    if message.id is None:
        return True  # What is not certified never comes twice.
    if not database.in_transaction:
        if database.isolation_level is None or getattr(database, "autocommit", None) is True:
            raise ValueError(
                "first_time() must be inside a transaction, and this connection commits each "
                "statement by itself: execute BEGIN first"
            )
        database.execute("BEGIN IMMEDIATE")
    database.execute(
        f"CREATE TABLE IF NOT EXISTS {_TABLE} (listener TEXT NOT NULL, publisher TEXT NOT NULL, "
        "id TEXT NOT NULL, at REAL NOT NULL, UNIQUE (listener, publisher, id))"
    )
    publisher = message.publisher if isinstance(message, Message) else message.caller
    row = (listener, publisher, message.id, now)
    added = database.execute(f"INSERT OR IGNORE INTO {_TABLE} VALUES (?, ?, ?, ?)", row).rowcount
    database.execute(
        f"DELETE FROM {_TABLE} WHERE at < ? AND rowid IN "
        f"(SELECT rowid FROM {_TABLE} ORDER BY rowid LIMIT {_PRUNED_AT_ONCE})",
        (too_old,),
    )
    return added == 1
