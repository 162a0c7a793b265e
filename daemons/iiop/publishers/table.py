"""The table of CORBA publishers."""

import threading
from contextlib import suppress
from time import monotonic

import odsbus
from odsbus.daemons.iiop.errors import StateWriteError, UnknownOwner, log
from odsbus.daemons.iiop.options import MAX_OWNERS
from odsbus.daemons.iiop.publishers.owner import Anys, CorbaObjectTable, CorbaOwner
from odsbus.daemons.iiop.publishers.restoration import OwnerConnection, look_up
from odsbus.daemons.iiop.store import GatewayStore
from odsbus.daemons.iiop.subjects import ObjectName

_IMPLICIT_LEASE_S = 3.0


class CorbaOwnerTable:
    """Registers publishers, and drops silent ones.

    `create`, `change` and `delete` serve references that name a subject but no owner.
    """

    def __init__(self, bus: odsbus.Bus, store: GatewayStore, drop_after_s: float) -> None:
        self._table = CorbaObjectTable(bus, store)
        self._drop_after_s = drop_after_s
        self._lock = threading.RLock()
        self._by_name = {saved.name: CorbaOwner(saved, self._table, None) for saved in store.owners}

    def register(self, name: str, lease_s: float) -> CorbaOwner:
        if name.startswith("_"):
            raise ValueError(f"bad name {name!r}: those that start with _ belong to the gateway")
        return self._add(name, lease_s)

    def named(self, name: str) -> CorbaOwner:
        if owner := self._by_name.get(name):
            return owner
        raise UnknownOwner(name)

    def close(self, owner: CorbaOwner) -> None:
        with self._lock:
            self._table.store.remove_owner(owner.id)
            if self._by_name.get(owner.name) is owner:
                del self._by_name[owner.name]
        owner.close()

    def create(self, key: ObjectName, anys: Anys) -> None:
        """The object gets an owner of its own, whose lease each call on the object renews."""
        name = f"_{key.domain}.{key.tag}"
        with self._lock:
            owner = self._by_name.get(name) or self._add(name, _IMPLICIT_LEASE_S)
        try:
            owner.create(key, anys)
        finally:
            self._close_if_idle(owner, key)

    def change(self, key: ObjectName, anys: Anys, *, together: bool) -> None:
        if key not in self._table.objects and self._is_unused(key):
            self.create(key, anys)
        else:
            owner = self._owner_of(key)
            owner.change(key, anys, together=together, renews=owner.implicit)

    def delete(self, key: ObjectName) -> None:
        owner = self._owner_of(key)
        owner.delete(key, renews=owner.implicit)
        self._close_if_idle(owner, key)

    def expire(self) -> None:
        self._table.save_changed_claims()
        for owner in list(self._by_name.values()):
            if monotonic() - owner.heard_at > max(self._drop_after_s, owner.lease_s):
                # Delete an implicit owner's object: left stale, it would block the next setter.
                for key in self._table.of(owner) if owner.implicit else ():
                    try:
                        owner.delete(key, renews=False)
                    except (odsbus.Error, UnknownOwner):  # Not restored since a restart.
                        self._table.bus.domain(key.domain).purge(key.tag)
                self.close(owner)
                log.warning("dropped the owner %s, which is silent", owner.name)

    def settle_doubts(self) -> None:
        with suppress(odsbus.Error, StateWriteError):  # It is called again.
            self._table.settle_doubts()

    def stop(self) -> None:
        with suppress(StateWriteError):
            self._table.save_changed_claims()
        for owner in list(self._by_name.values()):
            owner.disconnect()

    def _add(self, name: str, lease_s: float) -> CorbaOwner:
        with self._lock:
            earlier = self._by_name.get(name)
            if earlier is None and len(self._by_name) >= MAX_OWNERS:
                raise odsbus.Refused(f"the gateway has {MAX_OWNERS} owners: close some")
            bus, _ = OwnerConnection(name, lease_s, self._table.bus.socket).connect()
            try:
                saved = self._table.store.add_owner(name, lease_s)
            except BaseException:
                bus.close()
                raise
            if earlier:
                earlier.close()
            self._by_name[name] = CorbaOwner(saved, self._table, bus)
            return self._by_name[name]

    def _is_unused(self, key: ObjectName) -> bool:
        found = look_up(self._table.bus, *key)
        if found.missing and not found.claims:
            raise odsbus.Refused(
                f"{key.tag} may have an owner on a missing host ({', '.join(found.missing)}): "
                "obj_created takes it over"
            )
        return not found.claims

    def _owner_of(self, key: ObjectName) -> CorbaOwner:
        if entry := self._table.objects.get(key):
            return entry.owner
        raise odsbus.NotOwner(f"{key.tag} is not held by this gateway: obj_created takes it over")

    def _close_if_idle(self, owner: CorbaOwner, key: ObjectName) -> None:
        entry = self._table.objects.get(key)
        if owner.implicit and (entry is None or entry.owner is not owner):
            self.close(owner)
