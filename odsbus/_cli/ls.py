"""`odsbus ls`."""

from collections.abc import Sequence
from dataclasses import asdict

import click

import odsbus
from odsbus._cli import json_option, socket_option, usage_errors
from odsbus._cli.lookup import read_objects, warn_of_missing
from odsbus._cli.text import listed, print_line
from odsbus._client.core import discovery
from odsbus._protocol.channel_specs import MAX_WATCHED_PATTERNS
from odsbus._protocol.subjects import key_pattern, narrowed
from odsbus._protocol.values.json_form import plain, to_json


@click.command(short_help="List the domains and servants, or a domain's objects.")
@click.argument("domain", required=False)
@click.argument("tags", default=">")
@json_option
@socket_option
def ls(domain: str | None, tags: str, as_json: bool, socket: str | None) -> None:
    """List the bus's domains and servants, or the objects of DOMAIN.

    \b
    odsbus ls
    odsbus ls FRA 'FDS.>'
    """
    with usage_errors():
        key_pattern("any" if domain is None else domain, tags)
    with odsbus.connect(socket=socket) as bus:
        watchable = bus._driver.run(discovery.domains(bus._driver.core, discovery.DISCOVERY_S))
        if domain is None:
            _list_bus(bus, watchable, as_json)
            return
        allowed = [one.encode() for one in watchable.get(domain, ())]
        # If the rules allow none of it, the watch's refusal says so.
        patterns = [one.decode() for one in narrowed([tags.encode()], allowed)] or [tags]
        _list_objects(bus.domain(domain), patterns, as_json)


def _read(
    domain: odsbus.Domain, patterns: list[str], attributes: list[str] | None, missing: set[str]
) -> dict[str, odsbus.ObjectState]:
    objects: dict[str, odsbus.ObjectState] = {}
    for start in range(0, len(patterns), MAX_WATCHED_PATTERNS):
        some, hosts = read_objects(domain, patterns[start:][:MAX_WATCHED_PATTERNS], attributes)
        objects |= some
        missing.update(hosts)
    return dict(sorted(objects.items()))


def _list_bus(bus: odsbus.Bus, watchable: dict[str, list[str]], as_json: bool) -> None:
    missing = {one["name"] for one in bus.status()["hosts"] if one["state"] != "up"}
    domains = []
    for name, patterns in sorted(watchable.items()):
        states = _read(bus.domain(name), patterns, [], missing).values()
        owners = sorted({one.owner for one in states if one.owner})
        domains.append((name, len(states), sum(one.stale for one in states), owners))
    servants = bus.servants()
    if as_json:
        for row in domains:
            fields = dict(zip(("name", "objects", "stale", "owners"), row, strict=True))
            print_line(to_json({"kind": "domain"} | fields))
        for servant in servants:
            print_line(to_json({"kind": "servant"} | asdict(servant)))
    else:
        rows = [(plain(one[0]), one[1], one[2], listed(one[3])) for one in domains]
        _print_table("no objects", ["DOMAIN", "OBJECTS", "STALE", "OWNERS"], rows)
        print_line("")
        served = [
            (plain(" ".join(one.patterns)), plain(one.name), plain(one.host), listed(one.methods))
            for one in servants
        ]
        _print_table("no servants", ["SUBJECT", "SERVANT", "HOST", "METHODS"], served)
    warn_of_missing(missing)


def _list_objects(domain: odsbus.Domain, patterns: list[str], as_json: bool) -> None:
    missing: set[str] = set()
    objects = _read(domain, patterns, None, missing)
    for tag, one in objects.items() if as_json else ():
        fields = {"kind": "object", "tag": tag, "owner": one.owner, "stale": one.stale}
        print_line(to_json(fields | {"reason": one.reason, "attributes": list(one.attributes)}))
    if not as_json:
        rows = [
            (
                plain(tag),
                plain(one.owner or "-"),
                f"stale ({plain(one.reason)})" if one.stale else "live",
                " ".join(map(plain, one.attributes)),
            )
            for tag, one in objects.items()
        ]
        _print_table("no objects", ["TAG", "OWNER", "STATE", "ATTRIBUTES"], rows)
    warn_of_missing(missing)


def _print_table(if_empty: str, headings: list[str], rows: Sequence[tuple[object, ...]]) -> None:
    from odsbus._cli.columns import Column, lines_of  # It is slow to load.

    columns = [
        Column(heading, [str(cell) for cell in cells], isinstance(cells[0], int))
        for heading, cells in zip(headings, zip(*rows, strict=True), strict=False)
    ]
    for line in lines_of(columns) if rows else [if_empty]:
        print_line(line)
