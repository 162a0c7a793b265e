"""A table gives the same reports however it was saved, or a message that says why not."""

import gzip

import pytest

from odsbus.daemons._tracks.addresses import read_address
from odsbus.daemons._tracks.findings import BadRow, SourceError
from tests.feed.helpers import OPENSKY, OPENSKY_REPORTS

HEADER, *ROWS = OPENSKY.splitlines()
GERMAN = OPENSKY.replace(",", ";").replace(".", ",")


def each_line(change):
    return "".join(change(line) + "\n" for line in OPENSKY.splitlines())


SAVED = {
    "as it is": OPENSKY,
    "gzip": gzip.compress(OPENSKY.encode()),
    "BOM and CRLF": OPENSKY.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": OPENSKY.replace("\n", "\r"),
    "UTF-16 with tabs": OPENSKY.replace(",", "\t").encode("utf-16"),
    "UTF-16 without BOM": OPENSKY.encode("utf-16-be"),
    "stray zero byte": b"\0" + OPENSKY.encode(),
    "decimal commas": GERMAN.replace("False", "FALSCH").replace("True", "WAHR"),
    "thousands points": GERMAN.replace("1524,0", "1.524").replace("10668,0", "10.668,0"),
    "code page": ("Flüge\n" + GERMAN.replace("10668", "10\u00a0668")).encode("cp1252"),
    "thousands commas": OPENSKY.replace("1524.0", '"1,524"'),
    "other minus signs": OPENSKY.replace("-8.75", "\u22128.75").replace("-5.08", "(5.08)"),
    "header case": OPENSKY.replace(HEADER, HEADER.upper().replace("ONGROUND", " On Ground ")),
    "titles": "sep=,\nStates, by time,,\n\n,,,\n" + OPENSKY,
    "blank rows": OPENSKY.replace("\n", "\n\n  \n,,,,,,,,,\n"),
    "all quoted": each_line(lambda line: '"' + line.replace(",", '", "') + '"'),
    "lines quoted": each_line(lambda line: f'"{line}"'),
    "columns reversed": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "cell of two lines": each_line(lambda line: line + (",note" if line == HEADER else ',"a\nb"')),
    "files joined": "\n".join([HEADER, ROWS[0], "\ufeff" + HEADER, *ROWS[1:]]),
    "addresses as numbers": OPENSKY.replace("040133", "40133").replace("3946e4", "39460000"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_same_reports(read, content):
    recording = read(content)
    assert recording.reports == OPENSKY_REPORTS
    assert recording.findings.unusable == 0


@pytest.mark.parametrize(
    ("cell", "address"),
    [
        ("3946E4", "3946e4"),
        ("0x6A027", "06a027"),
        ('="040133"', "040133"),
        ("40133", "040133"),
        ("484506.0", "484506"),
        ("789,252", "789252"),
        (484506, "484506"),
        ("3.946E+07", "3946e4"),
        ("3,94600E+07", "3946e4"),
    ],
)
def test_an_address_that_can_only_be_one_is_recovered(cell, address):
    assert read_address(cell) == address


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("3.95E+07", "could be 3945e4 or 3946e4"),
        ("40130", "could be 040130 or 4013e1"),
        ("4013", "could be 004013 or 4013e0"),
        ("4735238", "not six hexadecimal digits"),
        ("3c644", "not six hexadecimal digits"),
        ("3c.6444", "not six hexadecimal digits"),
        ("000000", "no aircraft"),
        ("", "missing"),
    ],
)
def test_any_other_address_is_refused(cell, cause):
    with pytest.raises(BadRow, match=cause):
        read_address(cell)


def test_no_address_comes_back_from_a_spreadsheet_as_another():
    addresses = [f"{n:06}" for n in range(1, 10**6, 4999)]
    addresses += [f"{n:04}e{n % 10}" for n in range(1, 10**4, 37)]
    addresses += [f"{n:03}e{n % 100:02}" for n in range(1, 1000, 7)]
    recovered = 0
    for address in addresses:
        for shown in (f"{float(address):.2E}", f"{float(address):.5E}", f"{float(address):.1f}"):
            try:
                assert read_address(shown) == address
                recovered += 1
            except BadRow:
                continue
    assert recovered > len(addresses)


def with_times(*times):
    return "time;icao24;lat;lon\n" + "".join(f"{time};3c6444;50,5;8,5\n" for time in times)


@pytest.mark.parametrize(
    "time",
    [
        "1700000000000",
        "1700000000000000000",
        "1700000000,0",
        "2023-11-14T22:13:20Z",
        "2023-11-14 22:13:20",
        "2023-11-14 22:13:20 UTC",
        "2023-11-15 03:43:20+0530",
        "2023-11-14T17:13:20-05:00",
        "2023/11/14 22:13:20,000",
        "20231114T221320Z",
        "14.11.2023 22:13:20",
        "14/11/23 22:13:20",
        "11/14/2023 10:13:20 PM",
        "14-Nov-2023 22:13:20",
        "Tuesday, November 14th, 2023 at 10:13:20 pm",
        "45244,9259259259",
    ],
)
def test_every_spelling_of_a_time_is_the_same_whole_number(read, time):
    [report] = read(with_times(time)).reports
    assert (report.time, type(report.time)) == (1_700_000_000, int)


def test_a_fraction_of_a_second_is_kept(read):
    reports = read(with_times("1700000000250", "14.11.2023 22:13:20,25")).reports
    assert [report.time for report in reports] == [1_700_000_000.25] * 2


@pytest.mark.parametrize("dates", [("12/11/2023", "14/11/2023"), ("11/12/2023", "11/14/2023")])
def test_a_later_date_settles_the_order_of_day_and_month(read, dates):
    reports = read(with_times(*(f"{date} 22:13:20" for date in dates))).reports
    assert [report.time for report in reports] == [1_700_000_000 - 2 * 86_400, 1_700_000_000]
    assert type(reports[0].time) is int


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (["02/08/2017 11:44:08"], "ambiguous .line 2: '02/08/2017 11:44:08'.*year-month-day"),
        (["13/08/2017 11:44:08", "08/13/2017 11:44:08"], "day first .line 2.*month .line 3"),
        (["02.08.2017 11:44"], "lost their seconds .line 2"),
        (["1,5331E+12"], "lost their seconds .line 2"),
        (["2017-08-02"], "line 2: time '2017-08-02' is neither"),
        (["31.02.2017 11:44:08"], "line 2: time .* is neither"),
        (["-5"], "not between 1970 and 2100"),
    ],
)
def test_doubtful_times_are_refused(read, times, cause):
    with pytest.raises(SourceError, match=cause):
        read(with_times(*times))


def test_a_number_that_reads_two_ways_is_not_guessed(read):
    text = "time;icao24;lat;lon;baroaltitude\n1700000000;3c6444;50;8;"
    assert read(text + "304,8").reports[0].altitude_ft == 1000
    with pytest.raises(SourceError, match=r"line 2: altitude '1\.524' is ambiguous"):
        read(text + "1.524")
