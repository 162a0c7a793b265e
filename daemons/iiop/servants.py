"""The IDL's interfaces, in terms of the gateway's tables. Calls come on the ORB's threads."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

from omniORB import CORBA

import odsbus
from odsbus.daemons.iiop.errors import StateWriteError, UnknownOwner, ascii_only
from odsbus.daemons.iiop.options import lease_seconds
from odsbus.daemons.iiop.orb import ODS, ODS__POA, to_reference
from odsbus.daemons.iiop.publishers.owner import CorbaOwner, check_connected
from odsbus.daemons.iiop.publishers.table import CorbaOwnerTable
from odsbus.daemons.iiop.references import ReferenceFactory
from odsbus.daemons.iiop.store import SubscriptionRequest
from odsbus.daemons.iiop.subjects import ObjectName, checked_key
from odsbus.daemons.iiop.subscribers.table import SubscriberTable
from odsbus.daemons.iiop.values import from_any


@contextmanager
def idl_errors() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ODS.BadArgument(ascii_only(error)) from None
    except odsbus.NotOwner as error:
        raise ODS.NotOwner(ascii_only(error)) from None
    except (odsbus.Refused, odsbus.BufferFull, StateWriteError) as error:
        raise ODS.Refused(ascii_only(error)) from None
    except UnknownOwner:
        raise CORBA.OBJECT_NOT_EXIST(0, CORBA.COMPLETED_NO) from None
    except odsbus.Error:
        raise CORBA.TRANSIENT(0, CORBA.COMPLETED_MAYBE) from None


@dataclass(eq=False)
class RegistrationServant(ODS__POA.Registration):
    """Implements `ODS::Registration`, the entry point for subscribers and publishers."""

    subscribers: SubscriberTable
    owners: CorbaOwnerTable
    references: ReferenceFactory

    @idl_errors()
    def subscribe(
        self, callback: Any, domain: str, tags: str, attrs: list[str], lease_ms: int
    ) -> None:
        if callback is None:
            raise ValueError("the callback is a nil reference")
        attributes = None if attrs == ["*"] else sorted(set(attrs))
        request = SubscriptionRequest(domain, tags, attributes, lease_seconds(lease_ms))
        self.subscribers.subscribe(str(to_reference(callback)), request)

    @idl_errors()
    def unsubscribe(self, callback: Any) -> None:
        self.subscribers.unsubscribe(str(to_reference(callback)))

    @idl_errors()
    def register_owner(self, name: str, lease_ms: int) -> Any:
        return self.references.owner_reference(self.owners.register(name, lease_seconds(lease_ms)))

    @idl_errors()
    def reference_for(self, subject: str) -> Any:
        return self.references.subject_reference(subject)


@dataclass(eq=False)
class OwnerServant(ODS__POA.Owner):
    """Implements `ODS::Owner` for one registered publisher."""

    owner: CorbaOwner
    owners: CorbaOwnerTable
    references: ReferenceFactory

    @idl_errors()
    def publisher(self, domain: str, tag: str) -> Any:
        return self.references.publisher_reference(self.owner.name, checked_key(domain, tag))

    @idl_errors()
    def alive(self) -> None:
        self.owner.alive()

    @idl_errors()
    def close(self) -> None:
        self.owners.close(self.owner)


@dataclass(eq=False)
class PublisherServant(ODS__POA.RealPublisher):
    """Implements `ODS::RealPublisher` for one object."""

    writer: CorbaOwner | CorbaOwnerTable  # The whole table, for a reference that names no owner.
    key: ObjectName

    def _set_as(self, typecode: Any, name: str, value: Any) -> None:
        self.set_any(name, CORBA.Any(typecode, value))

    set_long = partialmethod(_set_as, CORBA.TC_long)
    set_float = set_double = partialmethod(_set_as, CORBA.TC_double)
    set_boolean = partialmethod(_set_as, CORBA.TC_boolean)
    set_string = partialmethod(_set_as, CORBA.TC_string)
    set_object = partialmethod(_set_as, CORBA.TC_Object)

    @idl_errors()
    def set_any(self, name: str, value: Any) -> None:
        self.writer.change(self.key, {name: value}, together=False)

    @idl_errors()
    def set_attributes(self, attrs: list[Any]) -> None:
        self.writer.change(self.key, {attr.name: attr.value for attr in attrs}, together=True)

    @idl_errors()
    def obj_created(self, attrs: list[Any]) -> None:
        self.writer.create(self.key, {attr.name: attr.value for attr in attrs})

    @idl_errors()
    def obj_deleted(self) -> None:
        self.writer.delete(self.key)


@dataclass(eq=False)
class SubjectServant(ODS__POA.Subject):
    """Implements `ODS::Subject`, which publishes plain messages."""

    bus: odsbus.Bus
    subject: str

    @idl_errors()
    def publish(self, value: Any) -> None:
        check_connected(self.bus)
        self.bus.publish(self.subject, from_any(value))
