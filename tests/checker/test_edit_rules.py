"""Each rule for edits, on small logs that break it and on similar ones that do not."""

import pytest

from tests.checker import edit_rules
from tests.checker.logs import Logs

TAG = "STAND.owner1.0"


class EditLogs(Logs):
    """Edits of one stand, at time 10 and from its revision 1."""

    def edit(self, name, write, error=None, is_forbidden=False):
        changes = {"write": write, "is_forbidden": is_forbidden}
        fields = {"tag": TAG, "changes": changes, "if_revision": 1, "error": error}
        self.call(10, name, "edit", result=None if error else {"revision": 2}, **fields)

    def asked(self, write, *edits):
        self.log(10.005, "owner", "asked", tag=TAG, write=write, value=value_after(*edits))

    def report(self, t, revision, *edits, name="owner"):
        self.log(t, name, "stand", before=t, tag=TAG, revision=revision, value=value_after(*edits))

    def view(self, revision, *edits, times=0):
        state = {"value": value_after(*edits), "revision": revision, "times": times}
        self.log(11, "callback", "view", objects={TAG: state})


def value_after(*edits):
    return {"write": edits[-1] if edits else "created", "edits": list(edits)}


@pytest.fixture
def logs():
    return EditLogs()


@pytest.mark.parametrize(
    ("error", "is_seen", "verdict"),
    [
        ("Conflict", False, []),
        ("Timeout", False, []),
        ("Timeout", True, ["two winners"]),
        (None, False, ["two winners"]),
    ],
)
def test_of_two_edits_with_one_revision_at_most_one_is_applied(logs, error, is_seen, verdict):
    logs.edit("publisher", "e1")
    logs.edit("callback", "e2", error)
    logs.view(3, "e1", *["e2"] * is_seen)
    assert logs.broken(edit_rules.two_winners) == verdict
    assert edit_rules.races(logs.record) == (error == "Conflict")


EXCUSES = {
    "none": lambda logs: None,
    "takeover": lambda logs: logs.log(10.2, "owner", "tenure", set="owner1"),
    "second owner": lambda logs: logs.report(9, 7, name="member 2"),
    "partition": lambda logs: logs.partition(8, 9),
    "stop": lambda logs: logs.stop(8, 9, "daemon a"),
}


@pytest.mark.parametrize("excuse", EXCUSES)
@pytest.mark.parametrize(
    ("error", "valid_excuses"),
    [
        ("Conflict", {"takeover", "second owner"}),
        ("NoServant", EXCUSES.keys() - {"none"}),
        ("RefusedByOwner", set()),
        ("Timeout", EXCUSES.keys()),
    ],
)
def test_of_two_edits_with_the_present_revision_one_succeeds(logs, error, valid_excuses, excuse):
    logs.report(9.9, 1)
    logs.edit("publisher", "e1", error)
    logs.edit("callback", "e2", error)
    EXCUSES[excuse](logs)
    assert logs.broken(edit_rules.no_winner) == []  # The owner may have written meanwhile.
    logs.report(10.5, 1)
    assert logs.broken(edit_rules.no_winner) == ["no winner"] * 2 * (excuse not in valid_excuses)


@pytest.mark.parametrize("error", [*edit_rules.NOT_APPLIED, "Timeout"])
def test_an_edit_that_was_turned_down_is_not_applied(logs, error):
    logs.edit("callback", "e1", error)
    assert logs.broken(edit_rules.wrong_answers) == []
    logs.report(11, 3, "e1", "e2")
    assert logs.broken(edit_rules.wrong_answers) == ["wrong answer"] * (error != "Timeout")


@pytest.mark.parametrize("fault", [None, "not asked", "forbidden", "other revision", "lost"])
def test_an_edit_that_returned_was_applied(logs, fault):
    logs.edit("callback", "e1", is_forbidden=fault == "forbidden")
    if fault != "not asked":
        logs.asked("e1")
    logs.view(2, "e2" if fault == "other revision" else "e1")
    for t in (10.5, 11):
        logs.report(t, 3, *["e1"] * (fault != "lost"), "e3")
    assert logs.broken(edit_rules.wrong_answers) == ["wrong answer"] * bool(fault)
    if fault == "lost":
        logs.log(10.7, "owner", "tenure", set="owner1")
        assert logs.broken(edit_rules.wrong_answers) == []


SECOND_READINGS = {
    "display": lambda logs: logs.view(1, "e0"),
    "times": lambda logs: logs.view(1, times=5),
    "owner": lambda logs: logs.report(12, 1, "e0"),
    "on_edit": lambda logs: logs.asked("e1", "e0"),
}


@pytest.mark.parametrize("reading", SECOND_READINGS)
def test_a_revision_names_one_state(logs, reading):
    logs.edit("callback", "e1")
    logs.view(1)
    logs.report(9, 1)
    logs.asked("e1")
    assert logs.broken(edit_rules.reused_revisions) == []
    SECOND_READINGS[reading](logs)
    assert logs.broken(edit_rules.reused_revisions) == ["reused revision"]
