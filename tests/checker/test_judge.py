"""Each rule of the judge, on small logs that break it and on similar ones that do not."""

import pytest

from tests.checker import call_rules, convergence, judge, message_rules, standby_rules, watch_rules
from tests.checker.logs import Logs, objects
from tests.checker.plan import KINDS, make_plan


@pytest.fixture
def logs():
    return Logs()


ENDS_OF_A_VALUE = {
    "replaced": lambda logs: logs.write(10, "owner", "w2", "w1"),
    "deleted": lambda logs: logs.write(10, "owner", None, "w1"),
    "owner killed": lambda logs: logs.kill(10, "owner"),
    "owner stopped": lambda logs: logs.stop(10, 20, "owner"),
}


@pytest.mark.parametrize("end", ENDS_OF_A_VALUE)
def test_a_value_may_be_live_for_a_lease_after_it_was_its_owners(logs, end):
    logs.write(1, "owner", "w1")
    ENDS_OF_A_VALUE[end](logs)
    logs.sample(13.2, live="w1")
    logs.sample(13.3, stale="w1")
    assert logs.broken(watch_rules.old_values) == []
    logs.sample(13.4, live="w1")
    assert logs.broken(watch_rules.old_values) == ["old value"]


def test_a_process_that_pauses_before_it_logs_causes_no_alarm(logs):
    logs.write(1, "owner", "w1")
    logs.write(2, "owner", "w2", "w1", took=8)
    logs.sample(30, live="w1", before=12)
    assert logs.broken(watch_rules.old_values) == []


def test_a_refused_write_or_a_mixture_of_two_is_never_live(logs):
    logs.write(1, "owner", "w1")
    logs.write(2, "owner", "w2", "w1", error="NotOwner")
    logs.sample(2.5, live="w2")
    logs.log(3, "callback", "sample", before=3, watch=0, live={"X": {"write": "w1", "a": "w0"}})
    assert logs.broken(watch_rules.old_values) == ["old value"] * 2


def test_a_groups_value_is_live_only_while_an_active_member_has_it(logs):
    logs.write(1, "member 1", "w1")
    logs.kill(5, "member 1")
    logs.active(7, "member 2", "w1")
    logs.role(20, 30, "member 2", active=False)
    logs.sample(22, live="w1")
    assert logs.broken(watch_rules.old_values) == []
    logs.sample(24, live="w1")
    assert logs.broken(watch_rules.old_values) == ["old value"]


@pytest.mark.parametrize(
    ("kinds", "is_stopped", "verdict"),
    [
        ([], False, ["old event"]),
        ([], True, []),
        (["stale"], False, []),
        (["gap"], False, []),
        (["gap", "synced"], False, ["old event"]),
    ],
)
def test_a_running_display_is_told_by_an_event(logs, kinds, is_stopped, verdict):
    logs.write(1, "owner", "w1")
    logs.event(1.1, "created", "w1")
    logs.kill(10, "owner")
    if is_stopped:
        logs.stop(11, 14.5, "callback")
    for kind in kinds:
        logs.event(13, kind)
    logs.sample(15, stale="w1")
    assert logs.broken(watch_rules.old_values_in_events) == verdict


@pytest.mark.parametrize(
    ("kind", "write"), [("changed", "w1"), ("created", "w2"), ("deleted", None)]
)
def test_an_event_that_goes_back_repeats_or_invents_a_deletion_is_wrong(logs, kind, write):
    logs.write(1, "owner", "w1")
    logs.write(2, "owner", "w2", "w1")
    logs.event(2.1, "created", "w2")
    assert logs.broken(watch_rules.wrong_events) == []
    logs.event(3, kind, write, reason="expired")
    assert logs.broken(watch_rules.wrong_events) == ["wrong event"]


@pytest.mark.parametrize(
    ("sample", "verdict"),
    [
        ({}, ["incomplete"]),
        ({"missing": ["c"]}, ["incomplete"]),
        ({"stale": "w1", "missing": ["a"]}, ["incomplete"]),
        ({"before": 4}, []),
        ({"stale": "w1"}, []),
        ({"synced": False}, []),
        ({"missing": ["a"]}, []),
        ({"domain": "ALERTS"}, []),
    ],
)
def test_a_synced_watch_lacks_no_object(logs, sample, verdict):
    logs.write(1, "owner", "w1")
    logs.sample(5, **sample)
    assert logs.broken(watch_rules.lacking_objects) == verdict


def test_a_returning_hosts_first_object_may_arrive_while_it_is_still_named_as_missing(logs):
    logs.write(1, "owner", "w1")
    logs.sample(5, missing=["a"])
    logs.sample(6, stale="w1", missing=["a"])
    logs.sample(7, live="w1")
    assert logs.broken(watch_rules.lacking_objects) == []
    logs.sample(11, stale="w1", missing=["a"])
    assert logs.broken(watch_rules.lacking_objects) == ["incomplete"]


def test_an_event_counts_from_its_time_and_not_from_its_place_in_the_log(logs):
    logs.write(5.1, "owner", "w1")
    logs.event(5.2, "created", "w1")
    logs.sample(5)
    assert logs.broken(watch_rules.old_values_in_events) == []


@pytest.mark.parametrize("excuse", ["deleted", "owner", "daemon a", "disconnected"])
def test_a_synced_watch_may_lack_what_no_daemon_need_have(logs, excuse):
    logs.write(1, "owner", "w1", connected=excuse != "disconnected")
    if excuse == "deleted":
        logs.write(4.9, "owner", None, "w1")
    elif excuse != "disconnected":
        logs.kill(4.9, excuse)
    logs.sample(5)
    assert logs.broken(watch_rules.lacking_objects) == []


def split_group(logs, write):
    """During a partition, member 1 replaces w1 and member 2 takes w1 over."""
    logs.active(0.5, "member 1")
    logs.log(0.5, "member 2", "standby")
    logs.write(1, "member 1", "w1")
    logs.partition(10, 20)
    logs.write(11, "member 1", write, "w1")
    logs.active(13, "member 2", "w1", term=2)


@pytest.mark.parametrize("write", ["w2", None])
def test_a_takeover_must_not_undo_a_write_or_a_deletion(logs, write):
    split_group(logs, write)
    logs.ends_active("member 2", "w1")
    assert logs.broken(standby_rules.undone_writes) == ["undone"]
    logs.ends_active("member 2", write)
    assert logs.broken(standby_rules.undone_writes) == []


@pytest.mark.parametrize("write", ["w2", None])
def test_the_loser_of_two_writes_must_be_reported(logs, write):
    split_group(logs, write)
    logs.write(14, "member 2", "v2", "w1")
    logs.write(25, "member 2", "v3", "v2")
    logs.ends_active("member 2", "v3")
    assert logs.broken(standby_rules.undone_writes) == ["undone"]
    logs.active(21, "member 2", "v2", versions=["v2", write])
    assert logs.broken(standby_rules.undone_writes) == []


def test_later_writes_of_the_same_member_do_not_hide_an_undone_one(logs):
    split_group(logs, "w2")
    logs.active(21, "member 1", "w1")
    logs.write(22, "member 1", "w3", "w1")
    logs.ends_active("member 1", "w3")
    assert logs.broken(standby_rules.undone_writes) == ["undone"]


def test_a_second_deletion_does_not_hide_that_the_first_was_undone(logs):
    split_group(logs, None)
    logs.active(21, "member 1", "w1")
    logs.write(22, "member 1", None, "w1")
    logs.ends_active("member 1", None)
    assert logs.broken(standby_rules.undone_writes) == ["undone"]


@pytest.mark.parametrize(
    ("killed", "at", "verdict"),
    [
        (["member 1", "daemon a"], 15, []),
        (["member 1"], 15, ["undone"]),
        (["daemon a"], 15, ["undone"]),
        (["member 1", "daemon a"], 30, ["undone"]),
    ],
)
def test_a_write_may_die_only_with_all_that_could_have_it(logs, killed, at, verdict):
    split_group(logs, "w2")
    for name in killed:
        logs.kill(at, name)
    logs.ends_active("member 2", "w1")
    assert logs.broken(standby_rules.undone_writes) == verdict


@pytest.mark.parametrize(
    ("hosts", "joined_at", "first_until", "verdict"),
    [("abc", 1, 14, ["two active"]), ("abc", 1, 12.9, []), ("abc", 11, 14, []), ("ab", 1, 14, [])],
)
def test_one_member_is_active_at_a_time(hosts, joined_at, first_until, verdict):
    logs = Logs(hosts)
    logs.active(1, "member 1")
    logs.log(joined_at, "member 2", "standby")
    logs.partition(10, 20)
    logs.role(1, first_until, "member 1")
    logs.role(13, 20, "member 2")
    assert logs.broken(standby_rules.two_active_members) == verdict


@pytest.mark.parametrize(("term", "verdict"), [(1, ["wrong term"]), (2, [])])
def test_a_takeover_has_a_higher_term(logs, term, verdict):
    logs.write(1, "member 1", "w1")
    logs.active(5, "member 2", "w1", term=term)
    assert logs.broken(standby_rules.wrong_terms) == verdict


def test_each_accepted_certified_message_arrives_once(logs):
    logs.call(1, "publisher", "publish certified", number=1, error="NoListener")
    assert logs.unsettled(message_rules.lost_certified_messages) == []
    logs.call(2, "publisher", "publish certified", number=1)
    assert logs.unsettled(message_rules.lost_certified_messages) == ["certified lost"]
    logs.log(3, "listener", "certified", publisher="publisher", number=1)
    assert logs.unsettled(message_rules.lost_certified_messages) == []
    assert logs.broken(message_rules.disordered_certified_messages) == []
    logs.log(4, "listener", "certified", publisher="publisher", number=1)
    assert logs.broken(message_rules.disordered_certified_messages) == ["certified order"]


@pytest.mark.parametrize(
    ("heard", "is_lost"),
    [
        ("123", False),
        ("1G3", False),
        ("12G", False),
        ("13", True),
        ("23", True),
        ("G12", True),
        ("12G23", True),
    ],
)
def test_a_plain_message_arrives_once_or_there_is_a_gap(logs, heard, is_lost):
    logs.call(1, "callback", "subscribe")
    for number in (1, 2, 3):
        logs.call(1 + number, "owner", "publish", number=number)
    for letter in heard:
        if letter == "G":
            logs.log(5, "callback", "news gap")
        else:
            logs.log(5, "callback", "news", publisher="owner", number=int(letter))
    assert logs.unsettled(message_rules.lost_plain_messages) == ["silent loss"] * is_lost


def test_a_call_must_return_unless_its_process_is_killed(logs):
    logs.call(1, "callback", "watch", took=20)
    logs.call(1, "owner", "serve", took=None)
    assert logs.unsettled(call_rules.outstanding_calls) == ["hang"]
    logs.kill(2, "owner")
    assert logs.unsettled(call_rules.outstanding_calls) == []


@pytest.mark.parametrize(
    ("took", "stopped_until", "verdict"),
    [(2.9, 0, []), (3.1, 0, ["overdue"]), (None, 0, ["overdue"]), (9, 9, []), (9, 3, ["overdue"])],
)
def test_a_call_keeps_to_its_timeout(logs, took, stopped_until, verdict):
    logs.call(1, "caller", "invoke", timeout=2, took=took)
    if stopped_until:
        logs.stop(2, stopped_until, "caller")
    logs.checker(60, "end")
    assert logs.broken(call_rules.overdue_calls) == verdict


@pytest.mark.parametrize(
    ("what", "options", "deadline"),
    [("invoke", {"timeout": 2}, 3), ("invoke_oneway", {"expires": 1}, 2), ("invoke_oneway", {}, 6)],
)
def test_a_remote_call_starts_once_and_before_its_deadline(logs, what, options, deadline):
    logs.call(1, "caller", what, request="r", **options)
    logs.log(deadline + 0.2, "owner", "served", request="r")
    assert logs.broken(call_rules.wrongly_run_calls) == []
    logs.log(deadline + 0.3, "owner", "served", request="r")
    assert logs.broken(call_rules.wrongly_run_calls) == ["wrong call", "late call"]


def test_a_servant_that_wakes_may_finish_one_call_and_start_no_late_one(logs):
    logs.stop(2, 10, "owner")
    for request in "rs":
        logs.call(1.9, "caller", "invoke", request=request, timeout=1)
        logs.log(10.1, "owner", "served", request=request)
    assert logs.broken(call_rules.wrongly_run_calls) == ["late call"]


def test_a_process_must_not_end_by_itself_or_log_a_traceback(logs):
    logs.kill(1, "owner")
    assert logs.broken(judge.failed_processes) == []
    logs.checker(2, "exit", process="caller", status=1)
    logs.record.processes["daemon a"].errors = "Traceback (most recent call last):"
    assert logs.broken(judge.failed_processes) == ["crash"] * 2


@pytest.mark.parametrize(
    ("owned", "shown", "is_settled"),
    [
        ("w2", {"live": "w2"}, True),
        ("w2", {"live": "w1"}, False),
        ("w2", {"stale": "w2"}, False),
        ("w2", {"live": "w2", "synced": False}, False),
        ("w2", {}, False),
        (None, {"stale": "w2"}, False),
    ],
)
def test_in_the_end_a_display_equals_the_owners(logs, owned, shown, is_settled):
    logs.write(1, "owner", "w1")
    logs.write(2, "owner", "w2", "w1")
    logs.ends_active("member 1", None)
    logs.log(60, "owner", "owns", objects=objects(owned))
    logs.log(60, "caller", "answered", servant="member 1")
    logs.log(60, "publisher", "finished")
    if shown:
        logs.event(3, "created", shown.get("live", "w2"), stale="stale" in shown)
    logs.sample(60, **shown)
    logs.sample(60, watch=1)
    assert logs.broken(convergence.differences) == ([] if is_settled else ["not converged"])
    logs.ends_active("member 2", None)
    assert logs.broken(convergence.differences) == ["not converged"]


def test_empty_logs_do_not_pass(logs):
    rules = [violation.rule for violation in judge.violations(logs.record)]
    assert rules == ["not converged", *["nothing to judge"] * 9]


def test_a_seed_decides_the_plan():
    plans = [make_plan(seed, 60) for seed in range(20)]
    assert plans[0] == make_plan(0, 60) != plans[1]
    assert {len(plan.hosts) for plan in plans} == {2, 3, 4, 5}
    assert {fault.kind for plan in plans for fault in plan.faults} == set(KINDS)
