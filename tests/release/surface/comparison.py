"""Tells an addition from a change that breaks a user of the release.

`parameters` may gain optional ones; each is [name, kind] or [name, kind, default]. `fields` may
grow at the end, and any other list anywhere. No other fact may change.
"""

_POSITIONAL = ("positional_only", "positional_or_keyword", "var_positional")


def breaches(released, current):
    found = []
    for name, entry in released.items():
        if name not in current:
            found.append(f"{name} is gone")
            continue
        for fact, old in entry.items():
            new = current[name].get(fact)
            if not _is_kept(fact, old, new):
                found.append(f"{name}: {fact} was {old}, and is {new}")
    return found


def _is_kept(fact, old, new):
    if not (isinstance(old, list) and isinstance(new, list)):
        return old == new
    if fact == "parameters":
        return _takes_the_same_calls(old, new)
    if fact == "fields":
        return new[: len(old)] == old
    return all(one in new for one in old)


def _takes_the_same_calls(old, new):
    def places(parameters):
        return [name for name, kind, *_ in parameters if kind in _POSITIONAL]

    added = {one[0]: one for one in new}
    # A parameter that had no default may have gained one.
    kept = all(added.pop(one[0], [])[: len(one)] == one for one in old)
    optional = all(default or kind.startswith("var_") for _, kind, *default in added.values())
    return kept and optional and places(new)[: len(places(old))] == places(old)
