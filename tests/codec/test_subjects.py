"""The grammar of subjects, patterns and names."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odsbus._protocol import subjects as subjects

CHECKS = [subjects.check_subject, subjects.check_publishable, subjects.check_pattern]
TOKEN_CHECKS = [subjects.check_domain, subjects.check_attribute]


@pytest.mark.parametrize(
    "text", ["a", "WX.EDDF.wind", "Zürich.✈", "a._b", "$-/:#+", "x" * 255, "é" * 127 + "x"]
)
def test_a_subject_is_also_a_pattern(text):
    assert [check(text) for check in CHECKS] == [text.encode()] * 3


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "is empty"),
        *((text, "empty token") for text in (".", ".a", "a.", "a..b")),
        *((f"a{char}b", "whitespace or a control") for char in " \t\n\0\x1b\x7f\x85\xa0\u2028"),
        ("a\n", "whitespace"),
        ("a\ud800", "bad"),
        ("x" * 256, "255 bytes"),
        ("é" * 128, "255 bytes"),
    ],
    ids=ascii,
)
def test_a_malformed_name_is_refused_with_the_reason(text, reason):
    for check in CHECKS + TOKEN_CHECKS:
        with pytest.raises(ValueError, match=reason):
            check(text)


def accepts(check, text):
    try:
        return check(text) == text.encode()
    except ValueError:
        return False


@settings(max_examples=1000)
@given(
    st.sampled_from(["", "ODS.", "ODS.d.", "x" * 250]),
    st.lists(st.sampled_from([*"a..*>_é \x85\ud800", "modify", "create"]), max_size=6),
)
def test_the_checks_agree_with_the_grammar(start, pieces):
    text = start + "".join(pieces)
    word = r"[^.*>\s\ud800]+"
    fits = len(text.encode(errors="replace")) <= 255
    is_pattern = fits and re.fullmatch(rf"(({word}|\*)\.)*({word}|\*|>)", text) is not None
    is_subject = fits and re.fullmatch(rf"({word}\.)*{word}", text) is not None
    is_reserved = re.match(r"_|ODS\.[^.]+\.(modify|create)\.", text) is not None
    assert accepts(subjects.check_pattern, text) == is_pattern
    assert accepts(subjects.check_subject, text) == is_subject
    assert accepts(subjects.check_publishable, text) == (is_subject and not is_reserved)


@pytest.mark.parametrize("value", [None, b"a", 1, ["a"]])
def test_a_name_must_be_text(value):
    for check in [*CHECKS, *TOKEN_CHECKS, subjects.check_name]:
        with pytest.raises(TypeError, match="must be a str"):
            check(value)


@pytest.mark.parametrize("text", ["*", ">", "a.*", "a.>", "*.b.*", "*.>"])
def test_wildcards_are_for_patterns_only(text):
    assert subjects.check_pattern(text) == text.encode()
    for check in [subjects.check_subject, subjects.check_publishable, *TOKEN_CHECKS]:
        with pytest.raises(ValueError, match="wildcards"):
            check(text)
    with pytest.raises(ValueError, match="wildcards"):
        subjects.object_key("FRA", text)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        *((text, "whole token") for text in ("a.b>", "a*", "*a.b", "**", ">>", "a.*>")),
        *((text, "last token") for text in ("a.>.b", ">.a", ">.>")),
    ],
)
def test_a_misplaced_wildcard_is_refused(text, reason):
    with pytest.raises(ValueError, match=reason):
        subjects.check_pattern(text)
    with pytest.raises(ValueError, match=reason):
        subjects.key_pattern("FRA", text)
    with pytest.raises(ValueError, match="wildcards"):
        subjects.check_publishable(text)


@pytest.mark.parametrize("text", ["_", "_ODS.host.up", "ODS.d.create.t", "ODS.d.modify.t.a"])
def test_the_subjects_of_the_bus_and_of_objects_can_be_heard_but_not_published(text):
    assert subjects.check_pattern(text) == text.encode()
    with pytest.raises(ValueError, match="belong"):
        subjects.check_publishable(text)


@pytest.mark.parametrize("text", ["ODS.d.other.t", "ODS.create.t", "x.ODS.d.create.t"])
def test_subjects_that_only_resemble_those_of_objects_can_be_published(text):
    assert subjects.check_publishable(text) == text.encode()


@pytest.mark.parametrize("name", ["special", "delete"])
def test_two_words_are_not_attribute_names(name):
    assert subjects.check_attribute(name.title()) == name.title().encode()
    with pytest.raises(ValueError, match="use that word"):
        subjects.check_attribute(name)


@pytest.mark.parametrize("check", TOKEN_CHECKS)
def test_domains_and_attribute_names_hold_no_dot(check):
    with pytest.raises(ValueError, match="holds a dot"):
        check("a.b")


def test_the_subjects_of_an_object():
    key = subjects.object_key("FRA", "FDS.LH224")
    assert key == b"FRA.FDS.LH224"
    assert subjects.create_subject(key) == b"ODS.FRA.create.FDS.LH224"
    assert subjects.modify_prefix(key) == b"ODS.FRA.modify.FDS.LH224."
    assert subjects.key_pattern("FRA", "FDS.>") == b"FRA.FDS.>"


def test_the_longest_tag_just_fits_its_longest_fixed_subject():
    assert len(subjects.modify_prefix(subjects.object_key("d", "t" * 234)) + b"special") == 255
    with pytest.raises(ValueError, match="would exceed"):
        subjects.object_key("d", "t" * 235)


def test_the_name_of_a_client_is_printable_text_of_up_to_128_bytes():
    for name in ("Tower 2.west *", "é" * 64):
        assert subjects.check_name(name) == name.encode()
    for name in ("", "a\nb", "\ud800", "é" * 64 + "x"):
        with pytest.raises(ValueError, match="bad name"):
            subjects.check_name(name)
