"""What is read from real AIXM and IWXXM, and what filters make of it."""

import socket
from datetime import datetime, timedelta

import pytest
from click.testing import CliRunner

from odsbus.daemons.link.command import link
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.content.shapes import Shape
from odsbus.daemons.link.processing import filters
from odsbus.daemons.link.processing.multi_source import summary_statistics
from odsbus.daemons.link.rules import MODULES, check_rules
from odsbus.transports.datalink.packing import Codecs, dictionary_id, pack
from tests import needs

# By the start of the file's name. None is an open end.
PERIODS = {
    "DN_AD.CLS_2": ("2025-11-12T16:00", "2025-11-16T22:30"),
    "DN_LVP.IOP": ("2019-01-11T09:00", None),  # Its end is an estimate.
    "DN_NAV.UNS_1": ("2026-03-28T05:00", "2026-03-28T07:30"),
    "DN_OBS.NEW_4": ("2026-01-20T06:00", "2026-02-28T12:45"),
    "DN_OTHER": ("2026-04-01T07:15", None),
    "DN_RWY.CLS_1": ("2025-11-17T03:00", "2025-11-17T06:30"),
    "DN_RWY.CLS_2": ("2025-11-25T08:00", "2025-11-26T17:26"),
    "DN_SAA.ACT_1": ("2026-01-13T05:00", "2026-01-13T15:00"),
    "DN_SAA.ACT_3": ("2026-01-17T12:00", "2026-01-19T18:00"),
    "DN_SAA.NEW_3": ("2026-01-05T14:00", "2026-01-08T22:00"),
    "DN_SAA.NEW_SAR": ("2017-08-29T17:01", "2017-08-29T19:00"),
    "DN_SFC.CON_5": ("2026-02-22T06:30", "2026-02-22T14:30"),
    "DN_TWY.CLS_1": ("2026-01-05T06:00", "2026-01-05T10:30"),
    "Donlon_Airspace": ("2025-11-01T00:00", None),
    "Donlon_Navaid": ("2025-11-01T00:00", None),
    "taf": ("2012-08-16T00:00", "2012-08-16T18:00"),
    "sigmet-A6-1a": ("2012-08-10T12:00", "2012-08-10T16:00"),
    "sigmet-A6-1b": ("2012-08-10T13:45", "2012-08-10T16:00"),
}
ALWAYS = {"Abandoning": "expired", "metar": "unknown"}


def all_files():
    return sorted(needs.data_file("aixm/iwxxm/taf-A5-1.xml").parent.parent.glob("*/*.xml"))


def file(start):
    [path] = [one for one in all_files() if one.name.startswith(start)]
    return path


def validity(path, time):
    result = CliRunner().invoke(
        link, ["validity", str(path), "--at", str(time)], catch_exceptions=False
    )
    return result.stdout.strip(), result.exit_code


def test_validity_is_right_for_every_file_at_both_ends():
    assert sorted(map(file, [*PERIODS, *ALWAYS])) == all_files()
    second = timedelta(seconds=1)
    for name, (start, end) in PERIODS.items():
        first, last = datetime.fromisoformat(start), datetime.fromisoformat(end or "2100-01-01")
        found = [
            validity(file(name), one)[0] for one in (first - second, first, last - second, last)
        ]
        assert found == ["not-yet-valid", "valid", "valid", "expired" if end else "valid"], name
    for name, standing in ALWAYS.items():
        assert {
            validity(file(name), one)
            for one in ("2012-08-22T16:45Z", "2025-11-01T00:00Z", "2030-01-01")
        } == {(standing, 0)}


@pytest.mark.parametrize(
    ("name", "month", "days", "hours"),
    [
        ("DN_AD.CLS_2", "2025-11", (12, 13, 15, 16), ("16:00", "22:30")),
        ("DN_SAA.ACT_3", "2026-01", (17, 18, 19), ("12:00", "18:00")),
        ("DN_SAA.NEW_3", "2026-01", (5, 6, 7, 8), ("14:00", "22:00")),
    ],
)
def test_the_timesheets_of_real_notams_agree_with_their_text(name, month, days, hours):
    assert MessageContent("N", file(name).read_bytes()).validity.periods == tuple(
        tuple(datetime.fromisoformat(f"{month}-{day:02}T{one}Z").timestamp() for one in hours)
        for day in days
    )


def aixm(*slices):
    """Each is a sequence number, a correction number, and two days of January 2026 or none."""

    def one(sequence, correction, *days):
        ends = "".join(
            f"<{name}Position>2026-01-{day:02}T00:00:00Z</{name}Position>"
            for name, day in zip(("begin", "end"), days, strict=False)
        )
        period = (
            f"<validTime><TimePeriod>{ends}</TimePeriod></validTime>"
            if days
            else '<validTime nilReason="inapplicable"/>'
        )
        numbers = f"<sequenceNumber>{sequence}</sequenceNumber>"
        numbers += f"<correctionNumber>{correction}</correctionNumber>"
        held = f"<timeSlice><S>{period}{numbers}</S></timeSlice>"
        return f"<Runway><identifier>r</identifier>{held}</Runway>"

    return f"<Message>{''.join(one(*each) for each in slices)}</Message>"


@pytest.mark.parametrize(
    ("text", "standing"),
    [
        (
            aixm((1, 10, 1, 5), (1, 9, 1, 20)),
            "expired",
        ),  # The higher correction, wherever it stands.
        (aixm((1, 0, 1, 20), (1, 1)), "expired"),
        (aixm((1, 0, 1, 5), (2, 0, 15, 20)), "not-yet-valid"),
        (aixm((1, 0, 1, 20)).replace("2026-01-20", "soon"), "unknown"),
        ('{"valid_from": "2026-01-10T01:00+01:00", "valid_until": null}', "valid"),
        ('{"valid_until": "2026-01-09T24:00:00Z"}', "expired"),
        ('{"valid_until": "tomorrow"}', "unknown"),
    ],
)
def test_corrections_withdrawals_and_fields(tmp_path, text, standing):
    (tmp_path / "file").write_text(text, "utf-16")
    assert validity(tmp_path / "file", "2026-01-10T00:00Z") == (standing, 0)


def test_no_entity_is_resolved_and_nothing_is_fetched(tmp_path):
    (tmp_path / "secret").write_text("2026-01-20T00:00:00Z")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.dtd"
        laughs = '<!ENTITY e0 "ha">' + "".join(
            f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9)
        )
        for doctype in (
            f'[<!ENTITY e9 SYSTEM "file://{tmp_path}/secret">]',
            f'SYSTEM "{url}"',
            f'[<!ENTITY % p SYSTEM "{url}">%p;]',
            f"[{laughs}]",
        ):
            text = f"<!DOCTYPE Message {doctype}>" + aixm((1, 0, 1, 20)).replace(
                "2026-01-20T00:00:00Z", "&e9;"
            )
            (tmp_path / "file").write_text(text)
            assert validity(tmp_path / "file", "2026-01-10") == ("unknown", 1)
            assert filters.projected(MessageContent("N", text), {"strip": ["empty"]}) == (text, [])
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_each_notam_shrinks_by_nine_tenths_with_a_dictionary_of_the_others():
    notams = [one.read_bytes() for one in all_files() if one.parent.name == "notam"]
    assert len(notams) == 13
    for notam in notams:
        codecs = Codecs([dictionary := b"".join(one for one in notams if one is not notam)])
        packed = codecs.compress(pack({"value": notam}), dictionary_id(dictionary))
        assert codecs.unpack(packed) == {"value": notam}
        assert len(packed) <= len(notam) / 10


def checked(**settings):
    return check_rules([{"match": ">", **settings}], MODULES, ["wifi"], [])[0]


DONLON = {"corridor": [[52.3, -40], [52.3, -25]], "corridor_km": 50}


@pytest.mark.parametrize(
    ("name", "settings", "objection"),
    [
        ("DN_OBS", DONLON, ""),
        ("DN_OBS", DONLON | {"corridor": [[50, -40], [50, -25]]}, "corridor"),
        (
            "DN_OBS",
            {"area": [[52, -33], [53, -33], [53, -31], [52, -31]], "kinds": ["OBS.NEW"]},
            "",
        ),
        ("DN_RWY.CLS_1", {"area": [[47, 7], [48, 7], [48, 9]]}, "area"),
        ("DN_RWY.CLS_1", {"kinds": ["RunwayDirection"], "band_ft": [30_000, None]}, ""),
        ("DN_SAA.NEW_3", {"band_ft": [30_000, 40_000]}, "band_ft"),
        ("DN_SAA.NEW_3", {"band_ft": [None, 2000], "effective": ["2026-01-05", "2026-01-06"]}, ""),
        ("DN_TWY", {"kinds": ["SIGMET", "Runway"]}, "kinds"),
        ("DN_TWY", {"expiry": ["2026-01-05T11:00Z", None]}, "expiry"),
        (
            "DN_OTHER",
            {"expiry": ["2090-01-01", None], "effective": [None, "2026-03-01"]},
            "effective",
        ),
        ("taf", {"issued": ["2012-08-15T19:00Z", None]}, "issued"),
        ("sigmet-A6-1a", {"corridor": [[52, -10]], "corridor_km": 1, "kinds": ["SIGMET"]}, ""),
        ("sigmet-A6-1a", {"corridor": [[30, -10]], "corridor_km": 100}, "corridor"),
        ("sigmet-A6-1b", DONLON, ""),  # It names no place, and must not be lost for that.
        ("metar", {"expiry": [0, "1980-01-01"]}, ""),
    ],
)
def test_filters_on_real_documents(name, settings, objection):
    assert (
        filters.drop_reason(MessageContent("N", file(name).read_bytes()), checked(**settings))
        == objection
    )


def test_shapes_meet_across_the_date_line_and_the_pole_and_not_through_the_earth():
    box = Shape.of([(-5, 175), (5, 175), (5, -175), (-5, -175)], is_closed=True)
    cap = Shape.of([(80, east) for east in (0, 90, 180, -90)], is_closed=True)
    assert box.meets(Shape.of([(0, 180)]))
    assert box.meets(Shape.of([(0, 160), (0, -160)]))
    assert cap.meets(Shape.of([(90, 0)]))
    assert [box.meets(Shape.of([(0, 174)], km)) for km in (105, 115)] == [False, True]
    assert not any(one.meets(Shape.of([(-89, 0), (0, 0), (0, 100)])) for one in (box, cap))


def test_a_real_notam_is_cut_down_by_paths_a_mask_and_stripping():
    content = MessageContent("N", text := file("DN_RWY.CLS_1").read_text())
    by_path, _ = filters.projected(
        content,
        checked(
            xpath=["//event:NOTAM[event:type='N']/event:text", "//nowhere:x"],
            strip=["comments", "empty"],
        ),
    )
    mask = """<_><hasMember><Event><timeSlice><_><notification><NOTAM><text/>
        </NOTAM></notification></_></timeSlice></Event></hasMember></_>"""
    by_mask, steps = filters.projected(content, checked(mask=mask, strip=["comments", "empty"]))
    assert by_path == by_mask
    assert ("closed" in by_path.lower(), "Copyright" in by_path, len(by_path) < 2000) == (
        True,
        False,
        True,
    )
    assert steps == [
        "kept what the client's mask has",
        "stripped comments",
        "stripped empty elements",
    ]
    stripped, _ = filters.projected(content, checked(strip=["comments", "empty", "nil"]))
    assert len(stripped) < 0.6 * len(text)
    assert (MessageContent("N", stripped).validity, MessageContent("N", stripped).extent) == (
        content.validity,
        content.extent,
    )


def test_a_trend_is_within_each_source():
    samples = [(0, "a", 10), (10, "a", 11), (20, "b", 50), (30, "b", 51)]
    assert summary_statistics(samples)["trend_per_s"] == 0.1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"priority": 10}, "from 0 to 9"),
        ({"links": ["vhf"]}, "not one of wifi"),
        ({"compression": {"wifi": "zstd:none"}}, "not one of none, gzip, zstd"),
        ({"area": [[0, 0], [1, 1], [95, 0]]}, r"\[latitude, longitude\]"),
        ({"corridor": [[0, 0]]}, "go together"),
        ({"issued": ["yesterday", None]}, "neither ISO 8601"),
        ({"mask": "<a>"}, "not an XML document"),
        *(
            ({"xpath": [one]}, "not a path")
            for one in (
                "//*[count(//*) > 1]",
                "//a[following::b]",
                "//a[b and /c]",
                "count(/a)",
                "//a/@b",
            )
        ),
        ({"xpath": ["//a[b =]"]}, "not XPath"),
        ({"xpath": ["//a[nothing(1)]"]}, "not XPath"),
    ],
)
def test_a_bad_rule_is_named(settings, cause):
    with pytest.raises(ValueError, match=f"rule 1: .*{cause}"):
        checked(**settings)
