"""Who a client is, and what the rules let it do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from odsbus._protocol.messages.to_daemon import AckRequest, CertifyRequest
from odsbus._protocol.permitted_subjects import Permitted
from odsbus._protocol.specs import Spec
from odsbus._protocol.subjects import create_subject

PATTERN_ACTIONS = ("publish", "subscribe", "serve")
FLAG_ACTIONS = ("inspect", "admin", "relay")

# Any other request needs `admin`, so that a new one is closed until it is listed here.
_OPEN_REQUESTS = frozenset(("status", "ledger", "drain", "counted", "resume"))
_INSPECTIONS = frozenset(("survey", "saved", "verify"))


class Credentials(NamedTuple):
    """As the kernel gives them for the other end of the socket."""

    pid: int
    uid: int
    gid: int
    groups: frozenset[int] = frozenset()


class Need(NamedTuple):
    action: str
    subject: str  # Or the pattern, the name or the request.


@dataclass(frozen=True, slots=True)
class AccessRule:
    everyone: bool = False
    users: frozenset[int] = frozenset()
    groups: frozenset[int] = frozenset()
    publish: tuple[str, ...] = ()
    subscribe: tuple[str, ...] = ()
    serve: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    inspect: bool = False
    admin: bool = False
    relay: bool = False

    def applies_to(self, who: Credentials | None) -> bool:
        if self.everyone or who is None:
            return self.everyone
        return who.uid in self.users or not self.groups.isdisjoint((who.gid, *who.groups))


class Grant:
    """The sum of the rules that apply to one client."""

    def __init__(self, rules: Sequence[AccessRule]) -> None:
        self.subjects = {
            action: Permitted(pattern for rule in rules for pattern in getattr(rule, action))
            for action in PATTERN_ACTIONS
        }
        # `*` is the only wildcard in a name.
        self._names = [
            name.replace("[", "[[]").replace("?", "[?]") for rule in rules for name in rule.names
        ]
        self._flags = {one for one in FLAG_ACTIONS if any(getattr(rule, one) for rule in rules)}
        if "admin" in self._flags:
            self._flags.add("inspect")
        if rules:
            self._flags.add("connect")

    def meets(self, need: Need) -> bool:
        if need.action in self.subjects:
            return self.subjects[need.action].covers(need.subject.encode())
        if need.action == "name":
            return any(fnmatchcase(need.subject, name) for name in self._names)
        return need.action in self._flags


def object_need(action: str, key: bytes) -> Need:
    """Rules name an object by the subject of its creation. `key` may be a pattern."""
    if b"." not in key:
        key = b"*.>" if key == b">" else key + b".>"
    return Need(action, create_subject(key).decode(errors="replace"))


def needs_to_open(spec: Spec) -> Iterator[Need]:
    kind, pattern = spec["kind"], spec["pattern"]
    if kind == "watch":
        for action in ("subscribe", "publish") if "group" in spec else ("subscribe",):
            yield object_need(action, f"{spec['domain']}.{pattern}".encode())
        if spec.get("keeps"):
            yield Need("relay", pattern)
    elif kind in ("subscribe", "serve"):
        yield from (Need(kind, one) for one in pattern.split())
    else:
        yield Need("relay", pattern)
    yield from (Need("name", spec[key]) for key in ("durable", "group") if key in spec)


def needs_to_ask(op: str, fields: dict[str, Any]) -> Iterator[Need]:
    if op == "certify":
        yield Need("publish", CertifyRequest.read(fields).pattern[:255])
    elif op == "ack":
        names = {name[:128] for name, *_ in AckRequest.read(fields).ranges}
        yield from (Need("name", name) for name in names)
    elif op not in _OPEN_REQUESTS:
        yield Need("inspect" if op in _INSPECTIONS else "admin", op[:60])
