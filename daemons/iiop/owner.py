"""One CORBA publisher on the bus: a connection of its own, whose watchdog is its lease."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

import odsbus
from odsbus.daemons.iiop import values
from odsbus.daemons.iiop.errors import UnknownOwner, log
from odsbus.daemons.iiop.options import MAX_OBJECTS
from odsbus.daemons.iiop.store import SavedOwner, Store
from odsbus.daemons.iiop.subjects import Key

Anys = Mapping[str, Any]
_Write = tuple[Key, Mapping[str, Any] | None]  # A change, or with None a creation.
_SURVEY_S = 10.0


@dataclass
class Held:
    owner: "Owner"
    row: int
    on_bus: odsbus.OwnedObject | None = None  # None until it is restored.


class Survey(NamedTuple):
    is_live: dict[str, bool]  # By tag, for the objects that are on the bus now.
    missing: list[str]  # Hosts that may have more.


class Holdings:
    """What the owners share. `lock` makes creations reach the bus and the disk in one order."""

    def __init__(self, bus: odsbus.Bus, store: Store) -> None:
        self.bus = bus
        self.store = store
        self.objects: dict[Key, Held] = {}
        self.lock = threading.RLock()

    def survey(self, domain: str, tags: str) -> Survey:
        deadline = monotonic() + _SURVEY_S
        with self.bus.domain(domain).watch(tags, [], max_age=None) as watch:
            while (event := watch.get(max(0.0, deadline - monotonic()))).kind != "synced":
                if isinstance(event, odsbus.Gap):
                    raise odsbus.NoDaemon("the state of the bus is not known")
            found = {tag: not state.stale for tag, state in watch.objects.items()}
            return Survey(found, [] if watch.synced else watch.missing)

    def of(self, owner: "Owner") -> dict[Key, Held]:
        return {key: held for key, held in self.objects.copy().items() if held.owner is owner}

    def forget_lost(self) -> None:
        """Or a restart would bring back what another owner has since taken over."""
        for key, held in self.objects.copy().items():
            if held.on_bus and not held.on_bus.owned:
                self.forget(key, held)

    def forget(self, key: Key, held: Held) -> None:
        with self.lock:
            self.store.remove_object(held.row)
            if self.objects.get(key) is held:
                del self.objects[key]


class Owner:
    """Its objects stay stale after the gateway's restart until the publisher is heard."""

    def __init__(self, saved: SavedOwner, holdings: Holdings, bus: odsbus.Bus | None) -> None:
        self.id, self.name, self.lease_s = saved.id, saved.name, saved.lease_s
        self.heard_at = monotonic()
        self._holdings = holdings
        self._bus = bus
        self._closed = False
        self._lock = threading.Lock()
        holdings.objects.update({key: Held(self, row) for key, row in saved.objects.items()})

    @property
    def implicit(self) -> bool:
        """Made by the gateway, for one object that was created through a subject's reference."""
        return self.name.startswith("_")

    def alive(self) -> None:
        with self._call():
            pass

    def create(self, key: Key, anys: Anys) -> None:
        attributes, packed = _both_forms(anys)
        holdings = self._holdings
        with self._call(first=(key, None)) as bus, holdings.lock:
            if key not in holdings.objects and len(holdings.objects) >= MAX_OBJECTS:
                raise odsbus.Refused(f"the gateway holds {MAX_OBJECTS} objects: delete some")
            created = bus.domain(key.domain).create(key.tag, attributes)
            with _stale_unless_saved(created):
                row = holdings.store.add_object(self.id, key, packed)
            holdings.objects[key] = Held(self, row, created)

    def change(self, key: Key, anys: Anys, *, together: bool, renews: bool = True) -> None:
        attributes, packed = _both_forms(anys)
        with self._call(renews, (key, attributes)), self._writing(key) as (held, on_bus):
            if together:
                on_bus.update(attributes)
            else:
                on_bus.set(*attributes.popitem())
            with _stale_unless_saved(on_bus):
                self._holdings.store.update_object(held.row, packed)

    def delete(self, key: Key, *, renews: bool = True) -> None:
        with self._call(renews) as bus, self._writing(key) as (held, on_bus):
            check_connected(bus)
            on_bus.delete()
            self._holdings.forget(key, held)

    def disconnect(self) -> None:
        self._closed = True
        if self._bus:
            self._bus.close()  # Ends a write that waits under back-pressure.

    def close(self) -> None:
        self.disconnect()
        with self._lock, self._holdings.lock:
            self.disconnect()  # A call may have been restoring it.
            for key in self._holdings.of(self):
                del self._holdings.objects[key]

    @contextmanager
    def _call(self, renews: bool = True, first: _Write | None = None) -> Iterator[odsbus.Bus]:
        """Renews the lease last, so that an object turns live with its new value."""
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
    def _writing(self, key: Key) -> Iterator[tuple[Held, odsbus.OwnedObject]]:
        held = self._holdings.objects.get(key)
        if held is None or held.owner is not self or held.on_bus is None:
            raise odsbus.NotOwner(
                f"{key.tag} was not created by this owner, or was deleted or taken over: "
                "obj_created makes it this owner's"
            )
        try:
            yield held, held.on_bus
        except odsbus.NotOwner:
            self._holdings.forget(key, held)
            raise

    def _restore(self, first: _Write | None) -> odsbus.Bus:
        """The object that the call is about must not show the value that it replaces."""
        holdings = self._holdings
        mine = holdings.of(self)
        live = {
            Key(domain, tag)
            for domain in {key.domain for key in mine}
            for tag, is_live in holdings.survey(domain, ">").is_live.items()
            if is_live
        }
        bus = connect_owner(self.name, self.lease_s, holdings.bus.socket)
        try:
            for key, held in mine.items():
                with holdings.lock:
                    if key in live:  # Another owner has it now, and create() would take it back.
                        holdings.forget(key, held)
                    elif holdings.objects.get(key) is held:
                        changes = first[1] if first and first[0] == key else {}
                        if changes is not None:
                            self._restore_object(bus, key, held, changes)
                bus.alive()
        except BaseException:
            bus.close()
            raise
        return bus

    def _restore_object(self, bus: odsbus.Bus, key: Key, held: Held, changes: Anys) -> None:
        saved = self._holdings.store.attributes(held.row)
        try:
            attributes = {name: values.from_any(values.unpack(saved[name])) for name in saved}
            create = bus.domain(key.domain).create
            with suppress(ValueError):  # The call itself will be refused.
                held.on_bus = create(key.tag, attributes | dict(changes))
                return
            held.on_bus = create(key.tag, attributes)
        except ValueError as error:
            log.warning("%s of %s stays stale until it is created: %s", key.tag, self.name, error)
            self._holdings.forget(key, held)


def check_connected(bus: odsbus.Bus) -> None:
    """For what is not saved: it would wait in memory, and be lost if the gateway died too."""
    if not bus.connected:
        raise odsbus.NoDaemon("the daemon is away")


def connect_owner(name: str, lease_s: float, socket: str) -> odsbus.Bus:
    return odsbus.connect(None if name.startswith("_") else name, socket=socket, watchdog=lease_s)


def _both_forms(anys: Anys) -> tuple[dict[str, Any], dict[str, bytes]]:
    """For the bus, and for the disk."""
    attributes = {name: values.from_any(value) for name, value in anys.items()}
    return attributes, {name: values.pack(value) for name, value in anys.items()}


@contextmanager
def _stale_unless_saved(on_bus: odsbus.OwnedObject) -> Iterator[None]:
    """The publisher is told that the call failed, so displays must not rely on it."""
    try:
        yield
    except Exception:
        on_bus.mark_stale()
        raise
