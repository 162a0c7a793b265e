"""One connection to a CosEvent channel, as a push supplier, a push consumer or both."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import omniORB  # It puts the COS stubs on the path.

# isort: split
import CosEventChannelAdmin
import CosEventComm
import CosEventComm__POA
from omniORB import CORBA

from odsbus.daemons.iiop.orb import to_object


def check_url(url: str) -> None:
    """Raises ValueError for a malformed address, without connecting to it."""
    location = url.partition("#")[0]
    if location.startswith("corbaname:"):
        location = location.replace("corbaname:", "corbaloc:", 1).partition("/")[0] + "/key"
    with suppress(CORBA.Exception):
        if to_object(location) is not None:
            return
    raise ValueError(f"{url!r} is not a corbaloc:, corbaname: or IOR: address")


class EventChannelConnection:
    """Raises a CORBA exception once the connection is lost. Close it then, and make a new one."""

    def __init__(self) -> None:
        self._undo = ExitStack()
        self._proxies: list[Any] = []
        self._proxy_consumer: Any = None
        self._disconnected = False

    def connect(self, url: str, receive: Callable[[Any], None] | None, supplies: bool) -> None:
        target = to_object(url)
        channel = target and target._narrow(CosEventChannelAdmin.EventChannel)
        if channel is None:
            raise CORBA.INV_OBJREF(omniORB.INV_OBJREF_InterfaceMisMatch, CORBA.COMPLETED_NO)
        if receive:
            proxy_supplier = channel.for_consumers().obtain_push_supplier()
            self._keep(proxy_supplier, proxy_supplier.disconnect_push_supplier)
            proxy_supplier.connect_push_consumer(
                self._activate(_Consumer(receive, self._note_disconnect))
            )
        if supplies:
            self._proxy_consumer = channel.for_suppliers().obtain_push_consumer()
            self._keep(self._proxy_consumer, self._proxy_consumer.disconnect_push_consumer)
            self._proxy_consumer.connect_push_supplier(
                self._activate(_Supplier(self._note_disconnect))
            )

    def push(self, event: Any) -> None:
        self._proxy_consumer.push(event)

    def check(self) -> None:
        """Raises if the channel has died or restarted, which it does not tell its consumers."""
        if self._disconnected or any(proxy._non_existent() for proxy in self._proxies):
            raise CosEventComm.Disconnected

    def close(self) -> None:
        self._undo.close()

    def _note_disconnect(self) -> None:
        self._disconnected = True

    def _keep(self, proxy: Any, disconnect: Callable[[], None]) -> None:
        self._proxies.append(proxy)
        self._undo.callback(_attempt, disconnect)

    def _activate(self, servant: Any) -> Any:
        """Activates a servant until `close`. A channel that remembers it would push twice."""
        root = omniORB.orb.resolve_initial_references("RootPOA")
        identity = root.activate_object(servant)
        self._undo.callback(root.deactivate_object, identity)
        return root.id_to_reference(identity)


def _attempt(call: Callable[[], None]) -> None:
    with suppress(CORBA.Exception):
        call()


class _Consumer(CosEventComm__POA.PushConsumer):
    """The servant to which the channel pushes events."""

    def __init__(self, receive: Callable[[Any], None], disconnected: Callable[[], None]) -> None:
        self.push = receive
        self.disconnect_push_consumer = disconnected


class _Supplier(CosEventComm__POA.PushSupplier):
    """The servant that the channel calls when it disconnects our supplier."""

    def __init__(self, disconnected: Callable[[], None]) -> None:
        self.disconnect_push_supplier = disconnected
