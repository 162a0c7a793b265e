"""`odsbus saved`: lists and removes saved registrations, and forgets missing hosts."""

from typing import Any

import click

import odsbus
from odsbus._cli import json_option, socket_option
from odsbus._cli.text import print_line
from odsbus._protocol.kinds import ANY_OTHER_HOST
from odsbus._protocol.values.json_form import to_json
from odsbus.daemons._survey.reports import IF_ALONE


@click.group()
def saved() -> None:
    """List and remove what the daemon has saved."""


@saved.command("list")
@json_option
@socket_option
def list_saved(as_json: bool, socket: str | None) -> None:
    """List the saved subscriptions and watches of named clients."""
    for name, specs in sorted(_request(socket, "saved").items()):
        for spec in specs:
            words = [name, spec["kind"], spec.get("domain"), spec["pattern"].replace(" ", ",")]
            words += spec.get("attributes") or []
            for term in "where", "deadband":
                words += [term, to_json(spec[term])] if term in spec else []
            words += ["as", spec["durable"]] if "durable" in spec else []
            print_line(to_json({"name": name} | spec) if as_json else " ".join(filter(None, words)))


@saved.command()
@click.argument("name")
@socket_option
def remove(name: str, socket: str | None) -> None:
    """Remove those of the client NAME."""
    if not _request(socket, "forget", name=name):
        raise click.ClickException(f"nothing is saved for {name!r}: see `odsbus saved list`")


@saved.command("forget-host")
@click.argument("name")
@socket_option
def forget_host(name: str, socket: str | None) -> None:
    """Have every host stop expecting the missing host NAME, and drop its stale objects."""
    if name == ANY_OTHER_HOST:
        raise click.ClickException(f"that means that no other host has been heard. {IF_ALONE}")
    if not _request(socket, "forget_host", name=name):
        raise click.ClickException(f"no missing host is named {name!r}: see `odsbus status`")


def _request(socket: str | None, op: str, **fields: Any) -> Any:
    with odsbus.connect(socket=socket) as bus:
        return bus._request(op, **fields)
