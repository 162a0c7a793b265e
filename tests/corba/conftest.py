from contextlib import ExitStack

import pytest

from tests import needs
from tests.corba.java_rig import Jdk
from tests.corba.rig import Gateway, Program, reserve_port
from tests.interop.conftest import stubs  # noqa: F401


@pytest.fixture
def new_port():
    with ExitStack() as stack:
        yield lambda: reserve_port(stack)


@pytest.fixture
def new_gateway(host, new_port):
    """Makes one that is not yet started."""
    needs.module("omniORB")
    return lambda *options: Gateway(host, new_port(), *options)


@pytest.fixture
def gateway(new_gateway):
    return new_gateway().start()


@pytest.fixture
def new_program(site, stubs):  # noqa: F811
    return lambda **options: Program(site, stubs, **options)


@pytest.fixture
def program(new_program):
    return new_program()


@pytest.fixture
def fra(host):
    return host.connect().domain("FRA")


@pytest.fixture
def watch(host):
    """Of all FRA, past its first Synced."""
    opened = host.connect().domain("FRA").watch(max_age=None)
    assert opened.get(20).kind == "synced"
    return opened


@pytest.fixture(scope="session")
def jdk(tmp_path_factory):
    return Jdk(tmp_path_factory.mktemp("java"))
