"""Checks what a client does against its grant, and reports each refusal.

A daemon without rules makes no `AccessCheck`, and so pays nothing for it.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, Protocol

from odsbus._errors import DecodeError
from odsbus._protocol import history, kinds, record_contexts
from odsbus._protocol.edits import edited_key, edited_session
from odsbus._protocol.messages.to_client import ObjectOwned, RecordsDropped, ToClient
from odsbus._protocol.records import Cursor
from odsbus._protocol.session_number import is_default_name
from odsbus._protocol.subjects import (
    check_pattern,
    check_publishable_bytes,
    check_subject,
)
from odsbus.daemons.host.clients.access_rules import AccessRule, Credentials, Grant, Permission
from odsbus.daemons.host.clients.refusals import Refusals
from odsbus.daemons.host.clients.user_limits import User

_CREATION = re.compile(r"ODS\.[^.]+\.create\.")
_WORDS = {
    "connect": "connect",
    "session": "connect without proof of its session",
    "publish": "publish on {}",
    "subscribe": "subscribe to {}",
    "serve": "serve {}",
    "edit": "edit {}",
    "name": "use the name {!r}",
    "listener": "certify for {!r}, which needs that name in listeners",
    "relay": "relay to {}, which needs relay = true",
    "inspect": "ask for {!r}, which needs inspect = true",
    "admin": "ask for {!r}, which needs admin = true",
}

_grant_of = lru_cache(maxsize=1024)(Grant)  # Clients with the same rules share one.


class CheckedClient(Protocol):
    """What the checks need to know of a connection."""

    name: str
    named: bool
    session: int
    is_proven: bool
    credentials: Credentials | None
    user: User
    taken: int
    restored_in_part: bool

    def identity(self) -> dict[str, Any]: ...
    def send_message(self, message: ToClient) -> None: ...
    def reply_error(self, number: int, error: str) -> None: ...
    def tell_denied(self, key: bytes, epoch: int, reason: str) -> None: ...


class AccessPolicy:
    """Holds the rules in force, makes each client's check, and words its refusals."""

    def __init__(self, refusals: Refusals) -> None:
        self.rules: Sequence[AccessRule] = ()
        self._refusals = refusals

    def check_for(self, connection: CheckedClient) -> "AccessCheck | None":
        if not self.rules:
            return None
        rules = tuple(rule for rule in self.rules if rule.applies_to(connection.credentials))
        return AccessCheck(connection, _grant_of(rules), self)

    def report(self, connection: CheckedClient, permission: Permission) -> str:
        what = _WORDS[permission.action].format(permission.subject)
        text = f"no rule lets {connection.name} (uid {connection.user.uid}) {what}"
        self._refusals.report(connection, "access.refused", text, **permission._asdict())
        return text


class AccessCheck:
    """Applies one client's grant to its records and requests."""

    def __init__(self, connection: CheckedClient, grant: Grant, policy: AccessPolicy) -> None:
        self.grant = grant
        self.publishable = grant.subjects["publish"]
        self._connection = connection
        self._policy = policy
        self._report = partial(policy.report, connection)
        self._told_at = -1

    def refusal(self, required: Iterable[Permission]) -> str | None:
        """The error text for the first permission that the client lacks, or None."""
        for permission in required:
            if not self.grant.permits(permission):
                return self._report(permission)
        return None

    def refusal_to_stay(self) -> str | None:
        connection = self._connection
        if refusal := self.refusal([Permission("connect", "")]):
            return refusal
        # The client could pose as another, and get its replies and objects.
        if not connection.is_proven:
            self._report(Permission("session", ""))
            return "this daemon has rules, which need a client that proves its session: upgrade it"
        if not connection.named and is_default_name(connection.name, connection.session):
            return None
        return self.refusal([Permission("name", connection.name)])

    def refusal_to_certify(self, pattern: str, listeners: Iterable[str]) -> str | None:
        """Each name takes one of the ledger's places. And a listener that is owed a message which
        it may not read gets none of the later ones."""
        rules = self._policy.rules
        return self.refusal(
            Permission("listener", name)
            for name in listeners
            if not any(rule.has_listener(name, pattern) for rule in rules)
        )

    def passes(self, record: Cursor) -> bool:
        """Check a record other than a message or a change. If it is refused, the client is told."""
        connection, kind = self._connection, record.kind
        if kind == kinds.CANCEL:  # If its call was refused, the client has been told.
            subject = record.subject()
            if self.publishable.covers(subject) or edited_session(subject) is not None:
                return True
            key = history.key_of_history(record.subject_text())
            return bool(key and self.grant.permits(Permission.on_object("subscribe", key.encode())))
        if kind == kinds.STATE:
            return self._passes_restoring(record)
        refusal = self.refusal(self._required(record))
        if refusal is None:
            return True
        if kind == kinds.CREATE:
            connection.send_message(ObjectOwned(error=refusal))
        elif kind == kinds.COMMIT:
            connection.reply_error(record_contexts.read_ticket(record)[0], refusal)
        elif kind == kinds.CALL and (request := record_contexts.read_request(record)):
            connection.reply_error(request.number, refusal)
        else:
            self._tell_dropped(refusal)
        return False

    def drop(self, subject: bytes) -> None:
        """Refuse a message that the client sent before it knew the rules."""
        self._tell_dropped(self._report(Permission("publish", subject.decode())))

    def _required(self, record: Cursor) -> Iterable[Permission]:
        kind = record.kind
        is_restored_deletion = kind == kinds.DELETE and record.contexts_size
        if kind in (kinds.CREATE, kinds.UNMERGED) or is_restored_deletion:
            yield Permission.on_object("publish", record.key())
        elif kind == kinds.PURGE:
            yield Permission.on_object("publish", check_pattern(str(record.value())))
        elif kind in (kinds.ONEWAY, kinds.CALL):
            yield from self._required_to_send(record)
        elif kind == kinds.COMMIT:
            inner = Cursor(record.wrapped())
            while inner.next():
                yield from self._required_to_send(inner)
        elif kind == kinds.REPLY and edited_session(record.subject()) != self._connection.session:
            # The caller accepts a reply only on the subject of its call.
            subject = check_subject(record.subject_text()).decode()
            yield Permission("subscribe" if _CREATION.match(subject) else "serve", subject)

    def _required_to_send(self, record: Cursor) -> Iterable[Permission]:
        subject = record.subject()
        check_publishable_bytes(subject)
        check_contexts(record)
        if record.kind != kinds.MESSAGE and edited_session(subject) is not None:
            yield Permission.on_object("edit", edited_key(record))
        elif record.kind == kinds.CALL and (key := _history_key(record)):
            yield Permission.on_object("subscribe", key.encode())
        elif not self.publishable.covers(subject):
            yield Permission("publish", subject.decode())

    def _passes_restoring(self, record: Cursor) -> bool:
        connection, key, claim = self._connection, record.key(), record.claim()
        permission = Permission.on_object("publish", key)
        if self.grant.permits(permission):
            return True
        connection.restored_in_part = True
        if claim.status != kinds.SUPERSEDED:
            connection.tell_denied(key, claim.epoch, self._report(permission))
        return False

    def _tell_dropped(self, refusal: str) -> None:
        if self._told_at != self._connection.taken:  # Once for each frame.
            self._told_at = self._connection.taken
            self._connection.send_message(RecordsDropped(refusal))


def _history_key(call: Cursor) -> str | None:
    """The object whose history the call asks for, if it does."""
    if record_contexts.read_text(call, kinds.METHOD_CONTEXT) != history.METHOD:
        return None
    return history.key_of_history(call.subject_text())


def check_contexts(record: Cursor) -> None:
    """Raises DecodeError for a context that would harm others than the subject's readers."""
    # A listener would take a forged receipt for its ledger's, and skip certified messages.
    if record.context(kinds.RECEIPT_CONTEXT) is not None:
        raise DecodeError("only a ledger gives receipts")
    # A host or a relay that cannot read these gives up the whole batch, and all get a gap.
    record_contexts.read_request(record)
    record_contexts.read_seconds(record, kinds.EXPIRY_CONTEXT)
