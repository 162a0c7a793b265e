"""odsbus's pytest fixtures.

pytest loads this module in every run, so it is outside the package, and imports that only when a
fixture is used.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from odsbus import Bus
    from odsbus.testing import AsyncLocalSite, LocalSite
    from odsbus.testing._testbed import Testbed


@pytest.fixture(scope="session")
def _odsbus_testbeds() -> "Iterator[list[Testbed]]":
    """One process serves all tests in turn, unless it is killed."""
    started: list[Testbed] = []
    yield started
    for testbed in started:
        testbed.close()


@pytest.fixture
def odsbus_hosts() -> Sequence[str]:
    """The names of the hosts of `odsbus_site`. Override or parametrize it to have others."""
    from odsbus.testing._control import DEFAULT_HOSTS

    return DEFAULT_HOSTS


@pytest.fixture
def odsbus_site(
    odsbus_hosts: Sequence[str], _odsbus_testbeds: "list[Testbed]"
) -> "Iterator[LocalSite]":
    """A new `odsbus.testing.LocalSite`. ODSBUS_SOCKET names the socket of its first host."""
    from odsbus.testing import LocalSite
    from odsbus.testing._control import SiteControl
    from odsbus.testing._testbed import Testbed

    if not (_odsbus_testbeds and _odsbus_testbeds[-1].is_running):
        _odsbus_testbeds.append(Testbed())
    with (
        closing(SiteControl(_odsbus_testbeds[-1], odsbus_hosts)) as control,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("ODSBUS_SOCKET", control.socket(None))
        yield LocalSite(control)


@pytest.fixture
def odsbus_async_site(odsbus_site: "LocalSite") -> "AsyncLocalSite":
    """The same site as an `odsbus.testing.AsyncLocalSite`, for trio or asyncio."""
    from odsbus.testing import AsyncLocalSite

    return AsyncLocalSite(odsbus_site._control)


@pytest.fixture
def odsbus_bus(odsbus_site: "LocalSite") -> "Bus":
    """A threaded connection to the first host of `odsbus_site`."""
    return odsbus_site.connect()
