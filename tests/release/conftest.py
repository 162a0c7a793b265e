import pytest

from tests.interop.conftest import stubs  # noqa: F401
from tests.release import samples
from tests.store.conftest import host, postgres  # noqa: F401


@pytest.fixture(params=["sqlite", "postgres"])
def copy_store(request, site):
    """Copies a sample to the site's folder, and returns its store: a path, or a URL."""

    def copy(sample):
        folder = samples.copy(sample, site.folder)
        if request.param == "sqlite":
            return folder / "store.db"
        return samples.load_dump(folder / "store.sql", request.getfixturevalue("postgres"))

    return copy
