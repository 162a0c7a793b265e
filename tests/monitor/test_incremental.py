"""The engine against naive recomputations from the whole past."""

import itertools
import random
import re
from contextlib import closing

import duckdb
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odsbus.daemons.monitor.airspace.tables import AirspaceFiles, AirspaceTables
from odsbus.daemons.monitor.evaluation.engine import RuleEngine
from odsbus.daemons.monitor.evaluation.group_matcher import GroupMatcher
from odsbus.daemons.monitor.evaluation.pattern_matcher import PatternMatcher
from odsbus.daemons.monitor.language.options import ViewOptions, read_options
from odsbus.daemons.monitor.language.statements import split
from odsbus.daemons.monitor.scheduler import CycleScheduler
from odsbus.daemons.monitor.settings import Monitor, MonitorSettings
from odsbus.daemons.monitor.tracking.batch import CycleBatch
from odsbus.daemons.monitor.tracking.tracker import Cycle, Tracker
from tests.monitor.helpers import T0, airport_options, arrival, flight, in_order, saved, square

# Each gives a key, an aircraft and a number. A later one may read an earlier one.
QUERIES = {
    "fast": "SELECT aircraft, aircraft, groundspeed_kt FROM tracks WHERE groundspeed_kt > 200",
    "alone": """SELECT aircraft, aircraft, 0 FROM tracks
                WHERE aircraft NOT IN (SELECT aircraft FROM fast)""",
    "counted": "SELECT 'all', NULL, count(*) FROM fast HAVING count(*) <> 1",
    "first": """SELECT 'first', aircraft, now - start FROM fast, clock
                ORDER BY n DESC, aircraft LIMIT 1""",
    "faster": """SELECT aircraft, aircraft, avg(h.groundspeed_kt)
                 FROM history h JOIN tracks t USING (aircraft)
                 GROUP BY ALL HAVING max(t.groundspeed_kt) > min(h.groundspeed_kt) + 100""",
    "either": """SELECT aircraft, aircraft, rank() OVER (ORDER BY fast.n NULLS LAST)
                 FROM fast FULL JOIN faster USING (aircraft)""",
}
STEADYING = st.tuples(
    st.integers(1, 3), st.sampled_from([0, 4, 20]), st.sampled_from([0, 0, 8]), st.booleans()
)
REPORTS = st.lists(
    st.tuples(
        st.sampled_from("abc"),
        st.sampled_from([0, 1, 3, 4, 4, 9, 33, 70]),
        st.sampled_from([100, 250, 300]),
    ),
    min_size=8,
    max_size=30,
)


def selected(query):
    return f"SELECT k AS key, a::VARCHAR AS aircraft, v::DOUBLE AS n FROM ({query}) AS q(k, a, v)"


def naive_alert(key, cycles, answers, confirm, ttl, lasting, alerts):
    """The states of one key in all cycles: None, or its aircraft, start, number and staleness."""
    states, state, streak, seen = [], None, [], None
    for cycle, answer in zip(cycles, answers, strict=True):
        name, number = answer.get(key, (None, None))
        holds = key in answer and name not in cycle.stale
        waits = streak and not holds and streak[-1][1] in cycle.stale
        streak = [] if state else [*streak, (cycle, name)] if holds else streak if waits else []
        count = sum(
            at == 0
            or not before
            or before != name
            or before in one.fresh
            or before not in one.known
            for at, ((one, name), (_, before)) in enumerate(
                zip(streak, streak[:1] + streak, strict=False)
            )
        )
        if holds and (state or (count >= confirm and cycle.now - streak[0][0].now >= lasting)):
            state, seen = (name, state[1] if state else streak[0][0].now, number, False), cycle.now
        elif state and alerts and state[0] and state[0] not in cycle.known:
            state = None
        elif state and alerts and state[0] in cycle.stale:
            state = (*state[:3], True)
        elif state and state[3]:
            state, seen = ttl and (*state[:3], False), cycle.now
        elif state and cycle.now - seen > ttl:
            state = None
        states.append(state or None)
    return states


def naive(reports, times, steadying):
    """Every cycle's tracks from all reports so far, and every rule's answers from those."""
    cycles, tables = [], []
    for now in times:
        tracker = Tracker()
        for time in times[: times.index(now) + 1]:
            for report in reports:
                if time - 4 < report.time <= time:
                    tracker.take(report)
            cycle = tracker.end_cycle(time)
        cycles.append(cycle)
        tables.append(
            {"tracks": CycleBatch.of([cycle]).tracks.table, "clock": pa.table({"now": [now]})}
        )
        past = [
            one["tracks"].filter(
                pa.array([name in then.fresh for name in then.aircraft], pa.bool_())
            )
            for then, one in zip(cycles, tables, strict=True)
            if then.now > now - 120
        ]
        tables[-1]["history"] = pa.concat_tables(past)
    schema = pa.schema(
        {"key": pa.string(), "aircraft": pa.string(), "start": pa.float64(), "n": pa.float64()}
    )
    found = {}
    with duckdb.connect(config={"threads": 1}) as database:
        for (rule, query), options in zip(QUERIES.items(), steadying, strict=True):
            answers = []
            for one in tables:
                for name, table in one.items():
                    if re.search(rf"\b{name}\b", query):
                        database.register(name, table)
                answers.append(
                    {key: rest for key, *rest in database.execute(selected(query)).fetchall()}
                )
            keys = {key for answer in answers for key in answer}
            states = {key: naive_alert(key, cycles, answers, *options) for key in keys}
            found[rule] = [
                {key: one[at] for key, one in states.items() if one[at]} for at in range(len(times))
            ]
            for one, raised in zip(tables, found[rule], strict=True):
                rows = [
                    dict(zip(schema.names, (key, *state), strict=False))
                    for key, state in raised.items()
                ]
                one[rule] = pa.Table.from_pylist(rows, schema)
    return found


@pytest.mark.slow
@settings(max_examples=12)
@given(
    REPORTS,
    st.tuples(*[STEADYING] * len(QUERIES)),
    st.lists(st.integers(1, 12), min_size=1, max_size=4),
)
def test_batches_of_any_size_equal_a_full_recomputation(steps, steadying, sizes):
    reports, time = [], T0
    for name, pause, knots in steps:
        time = min(time + pause, T0 + 200)
        reports.append(flight(name, 0, (time - T0) / 1000, 5000, 90, knots, (4, 0), start=time)[0])
    times = list(range(T0, time + 8, 4))
    text = "".join(
        f"CREATE VIEW {rule} WITH (confirm = {confirm}, ttl = {ttl}, lasting = {lasting}, "
        f"alerts = {alerts}) AS {selected(query)};"
        for (rule, query), (confirm, ttl, lasting, alerts) in zip(
            QUERIES.items(), steadying, strict=True
        )
        for alerts in [alerts or not ttl]
    )
    text += "".join(
        f"CREATE VIEW shown_{rule} AS SELECT key, aircraft AS name, start AS since, n FROM {rule};"
        for rule in QUERIES
    )
    expected = naive(reports, times, [(*one[:3], one[3] or not one[1]) for one in steadying])
    with closing(
        RuleEngine(split(text, "rules"), AirspaceTables(AirspaceFiles(), 4), lambda _: True)
    ) as engine:
        assert engine.catalog.faults == []
        tracker, done = Tracker(), 0
        for size in itertools.cycle(sizes):
            if done == len(times):
                break
            cycles = []
            for now in times[done : done + size]:
                for report in [one for one in reports if now - 4 < one.time <= now]:
                    tracker.take(report)
                cycles.append(tracker.end_cycle(now))
            outcomes = engine.evaluate(cycles).outcomes
            done += len(cycles)
            assert not any(one.unanswered for one in outcomes.values())
            for rule, states in expected.items():
                shown = {
                    key: one.values
                    for key, one in engine.rules[f"shown_{rule}"].alert_set.raised.items()
                }
                assert shown == {
                    key: pytest.approx(one[:3]) for key, one in states[done - 1].items()
                }
                if rule in engine.rules:
                    stale = {
                        key for key, one in engine.rules[rule].alert_set.raised.items() if one.stale
                    }
                    assert stale == {key for key, one in states[done - 1].items() if one[3]}


@pytest.mark.slow
def test_the_shipped_rules_give_the_same_in_one_batch_as_cycle_by_cycle(tmp_path):
    rng = random.Random(3)
    flights = [
        arrival(f"a{n}", (160, -743), (60, 1800 * (n % 2)), start=T0 + 30 * n) for n in range(3)
    ]
    flights += [flight("b", 50, 8, 300, 90, 20, (20, 0), (100, 2000, 160))]
    for number in range(25):
        legs = [(60, rng.choice([0, 1500, -1500, -8000])) for _ in range(rng.randrange(1, 5))]
        place = (
            rng.uniform(50, 50.2),
            rng.uniform(8, 8.2),
            rng.uniform(28_000, 33_000),
            rng.uniform(0, 360),
        )
        flights.append(flight(f"c{number}", *place, 200, *legs, every=rng.choice([1, 5, 10])))
    route = [{"latitude": 50, "longitude": east} for east in (5, 8, 12)]
    plans = [
        {
            "callsign": one[0].callsign,
            "destination": "CCCC",
            "departure_time": T0 - 999,
            "arrival_time": T0,
            "route": route,
        }
        for one in flights
    ]
    zones = saved(tmp_path, "zones.json", square("z", 8, 50, 8.1, 50.1))
    files = AirspaceFiles(
        *airport_options(tmp_path)[1::2], (zones,), (saved(tmp_path, "plans.json", plans),)
    )
    rules = saved(tmp_path, "rules.sql", "CREATE VIEW soon WITH (predict = zone, count = 2)")

    def alerts(is_live):
        results = []
        with closing(Monitor(MonitorSettings(files, (rules,)))) as monitor:
            cycles = CycleScheduler(monitor.engine, 4, results.append)
            for report in in_order(*flights):
                cycles.take(report)
                if is_live:
                    cycles.flush()
            cycles.flush()
            assert not any(one.unanswered for result in results for one in result.outcomes.values())
        changes = {one.alert: one.view.name for result in results for one in result.changes}
        return sorted(
            (rule, one.key, one.start, one.end, one.values, one.stale, one.has_ended)
            for one, rule in changes.items()
        )

    together = alerts(is_live=False)
    assert together == alerts(is_live=True)
    assert len({one[0] for one in together}) >= 14


NAMES = "abcde"
PAIRS = st.sets(st.sampled_from(list(itertools.combinations(NAMES, 2))))


def cycle_at(now):
    return Cycle(now, [], [], b"", NAMES, (), NAMES)


@given(
    st.lists(PAIRS, max_size=8),
    st.sampled_from(["clique", "connected"]),
    st.integers(2, 3),
    st.integers(0, 3),
)
def test_groups_equal_a_search_of_all_sets_over_all_the_past(graphs, kind, size, lasting):
    def is_group(members, pairs):
        if kind == "clique":
            return set(itertools.combinations(members, 2)) <= pairs
        reached = {members[0]}
        for _ in NAMES:
            reached |= {name for pair in pairs if reached & set(pair) for name in pair}
        return reached >= set(members)

    groups = GroupMatcher(ViewOptions(groups=kind, size=size, lasting=lasting))
    for now, pairs in enumerate(graphs):
        rows = groups.step(cycle_at(now), [("-".join(pair), pair, ()) for pair in pairs])
        old = {}
        for members in [
            one for count in range(size, 6) for one in itertools.combinations(NAMES, count)
        ]:
            age = [*(is_group(members, one) for one in graphs[now::-1]), False].index(False)
            if age > lasting:
                old[members] = now - age + 1
        expected = {
            one: start
            for one, start in old.items()
            if not any(set(one) < set(other) for other in old)
        }
        assert {aircraft: groups.starts[key] for key, aircraft, _ in rows} == expected


ELEMENT = st.tuples(
    st.sampled_from(["a", "b", "c", "(a|b)"]),
    st.sampled_from(["", "?", "*", "+", "{2}", "{1,3}", "{2,}"]),
)


@given(
    st.lists(ELEMENT, max_size=3),
    st.lists(ELEMENT, max_size=2),
    st.text("abc", max_size=14),
    st.integers(1, 8),
)
def test_sequences_equal_a_regular_expression_over_all_the_past(before, after, text, within):
    pattern = " ".join(map("".join, [*before, ("b", ""), *after]))
    sequences = PatternMatcher(read_options(f"pattern = '{pattern}', within = {within}"))
    for now, letter in enumerate(text):
        sequences.step(cycle_at(now), [("a", ("a",), (letter,))])
        starts = [
            at
            for at in range(max(0, now - within), now + 1)
            if re.fullmatch(pattern, text[at : now + 1], re.X)
        ]
        assert sequences.starts.get("a") == max(starts, default=None)
