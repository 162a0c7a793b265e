"""Nothing that the release made public is removed, renamed or reordered."""

import json

import pytest

from tests.release import surface
from tests.release.surface.comparison import breaches

RELEASED = json.loads(surface.SNAPSHOT.read_text())


@pytest.mark.smoke
@pytest.mark.parametrize("part", RELEASED)
def test_what_was_released_is_still_there(part, site):
    assert RELEASED[part]
    assert breaches(RELEASED[part], surface.PARTS[part](site)) == []
