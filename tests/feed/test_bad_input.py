import bz2
import gzip
import json

import pytest

from odsbus.daemons._tracks import json_table, report, streams
from odsbus.daemons._tracks.findings import MAX_LISTED_ROWS, SourceError
from tests.feed.helpers import OPENSKY, OPENSKY_REPORTS

RECORD = json.dumps({"timestamp": 1.7e12, "icao24": "3c6444", "latitude": 1, "longitude": 2})
REFUSED = {
    "empty": (b"", "it is empty"),
    "header only": (OPENSKY.splitlines()[0], "no reports"),
    "no records": ("[]", "no records"),
    "prose": ("Dear all,\nhere are the tracks.\n", "format is not known"),
    "binary": (bytes(range(256)) * 8, "format is not known"),
    "column missing": (OPENSKY.replace("icao24", "hex"), "OpenSky data, but has no column icao24"),
    "column twice": (OPENSKY.replace("heading", "LAT"), "2 columns named lat"),
    "workbook": (b"PK\x03\x04....", "save it as CSV"),
    "bzip2": (bz2.compress(OPENSKY.encode()), "bzip2"),
    "gzip cut": (gzip.compress(OPENSKY.encode())[:-12], "gzip data is cut short"),
    "JSON cut in a record": (f"[{RECORD},\n{RECORD[:30]}", "line 2, record 2 is not valid JSON"),
    "JSON cut after one": (f"[{RECORD},", "cut short after line 1, record 1"),
    "JSON below a comment": (f"// tracks\n[{RECORD}]", "text above its JSON"),
    "JSON nested deeply": ("[" * 1_000_000, "nested too deeply"),
    "JSON of another kind": ('{"states": [1], "time": 2}', "format is not known"),
    "endless line": (gzip.compress(b"x" * 1_000_000), "line 1 has over 65,536 characters"),
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(SourceError, match=f"recording: .*{cause}"):
        read(content)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (",3c6444,1,2,,,,,,", "the time is missing"),
        ("1700000000,3c6444,91,2,,,,,,", "latitude '91' is not between -90 and 90"),
        ("1700000000,3c6444,1,2,fast,,,,,", "ground speed 'fast' is not a number"),
        ("1700000000,3c6444,1,2,,,,,maybe,", "on ground 'maybe' is neither true nor false"),
        ("1700000000,3c6444,1,2", "it has 4 fields, and the header has 10"),
        ("1700000000,3c6444,1,5,2,5,,,,,0,100", "it has 12 fields, and the header has 10"),
        ('1700000000,3c6444,1,2,,,,"DLH1,,', "it has 8 fields"),
        ("1700000000,3c6444,1,2,,,,\x1b[2JDLH1,,", r"callsign '\x1b[2JDLH1' is not plain text"),
    ],
)
def test_a_bad_row_is_named_and_costs_no_other(read, row, cause):
    header, rest = OPENSKY.split("\n", 1)
    recording = read(f"Title\n\n{header}\n{row}\n{row}\n{rest}")
    assert recording.reports == OPENSKY_REPORTS
    first, second = recording.findings.listed
    assert first.startswith(f"line 4: {cause}")
    assert second.startswith(f"line 5: {cause}")


def test_bad_json_records_are_named_by_line_and_number(read):
    recording = read(f"[{RECORD}, 7,\n\n{RECORD.replace(': 1,', ': [1],')}]")
    assert recording.findings.listed == [
        "line 1, record 2: 7 is not a JSON object",
        "line 3, record 3: latitude [1] is not a number",
    ]


def test_all_bad_rows_are_counted_but_few_are_listed(read):
    findings = read(OPENSKY + "junk\n" * 500).findings
    assert (findings.unusable, len(findings.listed)) == (500, MAX_LISTED_ROWS)
    assert findings.describe_unusable().endswith(f"and {500 - MAX_LISTED_ROWS} more")


def test_numbers_that_are_not_finite_are_unknown(read):
    [row] = read(
        OPENSKY.splitlines()[0] + "\n1700000000,3c6444,NaN,,inf,1e999,#N/A,,,1e308"
    ).reports
    assert row == ("3c6444", 1700000000, *[None] * 10)


def test_the_size_limit_applies_after_unpacking(read, monkeypatch):
    monkeypatch.setattr(streams, "MAX_FILE_BYTES", 1 << 20)
    with pytest.raises(SourceError, match="over 1 MB"):
        read(gzip.compress(b"[" + b" " * (2 << 20)))


def test_rows_are_limited(read, monkeypatch):
    monkeypatch.setattr(report, "MAX_ROWS", 2)
    with pytest.raises(SourceError, match="over 2 rows"):
        read(OPENSKY)


def test_json_by_columns_is_limited(read, monkeypatch):
    monkeypatch.setattr(json_table, "MAX_COLUMNS_CHARS", 1 << 20)
    with pytest.raises(SourceError, match="read up to 1 MB"):
        read('{"altitude": [' + "1," * (1 << 20))
