"""Rules that users write: their options, their faults, and what they cost."""

import pytest

from odsbus.daemons.monitor.evaluation import queries
from odsbus.daemons.monitor.scheduler import CycleScheduler
from tests.monitor.helpers import (
    T0,
    by_rule,
    flight,
    in_order,
    invoke,
    opened,
    own_alerts,
    periods,
    saved,
    tracks_file,
)

GOOD = "CREATE VIEW good AS SELECT aircraft FROM tracks;\n"


def signals(text, name="aaaaa1", every=4):
    """A report for each letter, which is its callsign. A space is silence."""
    reports = flight(name, 0, 0, 5000, 90, 200, (every * len(text), 0), every=every)
    return [
        one._replace(callsign=letter)
        for one, letter in zip(reports, text, strict=True)
        if letter != " "
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "text", "every", "expected"),
    [
        ("confirm = 1", ".x.xx.", 4, [(4, 4), (12, 16)]),
        ("confirm = 3", ".xx.xxx.x", 4, [(16, 24)]),
        (
            "confirm = 2",
            ".x..xx.",
            20,
            [(80, 100)],
        ),  # One report counts once, however long it stands.
        ("confirm = 3", "xxx", 44, [(0, 88)]),
        ("ttl = 8", "x..x...x", 4, [(0, 12), (28, 28)]),
        ("lasting = 12", "xxx.xxxx.", 4, [(16, 28)]),
        ("confirm = 1", "xx" + " " * 12 + "xx", 4, [(0, 60)]),
        ("confirm = 1", "xx" + " " * 16 + "xx", 4, [(0, 4), (72, 76)]),
    ],
)
def test_noise_neither_raises_nor_clears(tmp_path, options, text, every, expected):
    rule = f"CREATE VIEW mine WITH ({options}) AS SELECT aircraft FROM tracks WHERE callsign = 'x'"
    found = own_alerts(tmp_path, rule, signals(text, every=every))
    assert [period[1:] for period in periods(found)] == expected


def test_a_silent_track_raises_nothing_new_and_its_alert_says_so(tmp_path):
    rule = f"""CREATE VIEW mine AS SELECT aircraft || (now > {T0 + 40}) AS key, aircraft FROM tracks
               WHERE callsign = 'x'"""
    frozen = signals("x" * 20, "aaaaa2")
    frozen = [one._replace(latitude=0, longitude=0) for one in frozen]  # A receiver repeats it.
    found = own_alerts(tmp_path, rule, signals("xx"), frozen, signals("." * 30, "aaaaa3"))
    assert [(one["key"], one["stale"]) for one in found] == [
        ("aaaaa1false", True),
        ("aaaaa2false", True),
    ]


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("a b", "aabb.ab", [(4, 8), (20, 24)]),
        ("a{2,} b? c+", "abcc.aaabccc.aac", [(24, 44), (52, 60)]),
        ("a (b|c){2,3} d", "abdabcdabcbcd", [(12, 24)]),
        ("a b* c", "abbbbbbbbbbbc", []),  # It takes too long.
        ("a b", "a-b", [(0, 8)]),  # A null step is passed over.
    ],
)
def test_a_sequence_is_matched_for_each_aircraft(tmp_path, pattern, text, expected):
    rule = f"""CREATE VIEW mine WITH (pattern = '{pattern}', within = 40) AS
        SELECT aircraft, nullif(callsign, '~') AS step, if(callsign = 'a', 7, NULL) AS n
        FROM tracks"""
    found = own_alerts(
        tmp_path, rule, signals(text.replace("-", "~")), signals("b" * len(text), "aaaaa2")
    )
    assert periods(found) == [("aaaaa1", *one) for one in expected]
    assert all(one["n"] == 7 for one in found)


def test_history_and_other_rules_can_be_read_and_a_shipped_macro_replaced(tmp_path):
    rules = """
        create macro separation_km() as 20;
        CREATE VIEW mine WITH (peak = 'max(reports)') AS -- a ; in a comment
        SELECT e.aircraft, count(*) AS reports, 'it''s; text' AS "Note",
            [1.5] AS list, DATE '2026-03-05' AS day
        FROM encounter e JOIN history h ON h.aircraft = e.aircraft[1] /* and ;
        CREATE VIEW here */ GROUP BY ALL"""
    pair = [flight(f"aaaaa{n}", 0.1 * n, 0, 5000, 90, 200, (200, 0)) for n in (1, 2)]
    [alert] = own_alerts(tmp_path, rules, *pair)
    assert (alert["reports"], alert["note"], alert["list"], alert["day"]) == (
        30,
        "it's; text",
        ["1.5"],
        "2026-03-05",
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "line", "cause"),
    [
        ("CREATE VIEW bad AS\nSELECT aircraft\nFROM FROM tracks;", 4, "syntax error"),
        ("CREATE VIEW bad AS\nSELECT 'ééééééééééééé' AS key,\nheight\nFROM tracks", 4, "height"),
        ("CREATE VIEW bad AS SELECT aircraft\nFROM traks;", 3, "no table or view 'traks'"),
        ("CREATE VIEW bad AS SELECT aircraft FROM tracks WHERE callsign = 'x;", 2, "unterminated"),
        ("CREATE VIEW bad AS SELECT callsign FROM tracks", 2, "needs a column aircraft or key"),
        ("CREATE VIEW bad AS SELECT aircraft, 1 + 1 FROM tracks", 2, "plain name"),
        ("CREATE VIEW bad AS SELECT aircraft FROM bad", 2, "in a circle"),
        ("CREATE VIEW bad WITH (tll = 3) AS FROM tracks", 2, "is no option"),
        ("CREATE VIEW bad WITH (confirm = 0) AS FROM tracks", 2, "confirm is a whole number"),
        ("CREATE VIEW bad WITH (pattern = 'a{') AS FROM tracks", 2, "cannot be read"),
        ("CREATE VIEW bad WITH (groups = clique) AS FROM tracks", 2, "a pair in each row"),
        (
            "CREATE VIEW bad WITH (peak = 'min(callsign)') AS FROM tracks",
            2,
            "no such column of numbers",
        ),
        ("CREATE VIEW bad WITH (predict = nothing)", 2, "no view 'nothing'"),
        (
            "CREATE VIEW bad WITH (predict = good, altitude_ft = 'feet')",
            2,
            "method for altitude_ft",
        ),
        ("CREATE VIEW tracks AS SELECT 1 AS key", 2, "a table of the monitor"),
        ("CREATE VIEW good AS SELECT 1 AS key", 2, "line 1 has that name"),
        ("CREATE VIEW bad AS SELECT aircraft FROM main.tracks", 2, "without a schema"),
        ("CREATE MACRO round(x) AS x", 2, "a function of SQL"),
        (
            "CREATE VIEW bad WITH (alerts = false) AS SELECT union_value(a := 1) AS u FROM clock",
            2,
            "type cannot be used",
        ),
        ("DROP TABLE airports;", 2, "starts with CREATE VIEW"),
        ("CREATE VIEW bad AS DELETE FROM airports", 2, "one SELECT"),
        ("CREATE VIEW bad AS SELECT content AS key FROM read_text('{secret}')", 2, "disabled"),
        ("CREATE MACRO bad(x) AS\nx + y", 3, "y"),
        (
            "CREATE VIEW bad AS SELECT aircraft, callsign::INT AS n FROM tracks",
            2,
            "Could not convert",
        ),
        ("CREATE VIEW bad AS SELECT NULL AS key FROM tracks", 2, "key is null"),
        (
            "CREATE VIEW bad AS SELECT sum(hash(range, now)) AS key FROM clock, range(1e12::INT8)",
            2,
            "took over",
        ),
    ],
)
def test_a_bad_rule_is_named_with_its_line_and_stops_no_other(
    tmp_path, monkeypatch, statement, line, cause
):
    if cause == "took over":
        monkeypatch.setattr(queries, "MAX_SECONDS", 0.5)
    statement = statement.replace("{secret}", str(saved(tmp_path, "secret", "text")))
    rules = saved(tmp_path, "my.sql", f"{GOOD}{statement}\n{GOOD.replace('good', 'later')}")
    result = invoke(tracks_file(tmp_path, signals("x")), "--rules", rules, "--json")
    [complaint, _] = [one for one in result.stderr.splitlines() if not one.startswith("not run ")]
    assert complaint.startswith(f"{rules}:{line}: ")
    assert cause in complaint
    assert (result.exit_code, set(by_rule(result))) == (1, {"good", "later"})


def test_a_rule_that_fails_for_a_while_keeps_its_alerts_and_so_do_its_readers(tmp_path):
    rules = """CREATE VIEW frail AS SELECT aircraft FROM tracks WHERE callsign::INT > 0;
               CREATE VIEW reader AS FROM frail"""
    path = tracks_file(tmp_path, signals("111x1110"))
    result = invoke(path, "--rules", saved(tmp_path, "my.sql", rules), "--json")
    assert result.exit_code == 1
    assert (
        periods(by_rule(result)["frail"])
        == periods(by_rule(result)["reader"])
        == [("aaaaa1", 0, 24)]
    )


def test_shared_views_run_once_and_costly_ones_only_for_candidates(tmp_path):
    rules = """
        CREATE VIEW cheap WITH (alerts = false) AS SELECT aircraft FROM tracks WHERE callsign = 'x';
        CREATE VIEW all_of_it WITH (alerts = false) AS FROM history;
        CREATE VIEW one AS SELECT aircraft FROM cheap JOIN all_of_it USING (aircraft);
        CREATE VIEW other AS SELECT count(*) AS key FROM cheap;
        CREATE VIEW costly WITH (among = cheap) AS
            SELECT 1 AS key, list(DISTINCT aircraft) AS seen FROM history GROUP BY 1;
    """
    results = []
    with opened(tmp_path, rules, only=("one", "other", "costly")) as monitor:
        scheduler = CycleScheduler(monitor.engine, 4, results.append)
        for report in in_order(signals("..xx"), signals("....", "aaaaa2")):
            scheduler.take(report)
            scheduler.flush()
    ran = [
        {name: one.queries for name, one in result.outcomes.items() if one.queries}
        for result in results
    ]
    assert ran[0] == {"cheap": 1, "other": 1}
    assert ran[2] == dict.fromkeys(("cheap", "all_of_it", "one", "other", "costly"), 1)
    assert [one.values for one in results[2].outcomes["costly"].changed] == [(["aaaaa1"],)]


def test_macros_come_in_any_order_and_a_taken_name_is_pointed_out(tmp_path):
    rules = """CREATE MACRO separation_ft() AS thousands(2); CREATE MACRO thousands(n) AS n * 1000;
               CREATE VIEW progress AS SELECT aircraft FROM tracks"""
    pair = [flight(f"aaaaa{n}", 0, 0, 35_000 + 1500 * n, 90, 200, (20, 0)) for n in (0, 1)]
    result = invoke(
        tracks_file(tmp_path, *pair), "--rules", saved(tmp_path, "my.sql", rules), "--json"
    )
    assert len(by_rule(result)["encounter"]) == 1
    assert "my.sql:2 replaces progress" in result.stderr


def test_a_window_outlasts_a_typo_and_a_count_is_held_while_tracks_are_stale_on_the_bus(tmp_path):
    rules = """CREATE VIEW seen WITH (alerts = false, ttl = 99) AS
               SELECT callsign AS key FROM tracks;
               CREATE VIEW mine AS SELECT 1 AS key, count(*) AS n FROM seen HAVING n > 0"""
    with opened(tmp_path, rules, only=("mine",)) as monitor:
        scheduler, reports = (
            CycleScheduler(monitor.engine, 4, lambda _: None),
            iter(signals("abcddd")),
        )
        for text in rules, rules.replace("callsign", "typo"), rules:
            saved(tmp_path, "rules.sql", text + " " * int(scheduler.next > 0))
            assert [monitor.follow_files(scheduler.flush) for _ in range(2)][-1] in (None, [])
            scheduler.take(next(reports))
            scheduler.take(next(reports))
            scheduler.end_cycle()
            scheduler.flush()
        [alert] = monitor.engine.rules["mine"].alert_set.raised.values()
        assert (alert.values, alert.stale) == ((3,), False)  # All but the one in the typo's time.
        scheduler.tracker.stale_on_bus.add("aaaaa1")
        scheduler.advance(T0 + 200)
        scheduler.flush()
        assert (alert.stale, alert.has_ended) == (True, False)
