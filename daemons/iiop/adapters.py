"""Finds the servant for each incoming call, from the object id in its reference."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import omniORB
from omniORB import CORBA, PortableServer

import odsbus
from odsbus.daemons._service import audit
from odsbus.daemons.iiop import servants
from odsbus.daemons.iiop.code_sets import CallerCodeSets
from odsbus.daemons.iiop.errors import UnknownOwner
from odsbus.daemons.iiop.orb import ODS__POA
from odsbus.daemons.iiop.publishers.table import CorbaOwnerTable
from odsbus.daemons.iiop.references import FORWARDED, ReferenceFactory, for_new_connection
from odsbus.daemons.iiop.subjects import checked_key, object_of
from odsbus.daemons.iiop.subscribers.table import SubscriberTable


class ObjectAdapters:
    """Gives each object adapter its servant locator, and starts and stops taking calls."""

    def __init__(
        self,
        root: Any,
        address: str,
        bus: odsbus.Bus,
        owners: CorbaOwnerTable,
        subscribers: SubscriberTable,
        code_sets: CallerCodeSets,
    ) -> None:
        self._bus = bus
        self._owners = owners
        self._references = references = ReferenceFactory(root, address)
        self.registration = references.registration
        servant_makers: dict[str, Callable[[str], Any]] = {
            "registration": lambda _: servants.RegistrationServant(subscribers, owners, references),
            "owner": self._owner_servant,
            "publisher": self._publisher_servant,
            "ODS": self._subject_servant,
        }
        for name, adapter in references.adapters.items():
            adapter.set_servant_manager(_ServantLocator(servant_makers[name], code_sets))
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

    def _owner_servant(self, identity: str) -> Any:
        name, number = identity.split("\n")
        if (owner := self._owners.named(name)).id != int(number):
            raise UnknownOwner(name)
        return servants.OwnerServant(owner, self._owners, self._references)

    def _publisher_servant(self, identity: str) -> Any:
        name, domain, tag = identity.split("\n")
        return servants.PublisherServant(self._owners.named(name), checked_key(domain, tag))

    def _subject_servant(self, subject: str) -> Any:
        if key := object_of(subject):
            return servants.PublisherServant(self._owners, key)
        return servants.SubjectServant(self._bus, subject)


class _ServantLocator(PortableServer.ServantLocator):
    """Supplies a new servant for each call, unless the call's text cannot be trusted."""

    def __init__(self, make_servant: Callable[[str], Any], code_sets: CallerCodeSets) -> None:
        self._make_servant = make_servant
        self._code_sets = code_sets

    def preinvoke(self, identity: bytes, adapter: Any, operation: str) -> tuple[Any, None]:
        try:
            servant = self._make_servant(identity.removesuffix(FORWARDED).decode())
        except (ValueError, UnknownOwner):
            raise CORBA.OBJECT_NOT_EXIST(0, CORBA.COMPLETED_NO) from None
        if self._code_sets.is_not_offered:
            if not identity.endswith(FORWARDED):
                raise PortableServer.ForwardRequest(for_new_connection(adapter, identity))
            audit.log_refusal(
                "refused a caller whose ORB will not send UTF-8: turn on its code set negotiation"
            )
            raise CORBA.CODESET_INCOMPATIBLE(0, CORBA.COMPLETED_NO)
        if operation in servant._omni_op_d:
            setattr(servant, operation, partial(self._run, getattr(servant, operation)))
        return servant, None

    def _run(self, method: Callable[..., Any], *arguments: Any) -> Any:
        with servants.idl_errors():
            self._code_sets.check_text(arguments)
        return method(*arguments)

    def postinvoke(self, *_: object) -> None:
        """A servant holds nothing that needs releasing."""


class _Forwarder(PortableServer.Servant):
    """Forwards callers of the corbaloc: address to the Registration's full reference.

    Only the full reference names code sets, without which an ORB can send nothing but Latin-1.
    """

    # If this class had the Registration's id or skeleton, omniORB would answer a narrow by itself.
    _NP_RepositoryId = "IDL:omg.org/CORBA/Object:1.0"
    _omni_op_d = ODS__POA.Registration._omni_op_d
    _omni_skeleton = PortableServer.Servant

    def __init__(self, target: Any) -> None:
        self._target = target

    def _forward(self, *_: object) -> NoReturn:
        raise omniORB.LOCATION_FORWARD(self._target)

    _is_a = subscribe = unsubscribe = register_owner = reference_for = _forward
