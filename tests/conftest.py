import os
import signal
import sys
import tempfile
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from tests import needs
from tests.fork_server import ForkServer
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
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=25)

# It would hide a missing flush in the programs that the tests start.
os.environ.pop("PYTHONUNBUFFERED", None)
# Each of those programs would compile all of odsbus anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False  # And each worker all of the tests.
# A shell starts a background job with SIGINT ignored, and those programs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Started last, one of these would leave the other workers idle.
LONGEST_FIRST = ("link", "network", "web", "store", "monitor")
# These folders test how a server starts, so their servers are not forked.
STARTED_FROM_SCRATCH = ("daemon", "release")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Run only the tests of `make check`.")


def pytest_configure(config):
    settings.load_profile("quick" if config.getoption("quick") else "seeded")


def pytest_collection_modifyitems(config, items):
    ranks = {folder: rank for rank, folder in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: ranks.get(item.path.parent.name, len(ranks)))
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


def is_quick(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    has_later_seed = any(value for name, value in parameters.items() if name.endswith("seed"))
    return not (has_later_seed or item.get_closest_marker("slow"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    is_whole_suite = not item.config.getoption("quick")
    needs.may_use_the_system = is_whole_suite
    needs.may_start_processes = is_whole_suite or bool(item.get_closest_marker("smoke"))


@pytest.fixture(scope="session")
def fork_server():
    with closing(ForkServer()) as server:
        yield server


@pytest.fixture
def site(request, fork_server):
    is_forked = request.path.parent.name not in STARTED_FROM_SCRATCH
    with tempfile.TemporaryDirectory(prefix="odsbus-test-") as folder:
        started = Site(folder, fork_server if is_forked else None)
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
