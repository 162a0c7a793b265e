import pytest

from tests import needs


@pytest.fixture(autouse=True)
def _starts_processes():
    needs.processes()


@pytest.fixture
def site(odsbus_site):
    return odsbus_site
