"""Puts a publisher's saved objects back on the bus, under the claims that they had.

This is how any client restores its objects to a restarted daemon: an old claim loses to every later
one. But the bus lets a live owner claim again when the later owner is stale, as it is when its host
is missing. So an object that a missing host may have taken over is restored in doubt: it stays
stale, even when it is written, until every host has answered.
"""

from collections.abc import Mapping
from time import monotonic
from typing import Any, NamedTuple

import odsbus
import odsbus.relay
from odsbus._client.core.objects.writes import Creation
from odsbus._client.threaded.driver import ThreadedDriver
from odsbus._protocol import kinds
from odsbus._protocol.subjects import object_key
from odsbus.daemons.iiop.store import SavedClaim
from odsbus.daemons.iiop.subjects import ObjectName

_TIMEOUT_S = 10.0
_LOWEST_EPOCH = 1


class ObjectLookup(NamedTuple):
    """What a query of the bus found."""

    claims: dict[str, kinds.Claim]  # By tag, for the objects that are on the bus now.
    missing: list[str]  # Missing hosts, which may own further objects.

    def claim_to_restore(self, tag: str, saved: SavedClaim) -> SavedClaim | None:
        """None if another owner has taken the object over."""
        found, epoch = self.claims.get(tag), saved.epoch
        is_abandoned = found is not None and found.status == kinds.OWNER_GONE
        if not epoch:  # The gateway ended before it could save one.
            epoch = found.epoch if found and is_abandoned else _LOWEST_EPOCH
        if found and (found.epoch > epoch or found.status in (kinds.LIVE, kinds.SUPERSEDED)):
            return None
        # If the daemon still has the claim, it has heard all that a running owner would have.
        has_stood = found and is_abandoned and found.epoch == saved.epoch and not saved.in_doubt
        return SavedClaim(epoch, in_doubt=bool(self.missing) and not has_stood)


def look_up(bus: odsbus.Bus, domain: str, tags: str) -> ObjectLookup:
    deadline = monotonic() + _TIMEOUT_S
    with bus.domain(domain).watch(tags, [], max_age=None) as watch:
        while (event := watch.get(max(0.0, deadline - monotonic()))).kind != "synced":
            if isinstance(event, odsbus.Gap):
                raise odsbus.NoDaemon("the state of the bus is not known")
        found = {
            tag: kinds.unpack_claim(odsbus.relay.claim_of(watch, tag)) for tag in watch.objects
        }
        return ObjectLookup(found, [] if watch.synced else watch.missing)


class OwnerConnection:
    """A publisher's connection to the bus, which is given objects to restore before it is made."""

    def __init__(self, name: str, lease_s: float, socket: str) -> None:
        bus_name = None if name.startswith("_") else name
        self._driver = ThreadedDriver(bus_name, socket, lease_s, False)
        self._states: dict[ObjectName, Any] = {}

    def add(self, key: ObjectName, attributes: Mapping[str, Any], claim: SavedClaim) -> None:
        status = kinds.CONFLICT if claim.in_doubt else kinds.LIVE
        ownership = self._driver.core.ownership
        state = ownership.new_object(object_key(*key))
        ownership.create(state, Creation(attributes, status, times=b""))  # Times are not saved.
        state.epoch = claim.epoch
        self._states[key] = state

    def connect(self) -> tuple[odsbus.Bus, dict[ObjectName, odsbus.OwnedObject]]:
        """Returns once the daemon has taken or refused each object."""
        driver = self._driver
        driver.core.lease.alive()
        driver.start(0)
        bus = odsbus.Bus(driver, None)
        try:
            if self._states:
                bus.flush(_TIMEOUT_S)
        except BaseException:
            bus.close()
            raise
        return bus, {key: odsbus.OwnedObject(driver, one) for key, one in self._states.items()}


def epoch_of(on_bus: odsbus.OwnedObject) -> int:
    """0 until a daemon has given it one. It changes when the daemon claims the object again."""
    return int(on_bus._owned.epoch)


def end_doubt(on_bus: odsbus.OwnedObject) -> None:
    on_bus._driver.change(on_bus._owned.mark, kinds.LIVE)
