"""The trie and `covers`, against a matcher that is too simple to be wrong."""

import functools
import itertools
import re
import runpy
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import odsbus
from odsbus._protocol.subject_trie import Trie
from odsbus._protocol.subjects import covers, literal_prefix
from tests import needs


def joined(tokens, most):
    lengths = range(1, most + 1)
    return [b".".join(one) for n in lengths for one in itertools.product(tokens, repeat=n)]


PATTERNS = [one for one in joined([b"a", b"ab", b"_a", b"*", b">"], 3) if b">." not in one]
# With tokens that no pattern names, and longer than any pattern.
SUBJECTS = joined([b"a", b"ab", b"_a", b"z", b"_z"], 4)


@functools.cache
def matched_by(pattern):
    expression = pattern.replace(b".", rb"\.").replace(b"*", b"[^.]+").replace(b">", b".+")
    if pattern[:1] in b"*>":
        expression = b"(?!_)" + expression
    return frozenset(filter(re.compile(expression).fullmatch, SUBJECTS))


@pytest.mark.parametrize(
    ("pattern", "subject", "expected"),
    [
        (b"a.>", b"a", False),
        (b"a.>", b"a.b", True),
        (b"a.>", b"a.b.c", True),
        (b"a.*", b"a", False),
        (b"a.*", b"a.b.c", False),
        (b"a", b"A", False),
        (b"a", b"ab", False),
        (b">", b"_ODS.up", False),
        (b"*.up", b"_ODS.up", False),
        (b"_ODS.>", b"_ODS.up", True),
        (b"a.*", b"a._b", True),
    ],
)
def test_the_edges_of_wildcards(pattern, subject, expected):
    trie = Trie()
    trie.add(pattern, "item")
    assert trie.match(subject) == ["item"] * expected
    assert covers(pattern, subject) is expected


def test_every_pattern_at_once_matches_as_each_does_alone():
    trie = Trie()
    for pattern in PATTERNS:
        trie.add(pattern, pattern)
    for subject in SUBJECTS:
        expected = sorted(pattern for pattern in PATTERNS if subject in matched_by(pattern))
        assert sorted(trie.match(subject)) == expected
        assert sorted(pattern for pattern in PATTERNS if covers(pattern, subject)) == expected
        assert all(subject.startswith(literal_prefix(pattern)) for pattern in expected)


def test_a_pattern_covers_another_if_it_matches_all_that_the_other_does():
    for wide, narrow in itertools.product(PATTERNS, repeat=2):
        assert covers(wide, narrow) == (matched_by(wide) >= matched_by(narrow)), (wide, narrow)


entries = st.tuples(st.sampled_from(PATTERNS), st.integers(0, 1))


@given(st.lists(entries, min_size=1, max_size=12), st.randoms(use_true_random=False))
def test_the_trie_follows_additions_and_removals_and_ends_empty(pool, rng):
    trie, filed = Trie(), set()
    probes = [min(matched_by(pattern)) for pattern, _ in pool] + SUBJECTS[::97]

    def toggle(entry):
        (trie.remove if entry in filed else trie.add)(entry[0], entry)
        filed.symmetric_difference_update([entry])
        assert bool(trie) == bool(filed)  # An empty trie has no branch left.
        for subject in probes:
            expected = sorted(one for one in filed if subject in matched_by(one[0]))
            assert sorted(trie.match(subject)) == expected

    for entry in pool + [rng.choice(pool) for _ in pool]:
        toggle(entry)
    for entry in sorted(filed):
        toggle(entry)


def test_an_item_is_filed_once_and_only_what_is_filed_can_be_removed():
    trie = Trie()
    trie.add(b"a.b", 1)
    trie.add(b"a.b", 1)
    for pattern, item in ((b"a.b", 2), (b"a", 1), (b"a.*", 1), (b"a.b.c", 1)):
        with pytest.raises(KeyError):
            trie.remove(pattern, item)
    assert trie.match(b"a.b") == [1]
    trie.remove(b"a.b", 1)
    assert not trie


@pytest.mark.parametrize("pattern", [b"a.>", b".".join([b"*"] * 12)])
def test_wildcards_in_a_subject_from_a_peer_do_not_multiply_the_matches(pattern):
    trie = Trie()
    trie.add(pattern, 1)
    assert trie.match(pattern) == [1]


def lines_run(function, *arguments):
    count, previous = 0, sys.gettrace()

    def trace(frame, event, _):
        nonlocal count
        count += event == "line"
        return trace

    sys.settrace(trace)
    try:
        result = function(*arguments)
    finally:
        sys.settrace(previous)
    return result, count


def test_patterns_that_do_not_match_add_no_work():
    """Compiled code cannot be traced, so this counts the lines that its source runs, uncompiled."""
    needs.module("cython")
    trie = runpy.run_path(Path(odsbus.__file__).parent / "_protocol/subject_trie.py")["Trie"]()
    shapes = [b"n%d.>", b"WX.n%d.wind", b"WX.EDDF.n%d", b"*.*.n%d", b"WX.*.wind.n%d"]
    trie.add(b"WX.*.wind", "wanted")
    measured = []
    for numbers in (range(5), range(5, 100_000)):
        for number in numbers:
            trie.add(shapes[number % 5] % number, number)
        measured.append(lines_run(trie.match, b"WX.EDDF.wind"))
    (found, few), (found_among_many, many) = measured
    assert found == found_among_many == ["wanted"]
    assert many == few > 10
