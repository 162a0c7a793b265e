import os
import signal
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from tests import needs
from tests.namespaces import Lan
from tests.processes import Daemon, Site

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# It would hide a missing flush in the programs that the tests start.
os.environ.pop("PYTHONUNBUFFERED", None)
# Each of those programs would compile all of odsbus anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A shell starts a background job with SIGINT ignored, and those programs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Started last, one of these would leave the other workers idle.
LONGEST_FIRST = ("link", "network", "web", "store", "monitor")


def pytest_collection_modifyitems(items):
    ranks = {folder: rank for rank, folder in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: ranks.get(item.path.parent.name, len(ranks)))


@pytest.fixture
def site(request):
    with tempfile.TemporaryDirectory(prefix="odsbus-test-") as folder:
        started = Site(folder)
        # Between hosts a bus has a key. ODSBUS_TEST_KEYS=1 gives every test one, and empty, none.
        if request.path.parent.name == "network" and "ODSBUS_TEST_KEYS" not in os.environ:
            started.use_key()
        yield started
        started.close()


@pytest.fixture
def host(site):
    """One running daemon."""
    return site.daemon("alpha", discovery_s=0).start()


@pytest.fixture
def lan():
    needs.root()
    needs.programs("ip", "nft", "ethtool")
    try:
        network = Lan()
    except AssertionError as error:
        needs.unavailable(f"needs network namespaces: {error}")
    yield network
    network.close()


@pytest.fixture
def lan_daemon(lan, site):
    """Makes a daemon, not yet started, on a new node of the LAN, which is its `.node`."""

    def make(name, mtu=1500, **limits):
        return Daemon.on_node(site, name, lan.node(mtu), limits)

    return make
