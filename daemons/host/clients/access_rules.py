"""Who a client is, and what the rules let it do."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from odsbus._protocol.channel_specs import Spec, watched_keys
from odsbus._protocol.edits import edited_session
from odsbus._protocol.history import key_of_history
from odsbus._protocol.messages.to_daemon import AckRequest, CertifyRequest
from odsbus._protocol.permitted_subjects import PermittedSubjects
from odsbus._protocol.subjects import covers, create_subject

PATTERN_ACTIONS = ("publish", "subscribe", "serve", "edit")
FLAG_ACTIONS = ("inspect", "admin", "relay")

# Any other request needs `admin`, so that a new one is closed until it is listed here.
_OPEN_REQUESTS = frozenset(
    ("status", "ledger", "drain", "counted", "resume", "room", "domains", "servants", "backup")
)
_INSPECTIONS = frozenset(("survey", "saved", "verify"))
_USER_PREFIX = re.compile(r"uid-?[0-9]+:")


def user_prefix(uid: int) -> str:
    """Under rules, the daemon puts this before a default name. No rule can give a name with one."""
    return f"uid{uid}:"


class Credentials(NamedTuple):
    """The process at the other end of a socket, according to the kernel."""

    pid: int
    uid: int
    gid: int
    groups: frozenset[int] = frozenset()


class Permission(NamedTuple):
    """An action on a subject, which some rule must allow."""

    action: str
    subject: str  # Or the pattern, the name or the request.

    @classmethod
    def on_object(cls, action: str, key: bytes) -> "Permission":
        """Rules name an object by the subject of its creation. `key` may be a pattern."""
        if b"." not in key:
            key = b"*.>" if key == b">" else key + b".>"
        return cls(action, create_subject(key).decode(errors="replace"))


@dataclass(frozen=True, slots=True)
class AccessRule:
    """One `[[allow]]` table: whom it applies to, and what it allows."""

    everyone: bool = False
    users: frozenset[int] = frozenset()
    groups: frozenset[int] = frozenset()
    publish: tuple[str, ...] = ()
    subscribe: tuple[str, ...] = ()
    serve: tuple[str, ...] = ()
    edit: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    listeners: tuple[str, ...] = ()
    inspect: bool = False
    admin: bool = False
    relay: bool = False

    def applies_to(self, who: Credentials | None) -> bool:
        if self.everyone or who is None:
            return self.everyone
        return who.uid in self.users or not self.groups.isdisjoint((who.gid, *who.groups))

    def has_listener(self, name: str, pattern: str) -> bool:
        """Whether it gives that very name, and lets its holder take all that `pattern` matches."""
        taken = (one.encode() for one in (*self.subscribe, *self.serve))
        is_named = name in self.names and "*" not in name
        return is_named and any(covers(one, pattern.encode()) for one in taken)


class Grant:
    """The sum of the rules that apply to one client."""

    def __init__(self, rules: Sequence[AccessRule]) -> None:
        self.subjects = {
            action: PermittedSubjects(one for rule in rules for one in getattr(rule, action))
            for action in PATTERN_ACTIONS
        }
        # Those on which it can publish more than objects.
        publishable = map(str.encode, self.subjects["publish"].patterns)
        self.message_patterns = [one for one in publishable if not covers(b"ODS.*.create.>", one)]
        names = _as_globs(name for rule in rules for name in rule.names)
        listeners = _as_globs(name for rule in rules for name in rule.listeners)
        self._names = {"name": names, "listener": names + listeners}
        self._flags = {one for one in FLAG_ACTIONS if any(getattr(rule, one) for rule in rules)}
        if "admin" in self._flags:
            self._flags.add("inspect")
        if rules:
            self._flags.add("connect")

    def permits(self, permission: Permission) -> bool:
        if permission.action == "serve" and self._may_give_history(permission.subject):
            return True
        if permission.action in self.subjects:
            return self.subjects[permission.action].covers(permission.subject.encode())
        if permission.action in self._names:
            name, globs = permission.subject, self._names[permission.action]
            return not _USER_PREFIX.match(name) and any(fnmatchcase(name, one) for one in globs)
        return permission.action in self._flags

    def _may_give_history(self, subject: str) -> bool:
        """A recorder that may answer for lost hosts may also give the history of its objects."""
        key = key_of_history(subject) if "relay" in self._flags else None
        return key is not None and self.permits(Permission.on_object("subscribe", key.encode()))


def _as_globs(names: Iterable[str]) -> list[str]:
    """`*` is the only wildcard in a name."""
    return [name.replace("[", "[[]").replace("?", "[?]") for name in names]


def permissions_to_open(spec: Spec) -> Iterator[Permission]:
    kind, pattern = spec["kind"], spec["pattern"]
    if kind == "watch":
        actions = ["subscribe", "publish"] if "group" in spec else ["subscribe"]
        if "lookup" in spec:
            actions = ["edit" if spec["lookup"] == "edit" else "publish"]
        yield from (Permission.on_object(one, key) for one in actions for key in watched_keys(spec))
        if spec.get("keeps"):
            yield Permission("relay", pattern)
    elif kind == "serve" and edited_session(pattern.encode()) is not None:
        pass  # Any owner may take edits. The daemon checks that the session is its own.
    elif kind in ("subscribe", "serve"):
        yield from (Permission(kind, one) for one in pattern.split())
    elif kind == "observe":  # It gets what callers and servants tell each other.
        yield Permission("relay", "a recording of calls")
    else:
        yield Permission("relay", pattern)
    yield from (Permission("name", spec[key]) for key in ("durable", "group") if key in spec)


def permissions_to_request(op: str, fields: dict[str, Any]) -> Iterator[Permission]:
    if op == "certify":
        yield Permission("publish", CertifyRequest.read(fields).pattern[:255])
    elif op == "ack":
        names = {name[:128] for name, *_ in AckRequest.read(fields).ranges}
        yield from (Permission("name", name) for name in names)
    elif op not in _OPEN_REQUESTS:
        target = fields.get("name", fields.get("sequence"))
        request = f"{op[:60]} {str(target)[:128]}" if type(target) in (str, int) else op[:60]
        yield Permission("inspect" if op in _INSPECTIONS else "admin", request)
