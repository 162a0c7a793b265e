"""A small mistake in a rule or in a message is refused, or withholds nothing."""

import pytest

from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.processing import filters, pipeline
from odsbus.daemons.link.rules import MODULES, check_rules
from odsbus.transports.datalink.terms import SessionTerms
from tests.link import samples as s
from tests.link.samples import hour, outcome

PASSES, DOUBT = "passes", "not understood"
NORMAL = s.tags(operationalStatus="NORMAL")
MISTAKES = [
    ({"kinds": ["SIGMET,NOTAM"]}, "each name by itself"),
    ({"kinds": ["TAF SIGMET"]}, "each name by itself"),
    ({"band_ft": [250, 400]}, r"write \[25000, 40000\]"),
    ({"during": [20300304, 20300305]}, "write a date as text"),
    ({"expiry": [0, 3600]}, "write a date as text"),
]


@pytest.mark.parametrize("name", ["during", "issued", "effective", "expiry"])
def test_a_range_that_ends_with_a_date_includes_that_day(name):
    noon = {"issued": hour(36), "valid_from": hour(36), "valid_until": "2030-03-05"}
    assert outcome(noon, **{name: ["2030-03-05", "2030-03-05"]}) == PASSES
    assert outcome(noon, **{name: [0, "2030-03-04"]}) == name
    assert outcome(noon, **{name: [None, "2030-03-05T00:00Z"]}) == name


@pytest.mark.parametrize(
    "fields", [{"valid_until": 20300305}, {"valid_until": 3600}, {"valid_from": 3003040000}]
)
def test_a_number_that_is_not_unix_time_is_not_understood(fields):
    assert outcome(fields, validity="drop") == DOUBT


@pytest.mark.parametrize(
    ("given", "expires"),
    [(3600, None), (0, None), ("soon", None), (hour(2), hour(2)), ("2030-03-04", hour(24))],
)
def test_the_header_expires_counts_only_if_it_is_a_time(given, expires):
    content = MessageContent("N", "text", headers={"expires": given})
    assert pipeline.prepare(content, 0, SessionTerms(), hour(1))[0].expires == expires
    assert pipeline.judge(content, {}, hour(1)).not_understood == (() if expires else ("expires",))


@pytest.mark.parametrize(
    ("own", "wanted", "expected"),
    [
        ("N", "NOTAM", PASSES),
        ("NOTAMR", "NOTAM", PASSES),
        ("RWY.CLS", "NOTAM", PASSES),
        ("SPECI", "METAR", PASSES),
        ("VolcanicAshSIGMET", "SIGMET", PASSES),
        ("WS", "SIGMET", DOUBT),
        ("NOTAM", "RWY.CLS", DOUBT),
        ("RWY.CLS", "Runway", DOUBT),
        ("works", "closure,works", DOUBT),
        ("TAF", "NOTAM", "kinds"),
        ("position", "route", "kinds"),
        ("position", "Runway works", "kinds"),
    ],
)
def test_a_type_in_other_terms_than_the_rule_is_not_dropped(own, wanted, expected):
    assert outcome({"type": own}, kinds=[wanted]) == expected


@pytest.mark.parametrize(("settings", "cause"), MISTAKES)
def test_a_likely_mistake_is_refused_and_in_saved_rules_withholds_nothing(settings, cause):
    with pytest.raises(ValueError, match=cause):
        outcome({}, **settings)
    [rule] = check_rules([{"match": ">", **settings}], MODULES, [], [], is_restored=True)
    for value in s.sigmet(), {"type": "SIGMET", "altitude_ft": 30_000, "valid_from": hour(0)}:
        assert filters.judge(MessageContent("N", value), rule) == filters.Verdict("", (*settings,))


def test_a_band_near_the_ground_is_in_feet():
    assert outcome(s.sigmet(), band_ft=[0, 400]) == "band_ft"


def test_effective_tests_the_start_and_during_what_is_in_force():
    assert outcome(s.notam(), effective=[hour(1), None]) == "effective"
    assert outcome(s.notam(), during=[hour(1), None]) == PASSES


@pytest.mark.parametrize(
    ("value", "at", "expected"),
    [
        (s.notam(s.sheet(), effectiveStart="3003040000", effectiveEnd="3003070000"), 9, PASSES),
        (s.notam(more=s.tags(availability=s.tags(State=s.sheet() + NORMAL))), 12, PASSES),
        (s.notam(s.sheet(excluded=None)), 12, DOUBT),
        (s.notam(s.sheet(startEvent="SR")), 12, DOUBT),
        (s.notam(s.sheet(), effectiveEnd="3003090000"), 80, DOUBT),
        (s.notam(effectiveStart="3003030000"), -5, DOUBT),
    ],
)
def test_unread_timesheets_and_contradicting_times_are_reported(value, at, expected):
    assert outcome(value, during=[hour(at), hour(at)]) == expected
    assert outcome(value, at, validity="drop") == expected
    assert outcome(value, 200, validity="drop") == "expired"
