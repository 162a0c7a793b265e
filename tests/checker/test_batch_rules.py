"""Each rule for batches, on small logs that break it and on similar ones that do not."""

import pytest

from tests.checker import batch_rules
from tests.checker.logs import Logs


class BatchLogs(Logs):
    """Batches of two flights and a token. `2` and `3` replace the token, and `4` fails.

    A state is written as "A1 B1* S1": the flights A and B and the token S, each with the batch that
    wrote it, and a star if it is stale.
    """

    def __init__(self, set_name="owner1", first="owner", second="owner", options=None):
        super().__init__()
        self.start(0, "owner 2", "c")
        self.set_name = set_name
        self.call(0, "callback", "watch batches", watch=0, options=options or {"tags": ">"})
        self.batch(1, first, "ABS")
        self.batch(2, first, "ABT", deleted="S", had="A1 B1 S1")
        if first == second:
            self.batch(3, second, "ABU", deleted="T", had="A2 B2 T2")
        elif set_name == "group":  # It has taken over without batch 2.
            self.batch(3, second, "ABU", deleted="S", had="A1 B1 S1")
        else:
            self.batch(3, second, "ABU")
        self.batch(4, second, "ABU", error="Conflict")

    def tag(self, letter):
        return f"{'FLIGHT' if letter in 'AB' else 'TOKEN'}.{self.set_name}.{letter}"

    def batch(self, number, name, written, deleted="", had="", conflicts="", error=None):
        tags = {"tags": [*map(self.tag, written)], "deleted": [*map(self.tag, deleted)]}
        tags["had"] = {self.tag(word[0]): word[1] for word in had.split()}
        tags["conflicts"] = self.conflicts(conflicts)
        self.call(number, name, "batch", value={"write": str(number)}, error=error, **tags)

    def conflicts(self, letters):
        return {self.tag(letter): ["3", "2"] for letter in letters}

    def inherited(self, t, state, conflicts=""):
        objects = {self.tag(word[0]): {"write": word[1]} for word in state.split()}
        self.log(t, "member 2", "inherited", objects=objects, conflicts=self.conflicts(conflicts))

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
        ("A2 B1* T2 S1*", True),
        ("A2 B2 S1* T2", True),
        ("A3 B3 S1* U3", True),
        ("A1 B1 S1 T2*", True),
        ("A2 B1 T2", True),
        ("A2* B1 S1 T2*", True),
        ("A2* B1* S1* T2*", True),
        ("A2 T2", True),
        ("A2 B2", True),
        ("A1* B1*", True),
        ("A1* B1* T2*", True),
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
    [("A3 B3 U3 T2", False), ("T2*", False), ("A3 B3 T2", True), ("A3 B1* U3 T2*", True)],
)
def test_another_owners_batch_takes_the_flights_but_not_the_token(state, is_half):
    logs = BatchLogs(second="owner 2")
    logs.view(state)
    assert logs.broken(batch_rules.half_batches) == ["half batch"] * is_half


@pytest.mark.parametrize(("state", "is_half"), [("A2 T2", False), ("A2", True), ("T2", True)])
def test_a_watch_needs_only_the_objects_that_it_asks_for(state, is_half):
    logs = BatchLogs(options={"tags": ["*.*.A", "TOKEN.>"]})
    logs.view(state)
    assert logs.broken(batch_rules.half_batches) == ["half batch"] * is_half


@pytest.mark.parametrize(
    ("state", "is_half"),
    [
        ("A2 B2 T2", False),
        ("A3* B2* T2 U3", False),
        ("A3 B3 T2* U3", True),
        ("A3 B2* T2 U3", True),
        ("A3* B2* U3", True),
        ("A1* B1* T2*", True),
    ],
)
def test_what_both_sides_wrote_is_stale_once_both_batches_show(state, is_half):
    logs = BatchLogs("group", "member 1", "member 2")
    logs.view(state)
    assert logs.broken(batch_rules.half_batches) == ["half batch"] * is_half


@pytest.mark.parametrize(
    ("state", "conflicts", "is_half"),
    [
        ("A2 B2 T2", "", False),
        ("A3 B3 T2 U3", "AB", False),
        ("A3 B3 T2 U3", "", True),
        ("A3 B2 T2 U3", "B", True),
        ("A3 B3 T2", "AB", True),
        ("A2 B1 T2", "", True),
        ("A2 B2", "", True),
        ("A2 B2 S1 T2", "", True),
    ],
)
def test_a_successor_inherits_all_of_a_batch_or_none(state, conflicts, is_half):
    logs = BatchLogs("group", "member 1", "member 2")
    logs.inherited(9, state, conflicts)
    assert logs.broken(batch_rules.half_inherited_batches) == ["half inherited"] * is_half


@pytest.mark.parametrize("is_reported_again", [False, True])
def test_a_batch_that_settles_a_conflict_replaces_both_versions(is_reported_again):
    logs = BatchLogs("group", "member 1", "member 2")
    logs.batch(5, "member 2", "ABV", deleted="TU", had="A3 B3 T2 U3", conflicts="AB")
    logs.inherited(6, "A5 B5 V5", "AB" * is_reported_again)
    logs.view("A2* B2* V5")
    assert logs.broken(batch_rules.half_batches) == ["half batch"] * (not is_reported_again)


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
