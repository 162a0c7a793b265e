"""The derivation engine's order, stalls and windows, on virtual time."""

import itertools
import json
from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

from odsbus.daemons.derive import engine, working_set
from odsbus.daemons.derive.store import StoredInput
from odsbus.derive import Missing, Rules


@dataclass
class Log:
    seen: list = field(default_factory=list)


@dataclass
class Total:
    count: int = 0


class Rig:
    """Each input's `do` names what the rule does besides noting its number."""

    def __init__(self, **options):
        self.rules = Rules("test", "ATL")
        self.source = self.rules.source("s", Log, key="k", sequence="n", taps=["t"], **options)
        self.source.rule()(self._note)
        self.now, self.is_mended, self.table, self.messages = 100.0, False, {}, []
        self._ids, self._inputs = itertools.count(1), {}
        self.restart()

    def _note(self, log, event):
        log.state.seen.append(event.sequence)
        log.show(f"LOG.{log.key}", {"last": event.sequence})
        log.publish("seen", [log.key, event.sequence])
        if "do" in event.value and not self.is_mended:
            exec(event.value["do"], {"log": log, "Total": Total})

    def restart(self):
        def fetch(kind, keys):
            return [self.table[kind, key] for key in keys if (kind, key) in self.table]

        self.set = working_set.WorkingSet(fetch, keep_s=1000)
        self.set.load([row for row in self.table.values() if row[5]])
        self.engine, self.rejected = engine.DerivationEngine(self.rules, self.set), []
        self.engine.take(list(self._inputs.values()), self.now, self.now)
        self._commit()

    def feed(self, *values):
        texts = [one if isinstance(one, str) else json.dumps(one) for one in values]
        inputs = [StoredInput(next(self._ids), self.now, "s", "t", text) for text in texts]
        self._inputs |= {one.id: one for one in inputs}
        self.engine.take(inputs, self.now, self.now)
        self._commit()

    def wait(self, seconds):
        self.now += seconds
        self.engine.check_stalls(self.now, self.now)
        for name in [name for name, row in self.table.items() if (row[6] or 1e99) <= self.now]:
            self.set.mark_changed(self.set.get(name))
        self._commit()

    def _commit(self):
        rows, forgotten, _ = self.set.collect_changes(self.now)
        self.table |= {row[:2]: row for row in rows}
        for name in forgotten:
            del self.table[name]
        for number in self.engine.finished:
            del self._inputs[number]
        self.messages += [json.loads(value) for _, value in self.engine.messages]
        self.rejected += [reason for _, reason in self.engine.rejected]
        self.engine.finished, self.engine.messages, self.engine.rejected = [], [], []

    def seen(self, key):
        return json.loads(self.table["Log", key][2]).get("seen", [])

    def stale(self):
        return sorted(tag for tag, entries in self.set.showing.items() if entries[0].stale_causes)


def inputs(key, *numbers, **more):
    return [{"k": key, "n": number} | more for number in numbers]


EVERY_INPUT = [one for key in "ab" for one in inputs(key, *range(1, 7))]


@given(st.lists(st.sampled_from([*EVERY_INPUT, "restart", "wait"])), st.permutations(EVERY_INPUT))
def test_any_order_with_doubles_and_restarts_gives_the_sequential_result(early, rest):
    rig = Rig()
    for step in early + rest:
        rig.restart() if step == "restart" else rig.wait(2) if step == "wait" else rig.feed(step)
    for key in "ab":
        assert rig.seen(key) == [n for k, n in rig.messages if k == key] == list(range(1, 7))
    assert (rig.stale(), rig.rejected, rig.engine.stalled, rig._inputs) == ([], [], 0, {})


def test_a_missing_number_stalls_its_instance_alone_and_then_shows():
    rig, asked = Rig(), []
    rig.source.on_missing(lambda log, missing: asked.append((log.key, missing)))
    rig.feed(*inputs("a", 1, do="log.related(Total, 'all').show('TOTAL', {})"))
    rig.feed(*inputs("a", 4), *inputs("b", 2, 1))
    rig.wait(2.9)
    assert (rig.seen("a"), rig.seen("b"), asked, rig.stale()) == ([1], [1, 2], [], [])
    for seconds in (0.1, 3, 5.9):
        rig.wait(seconds)
    assert asked == [("a", Missing(2, 3, tries, None)) for tries in (1, 2)]
    rig.restart()
    assert rig.stale() == ["LOG.a", "TOTAL"]
    rig.feed(*inputs("a", 3, 2))
    assert (rig.seen("a"), rig.stale()) == ([1, 2, 3, 4], [])


def test_the_hook_can_put_the_state_right_and_skip():
    rig = Rig()

    @rig.source.on_missing
    def fetch(log, missing):
        log.state.seen = ["fetched"]
        return [0, "3", 3][missing.tries - 1]

    rig.feed(*inputs("a", 1, 3, 4))
    for seconds in (3, 3):
        rig.wait(seconds)
        assert rig.seen("a") == [1]
    rig.wait(6)
    assert (rig.seen("a"), rig.stale()) == (["fetched", 4], [])
    assert rig.rejected == ["its instance was resynchronised past it"]


def test_a_snapshot_needs_nothing_before_it():
    rig = Rig(is_snapshot=lambda value: "whole" in value)
    rig.feed(*inputs("a", 1, 4, 5), *inputs("a", 4, whole=1), *inputs("a", 2, whole=1))
    assert (rig.seen("a"), rig.engine.stalled) == ([1, 4, 5], 0)


@pytest.mark.parametrize(
    "fault",
    [
        "1 / 0",
        "raise SystemExit('bad input')",
        "log.state.seen.append(2**70)",
        "log.state.seen.append({1})",
        "log.state = None",
        "log.show('bad tag', {})",
        "log.show('X', {'delete': 1})",
        "log.publish('_ODS.x', 1)",
        "log.window(end='soon')",
    ],
)
def test_a_rule_that_fails_has_no_effect_and_loses_nothing(fault, caplog):
    rig = Rig()
    failing = inputs("a", 2, do=f"log.related(Total, 'all').state.count += 1; {fault}")
    rig.feed(*inputs("a", 1), *failing, *failing, *inputs("a", 3), *inputs("b", 1))
    rig.wait(3)
    assert (rig.messages, rig.stale()) == ([["a", 1], ["b", 1]], ["LOG.a"])
    assert ("Total", "all") not in rig.table
    assert ("the state of a" if "log.state" in fault else f"{__file__}:") in caplog.text
    rig.is_mended = True
    rig.restart()
    assert (rig.seen("a"), rig.stale()) == ([1, 2, 3], [])


def test_an_input_that_fails_can_be_sent_again_corrected():
    rig = Rig()
    rig.feed(*inputs("a", 1, do="1 / 0"), *inputs("a", 2), *inputs("a", 1))
    assert (rig.seen("a"), rig.stale(), len(rig.rejected)) == ([1, 2], [], 1)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("{", "not JSON"),
        ("[1]", "no field 'k'"),
        ({"k": "a", "n": "1"}, "not a whole number"),
        ({"k": "a", "n": 0}, "below the source's `first`"),
        ({"k": None, "n": 1}, "the key None"),
    ],
)
def test_an_input_without_a_place_is_rejected_with_the_cause(value, reason):
    rig = Rig()
    rig.feed(value, *inputs("b", 1))
    assert (reason in rig.rejected[0], rig.seen("b"), len(rig.set)) == (True, [1], 1)


def test_an_instance_waits_in_the_store_for_its_window_and_is_forgotten_long_after():
    rig = Rig()
    rig.feed(*inputs("a", 1, do="log.window(110, 120)"))
    rig.feed(*inputs("a", 2))
    assert (len(rig.set), rig.set.showing) == (0, {})
    rig.wait(10)
    assert rig.set.showing["LOG.a"][0].objects == {"LOG.a": {"last": 2}}
    rig.wait(10)
    rig.feed(*inputs("a", 2))
    assert (len(rig.set), rig.set.showing, rig.seen("a")) == (0, {}, [1, 2])
    rig.feed(*inputs("a", 3, do="log.roll_in()"))
    assert list(rig.set.showing) == ["LOG.a"]
    rig.feed(*inputs("a", 4, do="log.roll_out()"))
    rig.wait(999)
    assert (rig.set.showing, len(rig.table)) == ({}, 1)
    rig.wait(1)
    assert rig.table == {}


def test_past_a_bound_inputs_are_rejected_and_others_go_on(monkeypatch):
    monkeypatch.setattr(engine, "MAX_WAITING_EACH", 2)
    monkeypatch.setattr(working_set, "MAX_INSTANCES", 2)
    rig = Rig()
    rig.feed(*inputs("a", 2, 3, 4), *inputs("b", 1), *inputs("c", 1))
    assert rig.rejected == [
        "too many inputs wait for earlier ones",
        "the working set has its 2 instances",
    ]
    rig.feed(*inputs("a", 1))
    rig.wait(3)
    assert (rig.seen("a"), rig.seen("b"), rig.stale()) == ([1, 2], [1], ["LOG.a"])


def test_a_snapshot_that_fails_stalls_its_instance_until_the_rules_are_mended():
    rig = Rig(is_snapshot=lambda value: "do" in value)
    rig.feed(*inputs("a", 1), *inputs("a", 5, do="1 / 0"))
    assert (rig.stale(), rig.rejected) == (["LOG.a"], [])
    rig.is_mended = True
    rig.restart()
    assert (rig.seen("a"), rig.stale()) == ([1, 5], [])


def test_what_is_first_used_during_a_stall_is_stale_too_and_only_until_its_end():
    rig, use = Rig(), "for n in range({}): log.related(Total, n).show(f'T.{{n}}', {{}})"
    rig.feed(*inputs("a", 1, do=use.format(1)), *inputs("a", 4))
    rig.wait(3)
    rig.feed(*inputs("a", 2, do=use.format(150)))
    assert len(rig.stale()) == 151
    rig.feed(*inputs("a", 3))
    assert rig.stale() == []
