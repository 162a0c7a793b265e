"""The process's one ORB, and the stubs of the IDL, which are compiled on import."""

import os
import sys
import sysconfig
import threading
from typing import Any

import omniORB
from omniORB import CORBA, interceptors

import odsbus
from odsbus._cli.idl import idl_path
from odsbus._protocol.values.omniorb_any import survive_unknown_interfaces
from odsbus.daemons._service import audit
from odsbus.daemons._service.local_users import Endpoint, LocalUsers, user_of
from odsbus.daemons.iiop.errors import GatewayStartError
from odsbus.daemons.iiop.options import MAX_SUBSCRIBERS

_SETTINGS = {
    "nativeCharCodeSet": "UTF-8",
    "validateUTF8": 1,  # Or omniORBpy would replace each invalid byte with U+FFFD.
    "giopMaxMsgSize": 32 * 1024 * 1024,  # The largest value fits, with its TypeCodes.
    "verifyObjectExistsAndType": 0,
    # With the usual 5, hung callbacks would hold up the others in their process.
    "maxGIOPConnectionPerServer": MAX_SUBSCRIBERS,
    "clientCallTimeOutPeriod": 3000,  # In ms, for naming services and channels.
    "traceLevel": 0,
}


def _compile_stubs() -> tuple[Any, Any]:
    """Stubs work only with the omniORBpy that generated them, so none are shipped."""
    # The omniidl beside this Python has its back end; the system's may not.
    folders = [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    os.environ["PATH"] = os.pathsep.join(folders)
    try:
        omniORB.importIDL(idl_path())
    except (ImportError, OSError) as error:
        raise GatewayStartError(
            f"omniidl cannot compile {idl_path()}: {str(error).strip()}. "
            "Install it with: pip install 'odsbus[corba]'"
        ) from None
    return sys.modules["ODS"], sys.modules["ODS__POA"]


ODS, ODS__POA = _compile_stubs()


def _survive_unknown_value_boxes() -> None:
    """Works around a crash in omniORBpy on an any that holds a value box for which it has no stub.

    omniORBpy then asks whether None is a subclass, and the TypeError kills the process. If the
    check returns False instead, it raises MARSHAL.
    """

    class Tolerant(type):
        def __subclasscheck__(cls, other: object) -> bool:
            return isinstance(other, type) and super().__subclasscheck__(other)

    omniORB.UnknownValueBase = Tolerant("UnknownValueBase", (omniORB.UnknownValueBase,), {})
    sys.modules["_omnipy"].registerPyObjects(omniORB)


def admit_only(users: LocalUsers, gateway: Endpoint) -> None:
    """Refuse the requests of other users with NO_PERMISSION. Call it before `start_orb`."""

    def check(operation: str, contexts: object, peer: dict[str, str]) -> None:
        host, _, port = peer["address"].removeprefix("giop:tcp:").rpartition(":")
        if why := users.refusal((host, int(port)), gateway):
            user = user_of((host, int(port)), gateway)
            audit.log_refusal("refused a caller: %s. See --insecure", why, user=user)
            raise CORBA.NO_PERMISSION(0, CORBA.COMPLETED_NO)

    interceptors.addServerReceiveRequest(check, True)


def start_orb(listen: str, port: int, has_adapters: threading.Event) -> Any:
    """Returns the root adapter, which holds requests until its manager is activated.

    The ORB listens at once, and would answer OBJECT_NOT_EXIST for an adapter that is yet to be
    created. So it reads no request until `has_adapters` is set.
    """

    def wait_for_adapters() -> None:
        has_adapters.wait()

    interceptors.addAssignUpcallThread(wait_for_adapters)
    _survive_unknown_value_boxes()
    survive_unknown_interfaces()
    # An endPoint in the machine's omniORB.cfg would be opened beside ours.
    os.environ.setdefault("OMNIORB_CONFIG", os.devnull)
    settings = _SETTINGS | {"endPoint": f"giop:tcp:{listen}:{port}"}
    words = [word for name, value in settings.items() for word in (f"-ORB{name}", str(value))]
    try:
        return CORBA.ORB_init(["odsbus", *words]).resolve_initial_references("RootPOA")
    except CORBA.INITIALIZE as error:
        raise GatewayStartError(
            f"cannot listen on {listen}:{port} ({describe(error)}): if the port is in use or the "
            "address is not this machine's, choose another --port or --listen"
        ) from None


def to_object(reference: odsbus.ObjectRef | str) -> Any:
    """Connects to nothing, unless it is given a corbaname: URL."""
    return omniORB.orb.string_to_object(str(reference))


def to_reference(target: Any) -> odsbus.ObjectRef:
    return odsbus.ObjectRef.parse(omniORB.orb.object_to_string(target))


def describe(error: Exception) -> str:
    if isinstance(error, CORBA.SystemException):
        return str(omniORB.minorCodeToString(error) or type(error).__name__)
    return type(error).__name__ if isinstance(error, CORBA.UserException) else str(error)
