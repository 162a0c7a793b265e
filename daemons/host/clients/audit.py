"""Reports each administrative act of a client, with the user who has asked for it."""

from dataclasses import dataclass

from odsbus.daemons.host.advisories import Advisories
from odsbus.daemons.host.clients.connection import Connection

# What follows "has", and what follows "could not".
_WORDS = {
    "forget": ("removed the saved registrations of", "remove the saved registrations of"),
    "forget_host": ("had every host forget the host", "have every host forget the host"),
    "retire": ("retired the listener", "retire the listener"),
    "discard": ("given up the damaged message", "give up the damaged message"),
    "revoke": ("had every host refuse", "have every host refuse"),
    "purge": ("asked every host to purge any stale objects of", "purge the stale objects of"),
    "certify": ("had the ledger keep", "have the ledger keep"),
    "backup": ("reported a backup into", "report a backup into"),
    "push_out": ("pushed out, at a limit, the saved registrations of", "push out"),
}


@dataclass(frozen=True, slots=True)
class ClientActs:
    """Publishes `_ODS.admin.done` and `_ODS.admin.failed`, which the log keeps as audit lines."""

    _advisories: Advisories
    _host: str

    def report(
        self, connection: Connection, action: str, subject: str, problem: str | None = None
    ) -> None:
        who = f"{connection.name} (uid {connection.user.uid}) on {self._host}"
        done, failed = _WORDS[action]
        fields = connection.identity() | {"host": self._host, "action": action, "subject": subject}
        if problem is None:
            self._advisories.tell("admin.done", f"{who} has {done} {subject}", **fields)
        else:
            text = f"{who} could not {failed} {subject}: {problem}"
            self._advisories.tell("admin.failed", text, **fields)

    def report_connected(self, connection: Connection) -> None:
        """A chosen name says nothing of who is behind it."""
        text = f"{connection.name} has connected"
        self._advisories.note("client.connected", text, action="connect", **connection.identity())


def report_purged(advisories: Advisories, pattern: bytes, count: int, whose: str) -> None:
    if count:
        subject = pattern.decode()
        text = f"a purge of {subject} has deleted stale objects {whose}: {count}"
        advisories.note("objects.purged", text, subject=subject, count=count)
