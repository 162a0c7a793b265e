"""One CORBA publisher, represented on the bus by a connection whose watchdog is its lease.

All publishers share one `CorbaObjectTable`, since an object can pass from one to another.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

import odsbus
from odsbus._protocol.values.omniorb_any import marshal, unmarshal
from odsbus.daemons.iiop.errors import UnknownOwner, log
from odsbus.daemons.iiop.options import MAX_OBJECTS
from odsbus.daemons.iiop.publishers.restoration import (
    ObjectLookup,
    OwnerConnection,
    end_doubt,
    epoch_of,
    look_up,
)
from odsbus.daemons.iiop.store import GatewayStore, SavedClaim, SavedOwner
from odsbus.daemons.iiop.subjects import ObjectName
from odsbus.daemons.iiop.values import from_any

Anys = Mapping[str, Any]
_Write = tuple[ObjectName, Mapping[str, Any] | None]  # A change, or with None a creation.


@dataclass
class ObjectEntry:
    """An object that a CORBA publisher owns, with its row in the store."""

    owner: "CorbaOwner"
    row: int
    claim: SavedClaim
    on_bus: odsbus.OwnedObject | None = None  # None until it is restored.


class CorbaObjectTable:
    """The objects of all CORBA publishers, in memory and in the store.

    `lock` makes creations reach the bus and the disk in the same order.
    """

    def __init__(self, bus: odsbus.Bus, store: GatewayStore) -> None:
        self.bus = bus
        self.store = store
        self.objects: dict[ObjectName, ObjectEntry] = {}
        self.lock = threading.RLock()

    def of(self, owner: "CorbaOwner") -> dict[ObjectName, ObjectEntry]:
        return {key: entry for key, entry in self.objects.copy().items() if entry.owner is owner}

    def save_changed_claims(self) -> None:
        """Forgets objects that another owner has taken over, and saves the others' new epochs."""
        changed = []
        for key, entry in self.objects.copy().items():
            if entry.on_bus and not entry.on_bus.owned:
                self.forget(key, entry)
            elif entry.on_bus and epoch_of(entry.on_bus) != entry.claim.epoch:
                changed.append((entry, entry.claim._replace(epoch=epoch_of(entry.on_bus))))
        self.save_claims(changed)

    def settle_doubts(self) -> None:
        """Makes objects live that were restored in doubt, once no host is missing."""
        by_domain: dict[str, dict[ObjectName, ObjectEntry]] = {}
        for key, entry in self.objects.copy().items():
            if entry.on_bus and entry.claim.in_doubt:
                by_domain.setdefault(key.domain, {})[key] = entry
        for domain, doubted in by_domain.items():
            if not look_up(self.bus, *next(iter(doubted))).missing:  # Cheaper than all tags.
                found = look_up(self.bus, domain, ">")
                for entry in self.check_claims(doubted, {domain: found}).values():
                    if entry.on_bus and not entry.claim.in_doubt:
                        end_doubt(entry.on_bus)

    def check_claims(
        self, entries: dict[ObjectName, ObjectEntry], found: dict[str, ObjectLookup]
    ) -> dict[ObjectName, ObjectEntry]:
        """Forgets those that were taken over, and returns the rest. `found` is by domain."""
        kept = {}
        for key, entry in entries.items():
            if claim := found[key.domain].claim_to_restore(key.tag, entry.claim):
                kept[key] = entry, claim
            else:
                self.forget(key, entry)
        self.save_claims([(entry, claim) for entry, claim in kept.values() if claim != entry.claim])
        return {key: entries[key] for key in kept}

    def save_claims(self, claims: list[tuple[ObjectEntry, SavedClaim]]) -> None:
        if claims:
            self.store.update_claims({entry.row: claim for entry, claim in claims})
        for entry, claim in claims:
            entry.claim = claim

    def forget(self, key: ObjectName, entry: ObjectEntry) -> None:
        with self.lock:
            self.store.remove_object(entry.row)
            if self.objects.get(key) is entry:
                del self.objects[key]


class CorbaOwner:
    """Applies one publisher's writes to the bus, and saves them.

    After a restart of the gateway its objects stay stale until the publisher's next call, which
    restores them from the store.
    """

    def __init__(self, saved: SavedOwner, table: CorbaObjectTable, bus: odsbus.Bus | None) -> None:
        self.id, self.name, self.lease_s = saved.id, saved.name, saved.lease_s
        self.heard_at = monotonic()
        self._table = table
        self._bus = bus
        self._closed = False
        self._lock = threading.Lock()
        table.objects.update({key: ObjectEntry(self, *row) for key, row in saved.objects.items()})

    @property
    def implicit(self) -> bool:
        """Made by the gateway, for one object that was created through a subject's reference."""
        return self.name.startswith("_")

    def alive(self) -> None:
        with self._call():
            pass

    def create(self, key: ObjectName, anys: Anys) -> None:
        attributes, packed = _both_forms(anys)
        table = self._table
        with self._call(first=(key, None)) as bus, table.lock:
            if key not in table.objects and len(table.objects) >= MAX_OBJECTS:
                raise odsbus.Refused(f"the gateway holds {MAX_OBJECTS} objects: delete some")
            created = bus.domain(key.domain).create(key.tag, attributes)
            claim = SavedClaim(epoch_of(created))
            with _stale_unless_saved(created):
                row = table.store.add_object(self.id, key, claim, packed)
            table.objects[key] = ObjectEntry(self, row, claim, created)

    def change(self, key: ObjectName, anys: Anys, *, together: bool, renews: bool = True) -> None:
        attributes, packed = _both_forms(anys)
        with self._call(renews, (key, attributes)), self._writing(key) as (entry, on_bus):
            if together:
                on_bus.update(attributes)
            else:
                on_bus.set(*attributes.popitem())
            with _stale_unless_saved(on_bus):
                self._table.store.update_object(entry.row, packed)

    def delete(self, key: ObjectName, *, renews: bool = True) -> None:
        with self._call(renews) as bus, self._writing(key) as (entry, on_bus):
            check_connected(bus)
            on_bus.delete()
            self._table.forget(key, entry)

    def disconnect(self) -> None:
        self._closed = True
        if self._bus:
            self._bus.close()  # Ends a write that waits under back-pressure.

    def close(self) -> None:
        self.disconnect()
        with self._lock, self._table.lock:
            self.disconnect()  # A call may have been restoring it.
            for key in self._table.of(self):
                del self._table.objects[key]

    @contextmanager
    def _call(self, renews: bool = True, first: _Write | None = None) -> Iterator[odsbus.Bus]:
        """Wraps each call. It renews the lease last, so an object turns live with its new value."""
        with self._lock:
            if self._closed:
                raise UnknownOwner(self.name)
            if renews:
                self.heard_at = monotonic()
                self._bus = self._bus or self._restore(first)
            elif self._bus is None:
                raise odsbus.NoDaemon(f"{self.name} has not been heard since the gateway started")
            yield self._bus
            if renews:
                self._bus.alive()

    @contextmanager
    def _writing(self, key: ObjectName) -> Iterator[tuple[ObjectEntry, odsbus.OwnedObject]]:
        entry = self._table.objects.get(key)
        if entry is None or entry.owner is not self or entry.on_bus is None:
            raise odsbus.NotOwner(
                f"{key.tag} was not created by this owner, or was deleted or taken over: "
                "obj_created makes it this owner's"
            )
        try:
            yield entry, entry.on_bus
        except odsbus.NotOwner:
            self._table.forget(key, entry)
            raise

    def _restore(self, first: _Write | None) -> odsbus.Bus:
        """Connects, with the saved objects that nobody has taken over.

        `first` is the write that caused this. Its object must not appear with the old value.
        """
        table, mine = self._table, self._table.of(self)
        found = {name: look_up(table.bus, name, ">") for name in {key.domain for key in mine}}
        connection = OwnerConnection(self.name, self.lease_s, table.bus.socket)
        for key, entry in table.check_claims(mine, found).items():
            changes = first[1] if first and first[0] == key else {}
            if changes is not None:
                self._restore_object(connection, key, entry, changes)
        bus, restored = connection.connect()
        for key, on_bus in restored.items():
            mine[key].on_bus = on_bus
        return bus

    def _restore_object(
        self, connection: OwnerConnection, key: ObjectName, entry: ObjectEntry, changes: Anys
    ) -> None:
        saved = self._table.store.attributes(entry.row)
        try:
            attributes = {name: from_any(unmarshal(saved[name])) for name in saved}
            with suppress(ValueError):  # The call itself will be refused.
                return connection.add(key, attributes | dict(changes), entry.claim)
            connection.add(key, attributes, entry.claim)
        except ValueError as error:
            log.warning("%s of %s stays stale until it is created: %s", key.tag, self.name, error)
            self._table.forget(key, entry)


def check_connected(bus: odsbus.Bus) -> None:
    """Call before a write that is not saved, which would be lost if the gateway died too."""
    if not bus.connected:
        raise odsbus.NoDaemon("the daemon is away")


def _both_forms(anys: Anys) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The attributes as values for the bus, and as CDR for the store."""
    attributes = {name: from_any(value) for name, value in anys.items()}
    return attributes, {name: marshal(value) for name, value in anys.items()}


@contextmanager
def _stale_unless_saved(on_bus: odsbus.OwnedObject) -> Iterator[None]:
    """The publisher is told that the call failed, so displays must not rely on it."""
    try:
        yield
    except Exception:
        on_bus.mark_stale()
        raise
