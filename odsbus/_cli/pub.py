"""`odsbus pub`."""

import re
from typing import Any

import click

import odsbus
from odsbus._cli import socket_option, usage_errors
from odsbus._cli.text import from_json
from odsbus._codec.encode import encode
from odsbus._subjects import check_publishable

_FLUSH_S = 10


class _TakesNegativeNumbers(click.Command):
    """Hides `-5` and `-3 hPa` from the parser of options, behind what no argument can hold."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [re.sub(r"^(?=-[\d.])", "\0", word) for word in args])

    def invoke(self, ctx: click.Context) -> Any:
        for name, value in ctx.params.items():
            if isinstance(value, str):
                ctx.params[name] = value.removeprefix("\0")
        return super().invoke(ctx)


@click.command(cls=_TakesNegativeNumbers)
@click.argument("subject")
@click.argument("value")
@click.option("--json", "as_json", is_flag=True, help="VALUE is JSON, not text.")
@socket_option
def pub(subject: str, value: str, as_json: bool, socket: str | None) -> None:
    """Publish one message, and wait until every host has it.

    \b
    odsbus pub ATIS.EDDF 'information Kilo'
    odsbus pub WX.EDDF.wind '{"dir": 250, "kt": 12}' --json
    """
    with usage_errors():
        check_publishable(subject)
    with usage_errors("bad VALUE: "):
        parsed = from_json(value) if as_json else value
        encode(parsed)
    with odsbus.connect(socket=socket) as bus, usage_errors("bad VALUE: "):
        bus.publish(subject, parsed)
        bus.flush(_FLUSH_S)
