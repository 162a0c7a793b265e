from odsbus._bounded import BoundedDict


def test_a_bounded_dict_forgets_the_entry_that_was_assigned_longest_ago():
    table = BoundedDict(2)
    for key in "abac":
        table[key] = None
    assert list(table) == ["a", "c"]
    table.setdefault("a")
    table.setdefault("d")
    assert list(table) == ["c", "d"]
