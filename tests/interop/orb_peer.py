"""omniORB in a process of its own, since it does not survive fork. The stubs are on PYTHONPATH.

Each line of stdin names a method of `Peer` with its arguments, and is answered with the result.
Both are pickles in hex.
"""

import functools
import pickle
import queue
import sys

import ODS
import ODS__POA
import omniORB
import Sample
import Sample__POA
from omniORB import CORBA
from orb_values import plain, typed

OPTIONS = {
    "endPoint": "giop:tcp:127.0.0.1:",
    "nativeCharCodeSet": "UTF-8",
    "verifyObjectExistsAndType": "0",  # No LocateRequest before the first call.
    "scanGranularity": "0",  # Idle connections stay open.
}
NAME, ATTRIBUTES = CORBA.TC_string, ODS._tc_AttrSeq.content_type()
PARAMETERS = {
    "publish": [CORBA.TC_any],
    "set_long": [NAME, CORBA.TC_long],
    "set_float": [NAME, CORBA.TC_float],
    "set_double": [NAME, CORBA.TC_double],
    "set_boolean": [NAME, CORBA.TC_boolean],
    "set_string": [NAME, CORBA.TC_string],
    "set_object": [NAME, CORBA.TC_Object],
    "set_any": [NAME, CORBA.TC_any],
    "set_attributes": [ATTRIBUTES],
    "obj_created": [ATTRIBUTES],
    "obj_deleted": [],
}


class Recorder:
    def __init__(self, key, calls):
        for operation in PARAMETERS:
            setattr(self, operation, functools.partial(self._record, key, calls, operation))

    def _record(self, key, calls, operation, *arguments):
        calls.put((key, operation, list(map(plain, PARAMETERS[operation], arguments))))


class Publisher(Recorder, ODS__POA.RealPublisher):
    pass


class Subject(Recorder, ODS__POA.Subject):
    pass


class Desk(Sample__POA.Desk):
    def echo(self, value):
        return value

    def refuse(self):
        raise Sample.Refused("zu spät", 2**40)


class Peer:
    def __init__(self):
        options = [word for name, value in OPTIONS.items() for word in (f"-ORB{name}", value)]
        self._orb = CORBA.ORB_init(["peer", *options])
        self._poa = self._orb.resolve_initial_references("omniINSPOA")  # Its ids are object keys.
        self._poa.the_POAManager.activate()
        self._served = {b"desk"}
        self._poa.activate_object_with_id(b"desk", Desk())
        self._calls = queue.Queue()

    def read(self, data, big_endian):
        return plain(CORBA.TC_any, omniORB.cdrUnmarshal(CORBA.TC_any, data, not big_endian))

    def write(self, value, big_endian):
        return omniORB.cdrMarshal(CORBA.TC_any, typed(CORBA.TC_any, value), not big_endian)

    def write_as(self, type_name, value, big_endian):
        module, _, name = type_name.rpartition(".")
        code = getattr({"": CORBA, "ODS": ODS, "Sample": Sample}[module], f"_tc_{name}")
        if name == "TypeCode":
            value = CORBA.TC_long
        return omniORB.cdrMarshal(CORBA.TC_any, CORBA.Any(code, typed(code, value)), not big_endian)

    def serve(self, key):
        """The reference of the servant with this object key, which is made if need be."""
        if key not in self._served:
            self._served.add(key)
            servant = Publisher if key.startswith(b"ODS.") else Subject
            self._poa.activate_object_with_id(key, servant(key, self._calls))
        return plain(CORBA.TC_Object, self._poa.id_to_reference(key))

    def operations(self, interface):
        """By the stubs: whether each operation takes the types that PARAMETERS gives it."""

        def resolved(descriptor):
            code = omniORB.tcInternal.createTypeCode(descriptor)
            return code.content_type() if code.kind() == CORBA.tk_alias else code

        return {
            name: [resolved(one)._d for one in taken] == [code._d for code in PARAMETERS[name]]
            for name, (taken, _, _) in getattr(ODS__POA, interface)._omni_op_d.items()
        }

    def next_call(self):
        return self._calls.get(timeout=5)

    def call(self, reference, operation, arguments):
        target = typed(CORBA.TC_Object, reference)
        parameters = [CORBA.TC_any] if operation == "echo" else PARAMETERS[operation]
        result = getattr(target, operation)(*map(typed, parameters, arguments))
        return result and plain(CORBA.TC_any, result)


def answer_requests(peer):
    for line in sys.stdin:
        method, arguments = pickle.loads(bytes.fromhex(line))
        try:
            answer = (None, getattr(peer, method)(*arguments))
        except Exception as error:
            answer = (repr(error), None)
        print(pickle.dumps(answer).hex(), flush=True)


if __name__ == "__main__":
    answer_requests(Peer())
