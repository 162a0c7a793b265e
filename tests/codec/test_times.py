from datetime import UTC, datetime

import pytest

from odsbus._times import parse_time

MIDNIGHT = datetime(2026, 3, 15, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-15",
        "2026-03-15Z",
        " 2026-03-15t00:00z ",
        "2026-03-14T24:00:00Z",
        "20260315T010000+0100",
        "2026-03-15 02:00 UTC+2",
        "15.03.26 00:00:00,0",
        "15/03/2026 0:00",
        "Sunday, March 15th, 2026 at 12:00 a.m.",
    ],
)
def test_the_spellings_of_one_moment_agree(text):
    assert parse_time(text) == MIDNIGHT


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("05/03/2026 12:00", "the day or the month first"),
        ("17701010112", "ISO 8601"),
        ("2026-02-30 12:00", "ISO 8601"),
        ("2026-03-15T12:00+01:00Z", "ISO 8601"),
        ("12:00", "ISO 8601"),
        ("", "ISO 8601"),
    ],
)
def test_a_doubtful_time_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_time(text)
