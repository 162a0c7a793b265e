"""A message, and the facts that rules can test."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from odsbus.daemons.link.content import documents, geography, kinds, references, structure, validity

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
    def _members(self) -> structure.Members | None:
        return None if self.document is None else structure.members_of(self.document)

    @cached_property
    def validity(self) -> validity.Validity:
        return validity.of_message(self.fields, self._members)

    @cached_property
    def expires(self) -> float | None:
        """The time in the header `expires`, if that is readable."""
        return validity.read_end(self.headers.get("expires"))

    @cached_property
    def references(self) -> references.References:
        return references.of_message(self.fields, self.document, self._members)

    @cached_property
    def extent(self) -> geography.Extent:
        return geography.of_message(self.fields, self._members)

    @cached_property
    def document_kinds(self) -> tuple[set[str], bool] | None:
        return None if self.document is None else kinds.of_document(self.document, self._members)
