"""Puts the events of one atomic run in the form in which they are handed out."""

from typing import Any

from odsbus._events import Changed, Created, Deleted, Live, Stale

_OF_AN_OBJECT = (Created, Changed, Deleted, Stale, Live)


def as_batch(events: list[Any]) -> list[Any]:
    """Sets `more` in all but the last.

    The view already has the whole run. So an object's events before its deletion are left out, or
    an application would look up a tag that is gone.
    """
    kept: dict[int, Any] = {}
    since_deletion: dict[str, list[int]] = {}
    for place, event in enumerate(events):
        kept[place] = event
        if type(event) is Deleted:
            earlier = [kept.pop(one) for one in since_deletion.pop(event.tag, ())]
            if earlier and type(earlier[0]) is Created:
                del kept[place]
        elif isinstance(event, _OF_AN_OBJECT):
            since_deletion.setdefault(event.tag, []).append(place)
    for event in [one for one in kept.values() if isinstance(one, _OF_AN_OBJECT)][:-1]:
        object.__setattr__(event, "more", True)
    return list(kept.values())
