"""Starts corba_peer.py."""

import os
import sys
from pathlib import Path

from tests.corba.rig import Program
from tests.interop.conftest import Orb

HERE = Path(__file__).parent


class LastingProgram(Program):
    def __init__(self, site, stubs, port):
        folders = [stubs, HERE.with_name("interop"), HERE.with_name("corba")]
        options = ["-ORBendPoint", f"giop:tcp:127.0.0.1:{port}", "-ORBnativeCharCodeSet", "UTF-8"]
        self.process = site.spawn(
            [sys.executable, HERE / "corba_peer.py", *options],
            {"PYTHONPATH": os.pathsep.join(map(str, folders))},
        )
        Orb.__init__(self, self.process)
        self.ask("open_display", "display")
