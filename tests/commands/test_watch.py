import signal

import pytest

from tests.commands.helpers import HOSTILE, HOSTILE_AS_JSON, LEAVE_SCREEN, run, terminal


@pytest.fixture
def owner(host):
    return host.connect()


@pytest.fixture
def flight(owner):
    return owner.domain("FRA").create("FDS.LH224", {"CTD": "12:30", "runway": "25C"})


@pytest.mark.smoke
def test_lines_follow_an_object_through_its_life(host, owner, flight):
    watch = host.command("watch", "FRA")
    assert watch.line() == 'created FDS.LH224 CTD="12:30" runway="25C"'
    assert watch.line() == "synced"
    flight.set("CTD", HOSTILE)
    assert watch.line() == f"changed FDS.LH224 CTD={HOSTILE_AS_JSON}"
    owner.close()
    assert watch.line().startswith("stale FDS.LH224 (")
    assert run(host, "watch", "FRA", "--snapshot").lines[0].startswith("created FDS.LH224 (stale)")
    again = host.connect().domain("FRA").create("FDS.LH224", {"CTD": "13:00"})
    assert watch.line() == 'live FDS.LH224 CTD="13:00"'
    again.delete()
    assert watch.line() == "deleted FDS.LH224 (deleted)"
    host.kill()
    assert watch.line().startswith("gap (")


def test_json_has_only_the_chosen_tags_and_attributes(host, owner, flight):
    owner.domain("FRA").create("RWY.18", {"CTD": None})
    watch = host.command(
        "watch", "FRA", "FDS.>", "--attribute", "CTD", "--attribute", "x", "--json"
    )
    created = {"kind": "created", "tag": "FDS.LH224", "attributes": {"CTD": "12:30"}}
    assert watch.json() == created | {"stale": False}
    assert watch.json() == {"kind": "synced", "missing": []}
    flight.set("runway", "18")
    flight.update({"CTD": "12:44", "runway": "07C"})
    assert watch.line() == '{"kind": "changed", "tag": "FDS.LH224", "attributes": {"CTD": "12:44"}}'


def test_a_snapshot_ends_at_synced(host, flight):
    lines = ['created FDS.LH224 CTD="12:30" runway="25C"', "synced"]
    assert run(host, "watch", "FRA", "--snapshot") == (0, lines, "")
    assert run(host, "watch", "ZRH", "--snapshot") == (0, ["synced"], "")


def test_the_live_table_shows_changes_staleness_and_a_lost_daemon_in_words(host, owner, flight):
    with terminal() as (screen, device):
        watch = host.command("watch", "FRA", stdout=device)
    heading, names, row, *_ = screen.await_frame("in sync", "12:30")
    assert heading.strip() == "in sync  FRA: 1 object"
    assert names.split() == ["tag", "state", "CTD", "runway"]
    assert row.split() == ["FDS.LH224", "live", "12:30", "25C"]
    flight.set("CTD", "12:44")
    screen.await_frame("12:44")
    owner.close()
    row = screen.await_frame("1 STALE")[2]
    assert row.split(None, 4)[:4] == ["FDS.LH224", "STALE", "12:44", "25C"]
    assert row.rstrip().endswith("owner gone")
    host.kill()
    screen.await_frame("NOT IN SYNC")
    watch.signal(signal.SIGINT)
    assert (watch.wait(), watch.stderr) == (130, "")
    assert LEAVE_SCREEN in screen.await_end().raw


def test_the_live_table_says_what_does_not_fit_and_sigterm_gives_the_screen_back(host, owner):
    for number in range(30):
        owner.domain("ZRH").create(f"T.{number:02}", dict.fromkeys("abcdefghij", 123456789))
    with terminal(80, 10) as (screen, device):
        watch = host.command("watch", "ZRH", stdout=device)
    lines = screen.await_frame("30 objects")
    assert len(lines) == 10
    assert lines[2].split() == ["T.00", "live", *["123456789"] * 6]
    assert "not shown: 23 objects (choose with TAGS), 4 columns" in lines[-1]
    watch.signal(signal.SIGTERM)
    assert watch.wait() == 0
    assert LEAVE_SCREEN in screen.await_end().raw


def snapshot_table(host, *words, columns=80):
    with terminal(columns) as (screen, device):
        watch = host.command("watch", *words, "--snapshot", stdout=device)
    assert watch.wait() == 0
    return screen.await_end()


def test_markup_and_escape_sequences_stay_text_in_the_table(host, owner):
    attributes = {"[/red]": "[link=x]:smile:[/]", "escape": "\x1b]0;title\x07\x9b2J"}
    owner.domain("[b]").create("[/tag]", attributes)
    screen = snapshot_table(host, "[b]", columns=100)
    for text in "[b]", "[/tag]", "[/red]", "[link=x]:smile:[/]", r"\u001b]0;title\u0007\u009b2J":
        assert text in screen.text
    assert screen.text.replace("\n", "").isprintable()


def test_numbers_line_up_and_small_ones_are_not_rounded_away(host, owner):
    for tag, x, y in ("A", 46.741153, 35000.0), ("B", 6.5, 1e-7):
        owner.domain("ZRH").create(tag, {"x": x, "y": y})
    rows = snapshot_table(host, "ZRH").text.splitlines()[2:4]
    assert rows == ["A    live   46.74115  35000", "B    live    6.50000  1e-07"]


def test_a_long_tag_does_not_push_staleness_off_the_screen(host, owner):
    owner.domain("FRA").create("X" * 200, {"a": 1}).mark_stale()
    owner.flush()
    assert snapshot_table(host, "FRA").text.splitlines()[2] == "X" * 72 + "…  STALE"


def test_a_dumb_terminal_gets_lines(host, flight, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    assert snapshot_table(host, "FRA").raw.endswith('runway="25C"\nsynced\n')
