"""iiop.db: a subscriber and two owners, with the references that their programs hold."""

import json
import subprocess
import sysconfig
from contextlib import ExitStack
from pathlib import Path

from tests.corba.rig import Gateway, reserve_port
from tests.release.corba_program import LastingProgram
from tests.release.make.tools import keep
from tests.release.samples import FORMAT1, output
from tests.release.values import EVERY_TYPE


def make(site, clock):
    """The file holds no time, so the clock stays as it is."""
    [host] = site.hosts("alpha", lease_s=60)
    omniidl = Path(sysconfig.get_path("scripts")) / "omniidl"
    for source in *output(host, "idl"), Path(__file__).parents[2] / "interop/Sample.idl":
        subprocess.run([omniidl, "-bpython", f"-C{site.folder}", source], check=True)
    with ExitStack() as stack:
        gateway = Gateway(host, reserve_port(stack)).start()
        program = LastingProgram(site, site.folder, reserve_port(stack))
    owner, flight = program.own(gateway, "FDS.LH224", {"CTD": "12:30", "plan": EVERY_TYPE})
    program.call(flight, "set_string", "CTD", "12:44")
    program.call(flight, "set_float", "weight", 70.5)
    second = program.call(owner, "publisher", "MUC", "FDS.BA901")
    program.call(second, "obj_created", {"CTD": "13:05"})
    wind = program.call(gateway.address, "reference_for", "ODS.FRA.modify.WX.EDDF.wind")
    program.call(wind, "set_long", "wind", 12)
    stands = host.connect().domain("FRA")
    stands.create_all({"STAND.A1": {"free": True}, "STAND.A2": {"free": False}})
    program.subscribe(gateway, "STAND.>", ["free"])
    program.until("synced")
    gateway.stop()
    keep("iiop", gateway.folder, "iiop.db")
    references = {"owner": str(owner), "flight": str(flight), "wind": str(wind)}
    (FORMAT1 / "iiop/references.json").write_text(json.dumps(references, indent=2) + "\n")
