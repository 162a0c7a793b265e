"""`odsbus edit`."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import click

import odsbus
from odsbus._cli import seconds_option, socket_option, usage_errors
from odsbus._cli.lookup import read_objects
from odsbus._cli.text import print_line
from odsbus._client.core.calls.caller import TIMEOUT_S
from odsbus._protocol.subjects import check_attribute, object_key
from odsbus._protocol.values.json_form import from_json, plain
from odsbus._times import parse_time


@click.command(short_help="Ask an object's owner to change it.")
@click.argument("domain")
@click.argument("tag")
@click.argument("words", metavar="[NAME=VALUE]...", nargs=-1)
@click.option("--remove", multiple=True, metavar="NAME", help="Take it away. May be repeated.")
@click.option("--if-revision", type=int, metavar="N", help="Only if the object has this revision.")
@click.option("--json", "as_json", is_flag=True, help="Each VALUE is JSON.")
@seconds_option(
    "--timeout", default=str(TIMEOUT_S), help=f"How long to wait. Default: {TIMEOUT_S:g}."
)
@socket_option
def edit(
    domain: str,
    tag: str,
    words: tuple[str, ...],
    remove: tuple[str, ...],
    if_revision: int | None,
    as_json: bool,
    timeout: float,
    socket: str | None,
) -> None:
    """Ask the owner of the object TAG to change it, and print the new revision.

    Without --json, an attribute keeps its kind of value. Exits 1 if the edit is refused.

    \b
    odsbus edit FRA FDS.LH224 stand=12 runway=18
    odsbus edit FRA FDS.LH224 'route=["ANEKI", "T163"]' --remove remark
    """
    if not (words or remove):
        raise click.UsageError("give at least one NAME=VALUE, or --remove")
    with usage_errors():
        object_key(domain, tag)
        texts = _split(words)
    with odsbus.connect(socket=socket) as bus:
        present: dict[str, Any] = {}
        with suppress(odsbus.Refused):  # The right to edit includes none to watch.
            for state in read_objects(bus.domain(domain), [tag])[0].values():
                present = {} if as_json else state.attributes
                if absent := [name for name in remove if name not in state.attributes]:
                    raise click.ClickException(f"{tag} has no attribute {plain(absent[0])}")
        with usage_errors():
            changes = {
                name: _value(name, text, present.get(name), as_json) for name, text in texts.items()
            }
            try:
                revision = bus.domain(domain).edit(
                    tag, changes, remove=remove, if_revision=if_revision, timeout=timeout
                )
            except odsbus.RemoteError as error:
                raise click.ClickException(f"its owner refused: {plain(str(error))}") from None
    print_line(str(revision))


def _split(words: tuple[str, ...]) -> dict[str, str]:
    texts = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not equals:
            raise ValueError(f"{word!r} is not of the form NAME=VALUE")
        if check_attribute(name).decode() in texts:
            raise ValueError(f"{name} is given twice")
        texts[name] = text
    return texts


def _value(name: str, text: str, present: object, as_json: bool) -> Any:
    if type(present) is str:
        return text
    if type(present) is datetime and not text.startswith(("{", "null")):
        return datetime.fromtimestamp(parse_time(text), UTC)
    try:
        value = from_json(text)
    except ValueError as error:
        if as_json:
            raise ValueError(f"the value of {name}: {error}") from None
        value = text
    if type(present) is float and type(value) is int:
        return float(value)
    is_number = {type(present), type(value)} <= {int, float}
    if not (present is None or value is None or is_number or type(value) is type(present)):
        kind = type(present).__name__
        raise ValueError(
            f"{name} is of type {kind}, and {text!r} is not: to change that, use --json"
        )
    return value
