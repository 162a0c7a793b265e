"""Drops the oldest messages that only bounded listeners are owed, to keep room for all others.

Such messages may fill half of the ledger, or of what its disk can hold. Beyond that, upkeep drops
the oldest, but spares those of the last minute. Before a message is refused, those go too.
Required messages (see `bounded_listeners`) are never dropped. They may fill a quarter, and then
only further required messages are refused.

The last message that a listener loses is replaced by a gap, which keeps its number. So the listener
gets the gap in order, and only if it does not acknowledge the message after all.
"""

import json

from odsbus.transports.certified import bounded_listeners
from odsbus.transports.certified.ledger import Ledger, Refusal
from odsbus.transports.certified.limits import ROWS_PER_TIDY
from odsbus.transports.certified.listener_accounts import Account

_SHARE = 0.5
_REQUIRED_SHARE = 0.25
_SPARED_S = 60.0
_GAP = "certified messages are missing: a ledger needed their room before this listener took them"


def tidy(ledger: Ledger) -> bool:
    """Returns whether there may be more to drop."""
    bounded = _bounded(ledger)
    ledger.absences.update(bounded.values(), ledger.holders, ledger.uptime_s)
    if not bounded:
        return False
    excess = ledger.used_bytes() - _SHARE * _room_bytes(ledger)
    return excess > 0 and _drop_oldest(ledger, excess, ledger.now - _SPARED_S) == ROWS_PER_TIDY


def make_room(ledger: Ledger, needed_bytes: int) -> None:
    if needed_bytes > ledger.limit_bytes or not _bounded(ledger):
        return
    while (excess := ledger.used_bytes() + needed_bytes - ledger.limit_bytes) > 0:
        # Space is freed in whole pages, so a small excess would take many rounds.
        if not _drop_oldest(ledger, excess + ledger.limit_bytes // 1000, float("inf")):
            return


def check_required_room(ledger: Ledger, listeners: list[Account]) -> None:
    required = bounded_listeners.required_bytes(ledger.database)
    if required and required >= _REQUIRED_SHARE * _room_bytes(ledger):
        raise Refusal(
            f"messages that only bounded listeners such as {listeners[0].name} take fill their "
            "quarter of the ledger: `odsbus ledger` shows the backlogs, to be read or retired",
            "full",
        )


def _room_bytes(ledger: Ledger) -> int:
    return min(ledger.limit_bytes, ledger.used_bytes() + ledger.medium.free_bytes())


def _bounded(ledger: Ledger) -> dict[int, str]:
    return {one.id: one.name for one in ledger.accounts.by_name.values() if one.is_bounded}


def _drop_oldest(ledger: Ledger, excess: float, stored_before: float) -> int:
    """Returns how many messages it has dropped."""
    if ledger.accounts.has_unsaved:  # A listener may just have ceased to be bounded.
        ledger.save_accounts()
    names, execute = _bounded(ledger), ledger.database.execute
    chosen, upto = list[int](), ledger.shed_upto
    rows = execute(
        "SELECT sequence, stored, length(record) FROM messages WHERE sequence > ? AND NOT EXISTS "
        "(SELECT 1 FROM owed WHERE sequence = messages.sequence AND listener NOT IN "
        "(SELECT value FROM json_each(?))) "
        f"AND NOT {bounded_listeners.is_required_sql(ledger.database)} ORDER BY sequence",
        (upto, json.dumps(list(names))),
    )
    for sequence, stored, size in rows:
        if excess <= 0 or stored > stored_before or len(chosen) == ROWS_PER_TIDY:
            upto = sequence - 1
            break
        chosen.append(sequence)
        excess -= size
    else:
        upto = ledger.sequence
    rows.close()
    among, listed = "sequence IN (SELECT value FROM json_each(?))", (json.dumps(chosen),)
    query = f"SELECT listener, max(sequence) FROM owed WHERE {among} GROUP BY listener"
    gaps = execute(query, listed).fetchall()
    if chosen:
        execute(f"DELETE FROM owed WHERE {among}", listed)
        execute(f"DELETE FROM messages WHERE {among}", listed)
    for listener, sequence in gaps:
        _move_gap(ledger, listener, names[listener], sequence)
    ledger.shed_upto = upto
    return len(chosen)


def _move_gap(ledger: Ledger, listener: int, name: str, sequence: int) -> None:
    """One gap stands for all that a listener has lost since it last read."""
    earlier = ledger.shed_gaps.get(listener, 0)
    query = "SELECT 1 FROM owed WHERE listener = ? AND sequence = ?"
    if not ledger.scalar(query, listener, earlier):
        ledger.newly_shed.add(name)
    elif earlier < sequence:
        ledger.release(listener, [(earlier - 1, earlier)])
    ledger.put_notice(sequence, "", _GAP)
    ledger.database.execute("INSERT INTO owed VALUES (?, ?)", (listener, sequence))
    ledger.shed_gaps[listener] = sequence
