"""A domain that prints its events as `odsbus watch --json` would show them."""

import json
from dataclasses import dataclass
from typing import Any


def _print(kind: str, tag: str, **fields: object) -> None:
    print(json.dumps({"kind": kind, "tag": tag, **fields}), flush=True)


@dataclass(frozen=True)
class PrintedTrack:
    """Stands in for an owned object, and prints each write."""

    tag: str

    def update(self, attributes: dict[str, Any]) -> None:
        _print("changed", self.tag, attributes=attributes)

    def mark_stale(self, reason: str) -> None:
        _print("stale", self.tag, reason=reason)

    def delete(self) -> None:
        _print("deleted", self.tag, reason="deleted")


class PrintedDomain:
    """Stands in for a domain, and prints each creation."""

    def create(self, tag: str, attributes: dict[str, Any]) -> PrintedTrack:
        _print("created", tag, attributes=attributes, stale=False)
        return PrintedTrack(tag)
