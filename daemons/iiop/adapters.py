"""References and the servants behind them. An object key says all that a call needs to know, so
references outlive the process, and no table of them is kept."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import omniORB
from omniORB import CORBA, PortableServer

import odsbus
from odsbus.daemons.iiop import servants
from odsbus.daemons.iiop.errors import UnknownOwner
from odsbus.daemons.iiop.orb import ODS, ODS__POA, to_object, to_reference
from odsbus.daemons.iiop.owner import Owner
from odsbus.daemons.iiop.owners import Owners
from odsbus.daemons.iiop.subjects import Key, checked_key, object_of
from odsbus.daemons.iiop.subscribers import Subscribers


class Adapters:
    """The adapters' names are in the references that programs hold, so they never change."""

    def __init__(
        self, root: Any, address: str, bus: odsbus.Bus, owners: Owners, subscribers: Subscribers
    ) -> None:
        self._root = root
        self._address = address
        self._bus = bus
        self._owners = owners
        registration = servants.RegistrationServant(subscribers, owners, self)
        registry = self._adapter("registration", lambda _: registration)
        self.registration = registry.create_reference_with_id(b"1", CORBA.id(ODS.Registration))
        self._by_owner = self._adapter("owner", self._owner_servant)
        self._by_tag = self._adapter("publisher", self._publisher_servant)
        self._adapter("ODS", self._subject_servant)
        plain_keys = omniORB.orb.resolve_initial_references("omniINSPOA")
        plain_keys.activate_object_with_id(b"ODS", _Forwarder(self.registration))
        self._managers = [root.the_POAManager, plain_keys.the_POAManager]

    def open(self) -> None:
        for manager in self._managers:
            manager.activate()

    def close(self) -> None:
        """Callers get TRANSIENT from now on, as they will once the process is gone."""
        for manager in self._managers:
            manager.discard_requests(False)

    def owner_reference(self, owner: Owner) -> Any:
        """Of this registration alone, so that one that was replaced cannot vouch for the next."""
        identity = f"{owner.name}\n{owner.id}".encode()
        return self._by_owner.create_reference_with_id(identity, CORBA.id(ODS.Owner))

    def publisher_reference(self, name: str, key: Key) -> Any:
        identity = "\n".join([name, *key]).encode()
        ours = to_reference(
            self._by_tag.create_reference_with_id(identity, CORBA.id(ODS.RealPublisher))
        )
        on_bus = odsbus.ObjectRef.for_subjects(key.changes)
        return to_object(replace(ours, profiles=ours.profiles + on_bus.profiles))

    def subject_reference(self, subject: str) -> Any:
        object_of(subject)  # Refuses now what could never be called.
        return to_object(odsbus.ObjectRef.for_subjects(subject, gateway=self._address))

    def _owner_servant(self, identity: str) -> Any:
        name, number = identity.split("\n")
        if (owner := self._owners.named(name)).id != int(number):
            raise UnknownOwner(name)
        return servants.OwnerServant(owner, self._owners, self)

    def _publisher_servant(self, identity: str) -> Any:
        name, domain, tag = identity.split("\n")
        return servants.PublisherServant(self._owners.named(name), checked_key(domain, tag))

    def _subject_servant(self, subject: str) -> Any:
        if key := object_of(subject):
            return servants.PublisherServant(self._owners, key)
        return servants.SubjectServant(self._bus, subject)

    def _adapter(self, name: str, make_servant: Callable[[str], Any]) -> Any:
        root = self._root
        policies = [
            root.create_lifespan_policy(PortableServer.PERSISTENT),
            root.create_id_assignment_policy(PortableServer.USER_ID),
            root.create_servant_retention_policy(PortableServer.NON_RETAIN),
            root.create_request_processing_policy(PortableServer.USE_SERVANT_MANAGER),
        ]
        adapter = root.create_POA(name, root.the_POAManager, policies)
        adapter.set_servant_manager(_Locator(make_servant))
        return adapter


class _Locator(PortableServer.ServantLocator):
    def __init__(self, make_servant: Callable[[str], Any]) -> None:
        self._make_servant = make_servant

    def preinvoke(self, identity: bytes, adapter: Any, operation: str) -> tuple[Any, None]:
        try:
            return self._make_servant(identity.decode()), None
        except (ValueError, UnknownOwner):
            raise CORBA.OBJECT_NOT_EXIST(0, CORBA.COMPLETED_NO) from None

    def postinvoke(self, *_: object) -> None:
        """A servant holds nothing that needs releasing."""


class _Forwarder(ODS__POA.Registration):
    """Sends the callers of the corbaloc: address on to the Registration's full reference.

    Only that one names code sets, without which an ORB can send nothing but Latin-1.
    """

    # Under the Registration's own id, omniORB would answer a narrow by itself.
    _NP_RepositoryId = "IDL:omg.org/CORBA/Object:1.0"

    def __init__(self, target: Any) -> None:
        self._target = target

    def _forward(self, *_: object) -> NoReturn:
        raise omniORB.LOCATION_FORWARD(self._target)

    _is_a = subscribe = unsubscribe = register_owner = reference_for = _forward
