"""Each rule for batches, on small logs that break it and on similar ones that do not."""

import pytest

from tests.checker import batch_rules
from tests.checker.logs import Logs


class BatchLogs(Logs):
    """Batches of two flights and a token. `2` and `3` replace the token, and `4` fails.

    A state is written as "A1 B1* S1": the flights A and B and the token S, each with the batch that
    wrote it, and a star if it is stale.
    """

    def __init__(self, set_name="owner1", first="owner", second="owner"):
        super().__init__()
        self.start(0, "owner 2", "c")
        self.set_name = set_name
        self.batch(1, first, "ABS")
        self.batch(2, first, "ABT", deleted="S")
        self.batch(3, second, "ABU", deleted="T" if first == second else "")
        self.batch(4, second, "ABU", error="Conflict")
        self.log(4, "callback", "batch event", watch=0, kind="synced", missing=[])

    def tag(self, letter):
        return f"{'FLIGHT' if letter in 'AB' else 'TOKEN'}.{self.set_name}.{letter}"

    def batch(self, number, name, written, deleted="", error=None):
        tags = {"tags": [*map(self.tag, written)], "deleted": [*map(self.tag, deleted)]}
        self.call(number, name, "batch", value={"write": str(number)}, error=error, **tags)

    def view(self, state):
        objects = {
            self.tag(word[0]): {"value": {"write": word[1]}, "stale": "*" in word}
            for word in state.split()
        }
        self.log(
            9, "callback", "view", watch=0, reader="events", set=self.set_name, objects=objects
        )

    def batch_event(self, kind, word, more):
        fields = {"tag": self.tag(word[0]), "value": {"write": word[1:]}, "more": more}
        self.log(9, "callback", "batch event", watch=0, kind=kind, **fields)


@pytest.mark.parametrize(
    ("state", "is_half"),
    [
        ("", False),
        ("A2 B2 T2", False),
        ("A1* B1* S1*", False),
        ("A2 B1* T2 S1*", False),
        ("A2 B1 T2", True),
        ("A2* B1 S1 T2*", True),
        ("A2* B1* S1* T2*", True),
        ("A2 T2", True),
        ("A2 B2", True),
        ("A1* B1*", False),
        ("A1* B1* T2*", False),
        ("A3* B3*", True),
        ("A2 B2 S1 T2", True),
        ("A1 B1 S1 T2", True),
        ("T2", True),
        ("A4 B4 U4", True),
        ("A9 B9", True),
    ],
)
def test_a_display_shows_all_of_a_batch_or_none(state, is_half):
    logs = BatchLogs()
    logs.view(state)
    assert logs.broken(batch_rules.half_batches) == ["half batch"] * is_half


@pytest.mark.parametrize(
    ("state", "is_half"),
    [("A3 B3 U3 T2", False), ("T2*", False), ("A3 B2* U3 T2*", False), ("A3 B2 U3 T2", True)],
)
def test_a_successors_batch_replaces_all_the_flights_but_not_the_token(state, is_half):
    logs = BatchLogs(second="owner 2")
    logs.view(state)
    assert logs.broken(batch_rules.half_batches) == ["half batch"] * is_half


@pytest.mark.parametrize(
    ("state", "conflicts", "is_half"),
    [
        ("A2 B2 T2", "", False),
        ("A2 B2 T2", "AB", False),
        ("A3 B3 T2", "", False),
        ("A2 B1 T2", "", True),
        ("A2 B2", "", True),
        ("A2 B2 S1 T2", "", True),
        ("A3 B2 T2", "", True),
        ("A3 B2 T2", "B", False),
    ],
)
def test_a_successor_inherits_all_of_a_batch_or_none(state, conflicts, is_half):
    logs = BatchLogs("group", "member 1", "member 2")
    objects = {logs.tag(word[0]): {"write": word[1]} for word in state.split()}
    logs.log(9, "member 2", "inherited", objects=objects, conflicts=[*map(logs.tag, conflicts)])
    assert logs.broken(batch_rules.half_inherited_batches) == ["half inherited"] * is_half


@pytest.mark.parametrize(("inherited", "is_half"), [("2", True), ("1", False)])
def test_a_deleted_token_may_return_only_if_the_other_side_wrote_it_too(inherited, is_half):
    logs = BatchLogs("group", "member 1", "member 2")
    objects = {logs.tag("T"): {"write": inherited}}
    logs.log(4, "member 2", "inherited", objects=objects, conflicts=[])
    logs.batch(5, "member 2", "ABV", deleted="T")
    logs.view("A5 B5 V5 T2")
    assert logs.broken(batch_rules.half_batches) == ["half batch"] * is_half


@pytest.mark.parametrize(
    ("first_view", "more", "is_wrong"),
    [("A1 B1", True, False), ("A1 B1", False, True), ("A1", True, True)],
)
def test_objects_has_the_whole_batch_at_its_first_event(first_view, more, is_wrong):
    logs = BatchLogs()
    logs.view(first_view)
    logs.batch_event("created", "A1", more)
    logs.view("A1 B1")
    logs.batch_event("created", "B1", False)
    assert logs.broken(batch_rules.wrong_batch_ends) == ["wrong more"] * is_wrong


@pytest.mark.parametrize(("more", "kind"), [(True, "changed"), (False, "created")])
def test_more_is_false_at_the_end_of_a_batch_and_the_events_fit_together(more, kind):
    logs = BatchLogs()
    logs.view("A1")
    logs.batch_event("created", "A1", more)
    logs.view("A2")
    logs.batch_event(kind, "A2", False)
    assert logs.broken(batch_rules.wrong_batch_ends) == ["wrong more"]


@pytest.mark.parametrize(("set_name", "is_half"), [("group", False), ("owner1", True)])
def test_only_a_groups_stale_token_may_be_ahead_of_live_flights(set_name, is_half):
    logs = BatchLogs(set_name)
    logs.view("A1 B1 S1 T2*")
    assert logs.broken(batch_rules.half_batches) == ["half batch"] * is_half


@pytest.mark.parametrize(("reported_at", "is_half"), [(9.1, False), (20, True)])
def test_a_conflict_may_be_reported_just_after_the_takeover(reported_at, is_half):
    logs = BatchLogs("group", "member 1", "member 2")
    objects = {logs.tag(letter): {"write": "2"} for letter in "AB"}
    logs.log(9, "member 2", "inherited", objects=objects, conflicts=[])
    logs.log(reported_at, "member 2", "inherited", objects=objects, conflicts=list(objects))
    assert logs.broken(batch_rules.half_inherited_batches) == ["half inherited"] * is_half


@pytest.mark.parametrize("event", [{"kind": "gap"}, {"kind": "synced", "missing": ["b"]}])
@pytest.mark.parametrize(("state", "is_half"), [("A2 B2", False), ("T2", False), ("A2 B1", True)])
def test_a_watch_that_is_not_synced_may_lack_an_object_but_no_change(event, state, is_half):
    logs = BatchLogs()
    logs.log(8, "callback", "batch event", watch=0, **event)
    logs.view(state)
    assert logs.broken(batch_rules.half_batches) == ["half batch"] * is_half


@pytest.mark.parametrize(("term", "is_half"), [(1, False), (2, True)])
def test_only_a_merge_may_bring_a_token_without_its_flights(term, is_half):
    logs = BatchLogs("group", "member 1", "member 2")
    for state, one in ("A1 B1 S1", 1), ("A1 B1 S1 T2", term):
        objects = {logs.tag(word[0]): {"write": word[1]} for word in state.split()}
        logs.log(9, "member 2", "inherited", objects=objects, conflicts=[], term=one)
    assert logs.broken(batch_rules.half_inherited_batches) == ["half inherited"] * is_half
