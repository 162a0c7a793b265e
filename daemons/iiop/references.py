"""Makes the object references that the gateway hands out.

A reference's object id holds all that a call needs. So references outlive the process, and the
gateway keeps no table of them.
"""

from dataclasses import replace
from typing import Any

from omniORB import CORBA, PortableServer

import odsbus
from odsbus.daemons.iiop.orb import ODS, to_object, to_reference
from odsbus.daemons.iiop.publishers.owner import CorbaOwner
from odsbus.daemons.iiop.subjects import ObjectName, object_of

# These names are in the references that programs hold, so they must never change.
_ADAPTER_NAMES = ("registration", "owner", "publisher", "ODS")


class ReferenceFactory:
    """Creates a persistent object adapter (POA) for each kind of reference, and the references."""

    def __init__(self, root: Any, address: str) -> None:
        self._address = address
        self.adapters = {name: _create_adapter(root, name) for name in _ADAPTER_NAMES}
        self.registration = self.adapters["registration"].create_reference_with_id(
            b"1", CORBA.id(ODS.Registration)
        )

    def owner_reference(self, owner: CorbaOwner) -> Any:
        """Includes the owner's id, so a replaced owner cannot renew its successor's lease."""
        identity = f"{owner.name}\n{owner.id}".encode()
        return self.adapters["owner"].create_reference_with_id(identity, CORBA.id(ODS.Owner))

    def publisher_reference(self, name: str, key: ObjectName) -> Any:
        identity = "\n".join([name, *key]).encode()
        ours = to_reference(
            self.adapters["publisher"].create_reference_with_id(
                identity, CORBA.id(ODS.RealPublisher)
            )
        )
        on_bus = odsbus.ObjectRef.for_subjects(key.changes)
        return to_object(replace(ours, profiles=ours.profiles + on_bus.profiles))

    def subject_reference(self, subject: str) -> Any:
        object_of(subject)  # Raises now for a subject on which every call would fail.
        return to_object(odsbus.ObjectRef.for_subjects(subject, gateway=self._address))


def _create_adapter(root: Any, name: str) -> Any:
    policies = [
        root.create_lifespan_policy(PortableServer.PERSISTENT),
        root.create_id_assignment_policy(PortableServer.USER_ID),
        root.create_servant_retention_policy(PortableServer.NON_RETAIN),
        root.create_request_processing_policy(PortableServer.USE_SERVANT_MANAGER),
    ]
    return root.create_POA(name, root.the_POAManager, policies)
