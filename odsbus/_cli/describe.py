"""`odsbus describe`."""

from dataclasses import asdict

import click

import odsbus
from odsbus._cli import json_option, socket_option, usage_errors
from odsbus._cli.lookup import read_objects, warn_of_missing
from odsbus._cli.text import print_line
from odsbus._protocol.subjects import check_pattern, key_pattern
from odsbus._protocol.values.json_form import plain, to_json


@click.command(short_help="Show a subject's methods, or an object in full.")
@click.argument("name", metavar="SUBJECT | DOMAIN")
@click.argument("tags", metavar="[TAG]", required=False)
@json_option
@socket_option
def describe(name: str, tags: str | None, as_json: bool, socket: str | None) -> None:
    """Show the servants of SUBJECT with their methods, or the object TAG of DOMAIN.

    SUBJECT and TAG may be patterns. Exits 1 if nothing matches.

    \b
    odsbus describe 'ILS.*'
    odsbus describe FRA FDS.LH224
    """
    with usage_errors():
        check_pattern(name) if tags is None else key_pattern(name, tags)
    with odsbus.connect(socket=socket) as bus:
        if tags is None:
            found = [_servant(one, as_json) for one in bus.servants(name)]
            missing = [one["name"] for one in bus.status()["hosts"] if one["state"] != "up"]
            problem = (
                f"no servant of {name} that you may call; for objects, give a domain and a tag"
            )
        else:
            objects, missing = read_objects(bus.domain(name), [tags])
            found = [_object(tag, state, as_json) for tag, state in objects.items()]
            problem = f"no object {tags} in {name} within reach: `odsbus ls {name}` lists them"
    warn_of_missing(missing)
    if not found:
        raise click.ClickException(f"there is {problem}")
    print_line(("\n" if as_json else "\n\n").join(found))


def _servant(servant: odsbus.Servant, as_json: bool) -> str:
    if as_json:
        return to_json(asdict(servant))
    heading = plain(f"{' '.join(servant.patterns)}: served by {servant.name} on {servant.host}")
    methods = [plain(name + signature) for name, signature in servant.methods.items()]
    return "\n  ".join([heading, *(methods or ["(it names no methods)"])])


def _object(tag: str, state: odsbus.ObjectState, as_json: bool) -> str:
    if as_json:
        return to_json({"tag": tag} | asdict(state))
    from odsbus._cli.columns import Column, lines_of  # It is slow to load.

    values, quality = state.attributes, f"stale ({state.reason})" if state.stale else "live"
    times = {name: at.isoformat(timespec="milliseconds") for name, at in state.times.items()}
    columns = [
        Column("ATTRIBUTE", [plain(name) for name in values]),
        Column("TYPE", ["None" if one is None else type(one).__name__ for one in values.values()]),
        Column("TIME", [times.get(name, "-").replace("+00:00", "Z") for name in values]),
        Column("VALUE", [to_json(one) for one in values.values()]),
    ]
    heading = f"{tag}: {quality}, owned by {state.owner or 'unknown'}, revision {state.revision}"
    return "\n  ".join([plain(heading), *lines_of(columns)])
