"""`odsbus pub`."""

import click

import odsbus
from odsbus._cli import socket_option, usage_errors
from odsbus._cli.text import from_json
from odsbus._codec.encode import encode
from odsbus._subjects import check_publishable

_FLUSH_S = 10


# Unknown options pass as arguments, so that a value may be a negative number.
@click.command(context_settings={"ignore_unknown_options": True})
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
