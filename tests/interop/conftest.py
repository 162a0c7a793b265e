import importlib.resources
import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests import needs
from tests.processes import Process

HERE = Path(__file__).parent


class Orb:
    """Calls the methods of `Peer` in orb_peer.py."""

    def __init__(self, process):
        self._process = process

    def begin(self, method, *arguments):
        self._process.tell(pickle.dumps((method, arguments)).hex())

    def finish(self):
        error, result = pickle.loads(bytes.fromhex(self._process.line()))
        assert error is None, f"{error}\n{self._process.stderr}"
        return result

    def ask(self, method, *arguments):
        self.begin(method, *arguments)
        return self.finish()


@pytest.fixture(scope="session")
def stubs(tmp_path_factory):
    needs.module("omniidl")
    beside_python = shutil.which("omniidl", path=sysconfig.get_path("scripts"))
    if not beside_python:
        needs.programs("omniidl")
    folder = tmp_path_factory.mktemp("stubs")
    for source in (importlib.resources.files("odsbus.idl") / "ODS.idl", HERE / "Sample.idl"):
        command = [beside_python or "omniidl", "-bpython", f"-C{folder}", source]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
    return folder


@pytest.fixture(scope="module")
def orb(stubs):
    path = os.pathsep.join(filter(None, [str(stubs), os.environ.get("PYTHONPATH")]))
    process = Process([sys.executable, HERE / "orb_peer.py"], {"PYTHONPATH": path})
    yield Orb(process)
    process.close()


@pytest.fixture(params=[False, True], ids=["little-endian", "big-endian"])
def big_endian(request):
    return request.param
