"""Holds one client to its grant, and reports each refusal. Without rules there is no gate."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from odsbus._errors import DecodeError
from odsbus._protocol import contexts, kinds
from odsbus._protocol.records import Cursor
from odsbus._protocol.session import is_default_name
from odsbus._protocol.subjects import check_pattern, check_publishable_bytes, check_subject
from odsbus.daemons.host.advisories import Advisories
from odsbus.daemons.host.clients.access_rules import (
    AccessRule,
    Credentials,
    Grant,
    Need,
    object_need,
)
from odsbus.daemons.host.clients.user_limits import User
from odsbus.daemons.host.clock import Clock

_CACHED_GRANTS = 1024
_PERIOD_S = 10.0
_REPORTS_PER_PERIOD = 100  # Of one user, each different.
_CREATION = re.compile(r"ODS\.[^.]+\.create\.")
_WORDS = {
    "connect": "connect",
    "publish": "publish on {}",
    "subscribe": "subscribe to {}",
    "serve": "serve {}",
    "name": "use the name {!r}",
    "relay": "relay to {}, which needs relay = true",
    "inspect": "ask for {!r}, which needs inspect = true",
    "admin": "ask for {!r}, which needs admin = true",
}


class Client(Protocol):
    """What the checks need to know of a connection."""

    name: str
    named: bool
    session: int
    is_proven: bool
    credentials: Credentials | None
    user: User
    taken: int
    restored_in_part: bool

    def tell(self, op: str, **fields: object) -> None: ...
    def tell_denied(self, key: bytes, epoch: int, reason: str) -> None: ...


class AccessPolicy:
    """The rules in force."""

    def __init__(self, advisories: Advisories, clock: Clock) -> None:
        self.rules: Sequence[AccessRule] = ()
        self._advisories = advisories
        self._clock = clock
        self._grants: dict[tuple[int, ...], Grant] = {}  # By the rules that apply.

    def use(self, rules: Sequence[AccessRule]) -> None:
        self.rules, self._grants = rules, {}

    def gate_for(self, connection: Client) -> "AccessCheck | None":
        if not self.rules:
            return None
        who = connection.credentials
        places = tuple(place for place, rule in enumerate(self.rules) if rule.applies_to(who))
        if places not in self._grants:
            if len(self._grants) >= _CACHED_GRANTS:
                self._grants.clear()
            self._grants[places] = Grant([self.rules[place] for place in places])
        return AccessCheck(connection, self._grants[places], self._report)

    def has_lately_reported(self, user: User) -> bool:
        return self._clock.now - user.reported_since <= _PERIOD_S

    def _report(self, connection: Client, need: Need) -> str:
        user = connection.user
        what = _WORDS[need.action].format(need.subject)
        text = f"no rule lets {connection.name} (uid {user.uid}) {what}"
        if not self.has_lately_reported(user):
            user.reported, user.reported_since = set(), self._clock.now
        if text not in user.reported and len(user.reported) < _REPORTS_PER_PERIOD:
            user.reported.add(text)
            fields = {"client": connection.name, "user": user.uid, **need._asdict()}
            self._advisories.tell("access.refused", text, **fields)
        return text


class AccessCheck:
    def __init__(
        self, connection: Client, grant: Grant, report: Callable[[Client, Need], str]
    ) -> None:
        self.grant = grant
        self.publishable = grant.subjects["publish"]
        self._connection = connection
        self._report = report
        self._told_at = -1

    def refusal(self, needs: Iterable[Need]) -> str | None:
        """The words for the first that is not met."""
        for need in needs:
            if not self.grant.meets(need):
                return self._report(self._connection, need)
        return None

    def refusal_to_stay(self) -> str | None:
        connection = self._connection
        if refusal := self.refusal([Need("connect", "")]):
            return refusal
        if not connection.is_proven:  # It could pose as another, and get its replies and objects.
            return "this daemon has rules, which need a client that proves its session: upgrade it"
        if not connection.named and is_default_name(connection.name, connection.session):
            return None
        return self.refusal([Need("name", connection.name)])

    def passes(self, record: Cursor) -> bool:
        """For the records that leave the compiled loop. One that does not pass is answered."""
        connection, kind = self._connection, record.kind
        if kind == kinds.LOSS:  # It gives every subscriber a gap.
            return bool(self.publishable.patterns)
        if kind == kinds.STATE:
            return self._passes_restoring(record)
        refusal = self.refusal(self._needs(record))
        if refusal is None:
            return True
        if kind == kinds.CREATE:
            connection.tell("owned", error=refusal)
        elif kind == kinds.COMMIT:
            connection.tell("reply", id=contexts.read_ticket(record)[0], error=refusal)
        elif kind == kinds.CALL and (question := contexts.read_question(record)):
            connection.tell("reply", id=question.number, error=refusal)
        else:
            self._tell_dropped(refusal)
        return False

    def drop(self, subject: bytes) -> None:
        """A message that its client sent before it knew the rules."""
        self._tell_dropped(self._report(self._connection, Need("publish", subject.decode())))

    def _needs(self, record: Cursor) -> Iterable[Need]:
        kind = record.kind
        if kind in (kinds.CREATE, kinds.UNMERGED) or (
            kind == kinds.DELETE and record.contexts_size
        ):
            yield object_need("publish", record.key())
        elif kind == kinds.PURGE:
            yield object_need("publish", check_pattern(str(record.value())))
        elif kind in (kinds.ONEWAY, kinds.CALL):
            yield from self._needs_to_send(record)
        elif kind == kinds.COMMIT:
            inner = Cursor(record.wrapped())
            while inner.next():
                yield from self._needs_to_send(inner)
        elif kind == kinds.REPLY:  # The asker takes it only if the subject is that of its question.
            subject = check_subject(record.subject_text()).decode()
            yield Need("subscribe" if _CREATION.match(subject) else "serve", subject)

    def _needs_to_send(self, record: Cursor) -> Iterable[Need]:
        subject = record.subject()
        check_publishable_bytes(subject)
        check_no_receipt(record)
        if not self.publishable.covers(subject):
            yield Need("publish", subject.decode())

    def _passes_restoring(self, record: Cursor) -> bool:
        connection, key, claim = self._connection, record.key(), record.claim()
        need = object_need("publish", key)
        if self.grant.meets(need):
            return True
        connection.restored_in_part = True
        if claim.status != kinds.SUPERSEDED:
            connection.tell_denied(key, claim.epoch, self._report(connection, need))
        return False

    def _tell_dropped(self, refusal: str) -> None:
        if self._told_at != self._connection.taken:  # Once for each frame.
            self._told_at = self._connection.taken
            self._connection.tell("dropped", error=refusal)


def check_no_receipt(record: Cursor) -> None:
    """A listener would take it for its ledger's word, and skip certified messages."""
    if record.context(kinds.RECEIPT_CONTEXT) is not None:
        raise DecodeError("only a ledger gives receipts")
