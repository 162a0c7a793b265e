"""A domain that prints its events as `odsbus watch --json` would show them."""

import json
from dataclasses import dataclass
from typing import Any


def _print(kind: str, tag: str, **fields: object) -> None:
    print(json.dumps({"kind": kind, "tag": tag, **fields}), flush=True)


@dataclass
class PrintedTrack:
    """Stands in for an owned object, and prints each write."""

    tag: str
    reason: str | None = None  # Why it is stale.

    def update(self, attributes: dict[str, Any], stale: str | None = None) -> None:
        _print("changed", self.tag, attributes=attributes)
        if stale and stale != self.reason:
            self.mark_stale(stale)
        self.reason = stale

    def mark_stale(self, reason: str) -> None:
        self.reason = reason
        _print("stale", self.tag, reason=reason)

    def delete(self) -> None:
        _print("deleted", self.tag, reason="deleted")


class PrintedDomain:
    """Stands in for a domain, and prints each creation."""

    def create(self, tag: str, attributes: dict[str, Any]) -> PrintedTrack:
        _print("created", tag, attributes=attributes, stale=False)
        return PrintedTrack(tag)
