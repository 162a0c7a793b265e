"""`odsbus call`."""

from typing import Any

import click

import odsbus
from odsbus._cli import (
    TakesNegativeNumbers,
    no_listener,
    seconds_option,
    socket_option,
    usage_errors,
)
from odsbus._cli.text import print_line
from odsbus._client.core.calls.caller import TIMEOUT_S
from odsbus._client.core.certified.commits import CommitBatch
from odsbus._protocol.channel_specs import checked_names
from odsbus._protocol.values.json_form import from_json, plain, to_json

_LONGEST_EXPIRY_S = 1e6  # For `--timeout inf`, since an expiry must be finite.


@click.command(cls=TakesNegativeNumbers)
@click.argument("subject")
@click.argument("method")
@click.argument("words", metavar="[ARGUMENT]...", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Arguments and output are JSON, not text.")
@click.option("--all", "everyone", is_flag=True, help="Print every servant's reply, with its name.")
@click.option("--expect", multiple=True, metavar="NAME", help="As --all, but for these clients.")
@click.option("--oneway", is_flag=True, help="Want no reply.")
@click.option("--certified", is_flag=True, help="As --oneway, and kept for durable servants.")
@no_listener.option
@seconds_option("--timeout", help=f"How long to wait. Default: {TIMEOUT_S:g}.")
@socket_option
def call(
    subject: str,
    method: str,
    words: tuple[str, ...],
    as_json: bool,
    everyone: bool,
    expect: tuple[str, ...],
    oneway: bool,
    certified: bool,
    allow_no_listener: bool,
    timeout: float | None,
    socket: str | None,
) -> None:
    """Call METHOD on the servants of SUBJECT, and print the first reply.

    Exits 1 if the method raises, nobody serves it, or a reply is missing.

    \b
    odsbus call ILS.25C set_mode CAT3
    odsbus call ILS.25C set_power 80 --json
    odsbus call ILS.25C status --expect ils-a --expect ils-b
    """
    if (oneway or certified) and (everyone or expect):
        raise click.UsageError("a one-way call has no replies: leave out --all and --expect")
    no_listener.check_option(allow_no_listener, certified)
    with usage_errors("bad ARGUMENT: "):
        arguments = [from_json(word) if as_json else word for word in words]
    with usage_errors():
        CommitBatch().invoke(subject, method, arguments, None, None)
        checked_names("--expect", expect)
    timeout = TIMEOUT_S if timeout is None else timeout
    invocation = (subject, method, *arguments)
    with odsbus.connect(socket=socket) as bus:
        if certified:
            with no_listener.explained(subject):
                required = not allow_no_listener
                bus.invoke_oneway(
                    *invocation, certified=True, timeout=timeout, require_listener=required
                )
            bus.flush(timeout)
        elif oneway:
            bus.invoke_oneway(*invocation, expires=min(timeout, _LONGEST_EXPIRY_S) or None)
            bus.flush(timeout)
        elif everyone or expect:
            replies = bus.invoke_each(*invocation, expect=expect or None, timeout=timeout)
            _print_replies(replies, as_json)
        else:
            try:
                value = bus.invoke(*invocation, timeout=timeout)
            except odsbus.RemoteError as error:
                raise click.ClickException(f"{plain(method)} raised {plain(str(error))}") from None
            print_line(to_json(value) if as_json else plain(value))


def _print_replies(replies: odsbus.Collector, as_json: bool) -> None:
    failed = []
    for reply in replies:
        fields: dict[str, Any] = {"name": reply.name, "value": reply.value}
        text = plain(reply.value)
        if reply.error:
            failed.append(reply.name)
            error = {"type": reply.error.type, "message": reply.error.message}
            fields = {"name": reply.name, "error": error}
            text = f"raised {plain(str(reply.error))}"
        print_line(to_json(fields) if as_json else f"{plain(reply.name)} {text}")
    problems = {"no reply from": replies.missing, "it raised at": failed}
    if said := [f"{what} {', '.join(map(plain, who))}" for what, who in problems.items() if who]:
        raise click.ClickException("; ".join(said))
