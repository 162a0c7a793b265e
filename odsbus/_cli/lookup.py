"""Reads the present state of objects, for the commands that do not follow it."""

import sys
from collections.abc import Iterable, Iterator

import click

import odsbus
from odsbus._cli.text import listed
from odsbus._events import WatchEvent

_SILENCE_S = 30


def until_synced(events: odsbus.Watch) -> Iterator[WatchEvent]:
    """A script must not wait for ever for a daemon that has gone."""
    while True:
        try:
            event = events.get(_SILENCE_S)
        except odsbus.Timeout:
            raise click.ClickException(
                f"the state is incomplete after {_SILENCE_S} s of silence: see `odsbus status`"
            ) from None
        yield event
        if isinstance(event, odsbus.Synced):
            return


def read_objects(
    domain: odsbus.Domain, tags: Iterable[str], attributes: list[str] | None = None
) -> tuple[dict[str, odsbus.ObjectState], list[str]]:
    """The objects, sorted by tag, and the hosts that are missing."""
    with domain.watch(tags, attributes, max_age=None) as watch:
        for _ in until_synced(watch):
            pass
        return dict(sorted(watch.objects.items())), watch.missing


def warn_of_missing(hosts: Iterable[str]) -> None:
    if names := sorted(hosts):
        print(f"there may be more, as nothing came from {listed(names)}", file=sys.stderr)
