"""Makes the object references that the gateway hands out.

A reference's object id holds all that a call needs. So references outlive the process, and the
gateway keeps no table of them.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from omniORB import CORBA, PortableServer

import odsbus
from odsbus.daemons.iiop.errors import GatewayStartError
from odsbus.daemons.iiop.orb import ODS, to_object, to_reference
from odsbus.daemons.iiop.profiles import with_address_repeated
from odsbus.daemons.iiop.publishers.owner import CorbaOwner
from odsbus.daemons.iiop.subjects import ObjectName, object_of

# These names are in the references that programs hold, so they must never change.
_ADAPTER_NAMES = ("registration", "owner", "publisher", "ODS")
FORWARDED = b"\xffforwarded"  # Ends the id in a `for_new_connection` reference. It is not UTF-8.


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


def for_new_connection(adapter: Any, identity: bytes) -> Any:
    """A reference to the same object, for which a caller chooses its code set afresh."""
    target = adapter.create_reference_with_id(identity + FORWARDED, CORBA.id(CORBA.Object))
    return to_object(with_address_repeated(to_reference(target)))


def write_ior(target: Any, path: Path) -> None:
    try:
        path.write_text(f"{to_reference(target)}\n")
    except OSError as error:
        raise GatewayStartError(
            f"cannot write {path}: {error.strerror}. Choose another --ior-file"
        ) from None


def _create_adapter(root: Any, name: str) -> Any:
    policies = [
        root.create_lifespan_policy(PortableServer.PERSISTENT),
        root.create_id_assignment_policy(PortableServer.USER_ID),
        root.create_servant_retention_policy(PortableServer.NON_RETAIN),
        root.create_request_processing_policy(PortableServer.USE_SERVANT_MANAGER),
    ]
    return root.create_POA(name, root.the_POAManager, policies)
