"""The table of CORBA publishers, and the writes of references that name no owner."""

import threading
from contextlib import suppress
from time import monotonic

import odsbus
from odsbus.daemons.iiop.errors import StoreError, UnknownOwner, log
from odsbus.daemons.iiop.options import MAX_OWNERS
from odsbus.daemons.iiop.owner import Anys, Holdings, Owner, connect_owner
from odsbus.daemons.iiop.store import Store
from odsbus.daemons.iiop.subjects import Key

_IMPLICIT_LEASE_S = 3.0


class Owners:
    def __init__(self, bus: odsbus.Bus, store: Store, drop_after_s: float) -> None:
        self._holdings = Holdings(bus, store)
        self._drop_after_s = drop_after_s
        self._lock = threading.RLock()
        self._by_name = {saved.name: Owner(saved, self._holdings, None) for saved in store.owners}

    def register(self, name: str, lease_s: float) -> Owner:
        if name.startswith("_"):
            raise ValueError(f"bad name {name!r}: those that start with _ belong to the gateway")
        return self._add(name, lease_s)

    def named(self, name: str) -> Owner:
        if owner := self._by_name.get(name):
            return owner
        raise UnknownOwner(name)

    def close(self, owner: Owner) -> None:
        with self._lock:
            self._holdings.store.remove_owner(owner.id)
            if self._by_name.get(owner.name) is owner:
                del self._by_name[owner.name]
        owner.close()

    def create(self, key: Key, anys: Anys) -> None:
        """The object gets an owner of its own, whose lease each call on the object renews."""
        name = f"_{key.domain}.{key.tag}"
        with self._lock:
            owner = self._by_name.get(name) or self._add(name, _IMPLICIT_LEASE_S)
        try:
            owner.create(key, anys)
        finally:
            self._close_if_idle(owner, key)

    def change(self, key: Key, anys: Anys, *, together: bool) -> None:
        if key not in self._holdings.objects and self._is_unused(key):
            self.create(key, anys)
        else:
            owner = self._holder(key)
            owner.change(key, anys, together=together, renews=owner.implicit)

    def delete(self, key: Key) -> None:
        owner = self._holder(key)
        owner.delete(key, renews=owner.implicit)
        self._close_if_idle(owner, key)

    def tend(self) -> None:
        self._holdings.forget_lost()
        for owner in list(self._by_name.values()):
            if monotonic() - owner.heard_at > max(self._drop_after_s, owner.lease_s):
                # Its stale object would keep the next setter from creating it.
                for key in self._holdings.of(owner) if owner.implicit else ():
                    try:
                        owner.delete(key, renews=False)
                    except (odsbus.Error, UnknownOwner):  # Not restored since a restart.
                        self._holdings.bus.domain(key.domain).purge(key.tag)
                self.close(owner)
                log.warning("dropped the owner %s, which is silent", owner.name)

    def stop(self) -> None:
        with suppress(StoreError):
            self._holdings.forget_lost()
        for owner in list(self._by_name.values()):
            owner.disconnect()

    def _add(self, name: str, lease_s: float) -> Owner:
        with self._lock:
            earlier = self._by_name.get(name)
            if earlier is None and len(self._by_name) >= MAX_OWNERS:
                raise odsbus.Refused(f"the gateway has {MAX_OWNERS} owners: close some")
            bus = connect_owner(name, lease_s, self._holdings.bus.socket)
            try:
                saved = self._holdings.store.add_owner(name, lease_s)
            except BaseException:
                bus.close()
                raise
            if earlier:
                earlier.close()
            self._by_name[name] = Owner(saved, self._holdings, bus)
            return self._by_name[name]

    def _is_unused(self, key: Key) -> bool:
        survey = self._holdings.survey(*key)
        if survey.missing and not survey.is_live:
            raise odsbus.Refused(
                f"{key.tag} may have an owner on a missing host ({', '.join(survey.missing)}): "
                "obj_created takes it over"
            )
        return not survey.is_live

    def _holder(self, key: Key) -> Owner:
        if held := self._holdings.objects.get(key):
            return held.owner
        raise odsbus.NotOwner(f"{key.tag} is not held by this gateway: obj_created takes it over")

    def _close_if_idle(self, owner: Owner, key: Key) -> None:
        held = self._holdings.objects.get(key)
        if owner.implicit and (held is None or held.owner is not owner):
            self.close(owner)
