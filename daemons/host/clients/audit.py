"""Reports each administrative act, with the user who has asked for it."""

from odsbus.daemons.host.advisories import Advisories
from odsbus.daemons.host.clients.connection import Connection

_WORDS = {
    "forget": "removed the saved registrations of {}",
    "forget_host": "had every host forget the host {}",
    "retire": "retired the listener {}",
    "discard": "given up the damaged message {}",
}


def report_act(
    advisories: Advisories, host: str, connection: Connection, action: str, subject: str
) -> None:
    client, user = connection.name, connection.user.uid
    text = f"{client} (uid {user}) on {host} has {_WORDS[action].format(subject)}"
    fields = {"client": client, "user": user, "host": host, "action": action, "subject": subject}
    advisories.tell("admin.done", text, **fields)
