"""Counts what all clients of one Unix user take of the daemon, and applies the limits per user."""

import math
from dataclasses import dataclass, field
from typing import Any

from odsbus._protocol.channel_specs import Spec, makes_offer
from odsbus.daemons.host.settings import Settings

MAX_USER_OFFERS = 15_000  # Three quarters of the host's.
_ATTRIBUTES_PER_REGISTRATION = 10
_SIGNATURE_BYTES_PER_OFFER = 1024  # Every host stores them.


@dataclass(slots=True, eq=False)
class User:
    """The totals for one uid."""

    uid: int = -1
    # A closed connection counts until all that it sent is on the bus.
    connections: dict[Any, None] = field(default_factory=dict)
    registrations: int = 0
    offers: int = 0
    objects: int = 0
    object_bytes: int = 0
    unmeasured_bytes: int = 0  # The most that its objects can have grown by.
    backlog_bytes: int = 0
    watch_bytes: int = 0
    reported: set[str] = field(default_factory=set)  # The refusals reported in this period.
    unreported: int = 0  # The repeated ones, and those beyond the period's limit.
    reported_since: float = -math.inf

    def refusal_to_open(self, spec: Spec, settings: Settings) -> str | None:
        if self.registrations + _weight(spec) > (limit := settings.max_user_registrations):
            return f"a user may have {limit} registrations (max_user_registrations)"
        if self.offers + offer_count(spec) > MAX_USER_OFFERS:
            return f"a user may have {MAX_USER_OFFERS} servants' patterns, listeners and members"
        return None

    def count(self, spec: Spec, step: int) -> None:
        self.registrations += step * _weight(spec)
        self.offers += step * offer_count(spec)

    def refusal_to_own(self, objects: int, size: int, settings: Settings) -> str | None:
        """Why the user may not own that many more objects and bytes, or None."""
        if objects > 0 and self.objects + objects > (limit := settings.max_user_objects):
            return f"uid {self.uid} has {limit} objects, its limit (max_user_objects)"
        if size > 0 and self.object_bytes + size > (limit := settings.user_object_bytes):
            return f"the objects of uid {self.uid} may take {limit} bytes (user_object_bytes)"
        return None


def _weight(spec: Spec) -> int:
    patterns = len(spec["pattern"].split()) if spec["kind"] in ("watch", "observe") else 1
    return patterns + len(spec.get("attributes") or ()) // _ATTRIBUTES_PER_REGISTRATION


def offer_count(spec: Spec) -> int:
    if not makes_offer(spec):
        return 0
    signatures = len(spec.get("methods", "")) // _SIGNATURE_BYTES_PER_OFFER
    return len(spec["pattern"].split()) + ("durable" in spec) + signatures
