"""Which object a subject stands for. Each check raises ValueError with the cause."""

import re
from typing import NamedTuple

import odsbus

_OBJECT_PREFIX = re.compile(r"ODS\.(?P<domain>[^.]+)\.(?P<event>modify|create)\.")


class ObjectName(NamedTuple):
    """The domain and tag that identify an object on the bus."""

    domain: str
    tag: str

    @property
    def changes(self) -> str:
        return f"ODS.{self.domain}.modify.{self.tag}.>"


def checked_key(domain: str, tag: str) -> ObjectName:
    if "." in domain:
        raise ValueError(f"bad domain {domain!r}: it holds a dot")
    _check_literal(f"ODS.{domain}.modify.{tag}.special")
    return ObjectName(domain, tag)


def object_of(subject: str) -> ObjectName | None:
    """None for the subject of plain messages."""
    prefix = _OBJECT_PREFIX.match(subject)
    if not prefix:
        check_message_subject(subject)
        return None
    rest = subject[prefix.end() :]
    tag = rest if prefix["event"] == "create" else rest.rpartition(".")[0]
    if not tag:
        raise ValueError(f"bad subject {subject!r}: it needs a tag, then an attribute or >")
    return checked_key(prefix["domain"], tag)


def check_message_subject(subject: str) -> None:
    _check_literal(subject)
    if subject.startswith("_") or _OBJECT_PREFIX.match(subject):
        raise ValueError(f"bad subject {subject!r}: it belongs to the bus or to an object")


def _check_literal(subject: str) -> None:
    if "*" in subject or ">" in subject:
        raise ValueError(f"bad subject {subject!r}: the wildcards * and > are for subscribing")
    odsbus.ObjectRef.for_subjects(subject)
