import pytest

from tests.processes import Daemon
from tests.router.rig import Router, reserve_port


@pytest.fixture
def router_of(site):
    """Makes a site of one host, which is started, and its router, which is not."""
    held = []

    def make(name, **limits):
        held.append(reserve_port())
        host = Daemon(site, f"{name}1", ["--group", "none"], limits={"discovery_s": 0} | limits)
        return Router(host.start(), name, f"127.0.0.1:{held[-1].getsockname()[1]}")

    yield make
    for one in held:
        one.close()
