"""Two daemons on one bus: `guarded` has allow rules, and `free` is a client of the other."""

import tempfile

import pytest

from tests.daemon.rules import (
    USUAL,
    allow,
    reload,
)
from tests.processes import Site


@pytest.fixture(scope="module")
def both():
    with tempfile.TemporaryDirectory(prefix="odsbus-test-") as folder:
        site = Site(folder)
        try:
            site.use_key()
            daemons = site.daemon("guarded").configure(allow()), site.daemon("free")
            yield site, *site.start(*daemons)
        finally:
            site.close()


@pytest.fixture
def guarded(both):
    site, daemon, _ = both
    reload(daemon, allow(**USUAL))
    yield daemon
    while site.buses:
        site.buses.pop()._driver.close(timeout=0)


@pytest.fixture
def free(both, guarded):
    return both[2].connect()
