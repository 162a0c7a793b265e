"""Clears the aircraft that a feed left behind when it was killed."""

import time

import odsbus
from odsbus.daemons.feed.source_state import PREFIX

_SYNC_S = 5.0


def clear_earlier_run(domain: odsbus.Domain, client: str, name: str | None) -> int:
    """Purges stale tracks, and returns how many. `name` is that of a live source.

    Those of other sources and programs stay, since they show that something is wrong.
    """
    with domain.watch(["TRACK.*", f"{PREFIX}*"], max_age=None) as watch:
        deadline = time.monotonic() + _SYNC_S
        while watch.get(max(0.0, deadline - time.monotonic())).kind != "synced":
            pass
        objects = {tag: watch.objects[tag] for tag in watch.objects}
    sources = {one.owner: tag for tag, one in objects.items() if tag.startswith(PREFIX)}

    def is_own(track: odsbus.ObjectState) -> bool:
        if track.owner in sources:
            return name is not None and sources[track.owner] == PREFIX + name
        return track.reason == "owner gone" and _program(track.owner or "") == _program(client)

    stale = [tag for tag, one in objects.items() if one.stale and not tag.startswith(PREFIX)]
    own = [tag for tag in stale if is_own(objects[tag])]
    for tags in ["TRACK.*"] if own and own == stale else own:
        domain.purge(tags)
    return len(own)


def _program(client: str) -> str:
    """A default name ends with the process id and a random number."""
    return client.rsplit("-", 2)[0]
