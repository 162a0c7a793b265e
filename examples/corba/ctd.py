"""De-icing delays flight LH224: publish its new CTD through a reference made from a subject.

Start `odsbus daemon`, `odsbus iiop` and `odsbus watch FRA`, then: python ctd.py [GATEWAY]
"""

import subprocess
import sys

import omniORB
from omniORB import CORBA

import odsbus

gateway = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:7501"

# A larger program would compile its stubs beforehand, with `omniidl -bpython`.
omniORB.importIDL(subprocess.check_output(["odsbus", "idl"], text=True).strip())
ODS = sys.modules["ODS"]
orb = CORBA.ORB_init(["ctd", "-ORBnativeCharCodeSet", "UTF-8"])
assert orb

# Nobody is asked for this reference, and the publisher knows none of the displays.
reference = odsbus.ObjectRef.for_subjects("ODS.FRA.modify.FDS.LH224.CTD", gateway=gateway)
flight = orb.string_to_object(str(reference))._narrow(ODS.RealPublisher)
try:
    flight.set_string("CTD", "13/1/1999 12:44")
except ODS.NotOwner as error:
    sys.exit(error.reason)
except CORBA.TRANSIENT:  # pyright: ignore[reportAttributeAccessIssue]
    sys.exit(f"no gateway at {gateway}: start `odsbus iiop`")
