"""A CORBA program with nothing but the IDL and omniORB, driven as tests/interop/orb_peer.py is.

Its values are converted by tests/interop/orb_values.py, and not by the gateway's own code.
"""

import contextlib
import functools
import queue
import sys
import threading
import time

import ODS
import ODS__POA
import omniORB

# isort: split
import CosEventChannelAdmin
import CosEventComm__POA
import Sample
from omniORB import CORBA
from orb_peer import answer_requests
from orb_values import as_any, plain, typed

PATIENCE_S = 15
EVENTS = ("created", "changed", "stale", "live", "deleted", "gap", "synced")


def attrs_of(attributes):
    return [ODS.Attr(name, as_any(value)) for name, value in attributes.items()]


def typecode(type_name):
    module, _, name = type_name.rpartition(".")
    return getattr({"": CORBA, "ODS": ODS, "Sample": Sample}[module], f"_tc_{name}")


class Display(ODS__POA.Subscriber):
    def __init__(self):
        self.events = queue.Queue()
        self.heartbeats = []
        self.calls = []  # The events and the heartbeats together, each after its time.
        self.typecodes = {}
        self.unblocked = threading.Event()
        self.unblocked.set()
        self.delay_s = 0
        self.throws_in = None
        for name in EVENTS:
            setattr(self, name, functools.partial(self._record, name))

    def heartbeat(self):
        self.heartbeats.append(time.monotonic())
        self.calls.append((time.monotonic(), "heartbeat"))

    def _record(self, name, *arguments):
        if name in ("created", "changed", "live"):
            self.typecodes |= {attr.name: attr.value.typecode() for attr in arguments[1]}
            arguments = (arguments[0], plain(ODS._tc_AttrSeq, arguments[1]), *arguments[2:])
        self.calls.append((time.monotonic(), name, *arguments))
        self.events.put((name, *arguments))
        if name == self.throws_in:
            raise CORBA.BAD_PARAM()
        self.unblocked.wait()
        time.sleep(self.delay_s)  # The work of a slow display.


class Consumer(CosEventComm__POA.PushConsumer):
    def __init__(self):
        self.events = queue.Queue()

    def push(self, event):
        self.typecodes = {"value": event.typecode()}
        self.events.put(plain(CORBA.TC_any, event))

    def disconnect_push_consumer(self):
        self.events.put("disconnected")


class Peer:
    def __init__(self):
        self._orb = CORBA.ORB_init(sys.argv)
        self._root = self._orb.resolve_initial_references("RootPOA")
        self._root.the_POAManager.activate()
        self._servants = {}
        self._supplier = None

    def call(self, target, operation, *arguments):
        """The result, or the exception's name and its reason."""
        try:
            result = getattr(self._object(target), operation)(*self._typed(operation, arguments))
        except CORBA.Exception as error:
            return type(error).__name__, getattr(error, "reason", "")
        return plain(CORBA.TC_Object, result) if isinstance(result, CORBA.Object) else result

    def set_as(self, target, type_name, value):
        code = typecode(type_name)
        value = CORBA.TC_long if type_name == "TypeCode" else typed(code, value)
        return self.call(target, "set_any", "value", CORBA.Any(code, value))

    def got_as(self, name, type_name):
        """Whether the last value that it was given had that type."""
        return self._servants[name].typecodes["value"].equal(typecode(type_name))

    def keep_alive(self, owner):
        def beat(target):
            while True:
                with contextlib.suppress(CORBA.SystemException):
                    target.alive()
                time.sleep(0.1)

        threading.Thread(target=beat, args=[self._object(owner)], daemon=True).start()

    def next(self, name):
        return self._servants[name].events.get(timeout=PATIENCE_S)

    def heartbeats(self, name):
        return self._servants[name].heartbeats

    def calls(self, name):
        return list(self._servants[name].calls)

    def block(self, name, blocked):
        unblocked = self._display(name).unblocked
        unblocked.clear() if blocked else unblocked.set()

    def delay(self, name, delay_s):
        self._display(name).delay_s = delay_s

    def throw_in(self, name, operation):
        self._display(name).throws_in = operation

    def destroy(self, name):
        self._root.deactivate_object(self._root.servant_to_id(self._servants[name]))

    def exists(self, url):
        with contextlib.suppress(CORBA.SystemException):
            return not self._orb.string_to_object(url)._non_existent()
        return False

    def join_channel(self, url):
        """As a supplier, and as the consumer named "channel"."""
        channel = self._orb.string_to_object(url)._narrow(CosEventChannelAdmin.EventChannel)
        self._servants["channel"] = consumer = Consumer()
        channel.for_consumers().obtain_push_supplier().connect_push_consumer(consumer._this())
        self._supplier = channel.for_suppliers().obtain_push_consumer()
        self._supplier.connect_push_supplier(None)

    def push(self, value):
        self._supplier.push(as_any(value))

    def push_as(self, type_name, value):
        self._supplier.push(CORBA.Any(typecode(type_name), typed(typecode(type_name), value)))

    def push_price(self, text):
        self._supplier.push(CORBA.Any(Sample._tc_Price, CORBA.fixed(text)))

    def _display(self, name):
        return self._servants.setdefault(name, Display())

    def _object(self, target):
        found = self._orb.string_to_object(str(target))
        return found._narrow(ODS.Registration) if isinstance(target, str) else found

    def _typed(self, operation, arguments):
        if operation in ("subscribe", "unsubscribe"):
            return [arguments[0] and self._display(arguments[0])._this(), *arguments[1:]]
        if operation in ("obj_created", "set_attributes"):
            return [attrs_of(*arguments)]
        if operation == "set_object":
            return [arguments[0], typed(CORBA.TC_Object, arguments[1])]
        if operation in ("set_any", "publish") and not isinstance(arguments[-1], CORBA.Any):
            return [*arguments[:-1], as_any(arguments[-1])]
        return arguments


if __name__ == "__main__":
    omniORB.traceLevel(0)
    answer_requests(Peer())
