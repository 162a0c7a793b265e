"""A message, and the facts that rules can test."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from odsbus.daemons.link.content import documents, geography, validity

_DEFAULT_NAME = re.compile(r".*-\d+-[0-9a-f]{6}")


@dataclass
class MessageContent:
    """Each fact is parsed on first use and cached, so all sessions share the work."""

    subject: str
    value: Any
    publisher: str = ""
    headers: dict[str, Any] = field(default_factory=dict)
    # How the gateway produced it, if it is not as published.
    steps: list[str] = field(default_factory=list)

    @cached_property
    def source(self) -> str:
        """The header `source`, or else the publisher's name unless the bus generated that."""
        if type(named := self.headers.get("source")) is str and named:
            return named[:200]
        is_named = self.publisher and not _DEFAULT_NAME.fullmatch(self.publisher)
        return self.publisher if is_named else "unknown"

    @cached_property
    def document(self) -> documents.Element | None:
        return documents.parse(self.value)

    @cached_property
    def fields(self) -> dict[str, Any]:
        return (self.value if type(self.value) is dict else {}) | self.headers

    @cached_property
    def validity(self) -> validity.Validity:
        own = validity.of_fields(self.fields)
        read = own if self.document is None else validity.of_document(self.document)
        return validity.Validity(
            read.periods if own.periods is None else own.periods,
            read.issued if own.issued is None else own.issued,
            read.amends or self.fields.get("amends") is True,
        )

    @cached_property
    def extent(self) -> geography.Extent:
        own = geography.of_fields(self.fields)
        if own == geography.Extent() and self.document is not None:
            return geography.of_document(self.document)
        return own

    @cached_property
    def kinds(self) -> set[str]:
        """Its field `type`; or the names of its root, features, reports and scenarios."""
        found = {kind} if type(kind := self.fields.get("type")) is str else set()
        if (root := self.document) is not None:
            marks = root.iterdescendants("{*}timeSlice", "{*}issueTime")
            holders = [root, *(one.getparent() for one in marks)]
            found |= set(map(documents.name_of, holders))
            found |= {documents.text_of(one) for one in root.iter("{*}scenario")}
        return found
