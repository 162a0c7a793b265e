"""Writes a server's audit lines: administrative acts, reloads and refusals.

`logs` writes them at any level, and keeps room for them. Any thread may call these functions. The
daemon's core does no I/O, and reports its clients' acts as advisories: see `host/clients/audit.py`.
"""

import logging
import os
import signal
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from odsbus.daemons._service import signal_senders

_log = logging.getLogger("odsbus.audit")


class Actor(NamedTuple):
    """Who has acted, as far as it is known."""

    user: int | None = None
    pid: int | None = None
    client: str | None = None  # Its name on the bus.


def sender_of(number: signal.Signals) -> Actor:
    return Actor(*signal_senders.latest(number) or ())


def this_process() -> Actor:
    return Actor(os.getuid(), os.getpid())


def log_act(actor: Actor, action: str, subject: str, text: str) -> None:
    """`action` is a word such as "reload", and `subject` is what it was done to."""
    fields = actor._asdict() | {"action": action, "subject": subject}
    _log.info("%s", text, extra={"topic": "admin.done", "fields": fields})


def log_connection(actor: Actor, text: str) -> None:
    fields = actor._asdict() | {"action": "connect"}
    _log.info("%s", text, extra={"topic": "client.connected", "fields": fields})


def log_refusal(text: str, *arguments: object, user: int | None = None) -> None:
    """As `logging.warning`. Each `text` has a rate limit of its own for each user."""
    fields = {} if user is None else {"user": user}
    _log.warning(text, *arguments, extra={"topic": "access.refused", "fields": fields})


def describe(kind: str, terms: Mapping[str, object]) -> str:
    """An entry for `AuditedSettings`. Terms that are empty are left out."""
    return " ".join([kind, *(f"{key}={value!r}" for key, value in terms.items() if value)])


class AuditedSettings:
    """Logs the rules, keys or peers with which a server starts, and how each reload changes them.

    Each entry is a text that holds no secret, and gets a line of its own.
    """

    def __init__(self, entries: Iterable[str]) -> None:
        self._entries = dict.fromkeys(entries)
        for entry in self._entries:
            log_act(this_process(), "load", entry, f"loaded: {entry}")

    def handle_reloaded(self, actor: Actor, entries: Iterable[str]) -> None:
        """Call also after a reload that has failed, with the entries that are still in force."""
        old, self._entries = self._entries, dict.fromkeys(entries)
        removed = [entry for entry in old if entry not in self._entries]
        added = [entry for entry in self._entries if entry not in old]
        for entry in removed:
            log_act(actor, "remove", entry, f"removed: {entry}")
        for entry in added:
            log_act(actor, "add", entry, f"added: {entry}")
        text = f"SIGHUP has added {len(added)} and removed {len(removed)} of the settings"
        log_act(actor, "reload", "SIGHUP", text)
