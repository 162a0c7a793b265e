"""`odsbus pub`."""

import click

import odsbus
from odsbus._cli import TakesNegativeNumbers, socket_option, usage_errors
from odsbus._cli.text import from_json
from odsbus._codec.encode import encode
from odsbus._subjects import check_publishable

_FLUSH_S = 10


@click.command(cls=TakesNegativeNumbers)
@click.argument("subject")
@click.argument("value")
@click.option("--json", "as_json", is_flag=True, help="VALUE is JSON, not text.")
@click.option("--certified", is_flag=True, help="Keep it on disk until its listeners have it.")
@socket_option
def pub(subject: str, value: str, as_json: bool, certified: bool, socket: str | None) -> None:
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
        bus.publish(subject, parsed, certified=certified, timeout=_FLUSH_S if certified else None)
        bus.flush(_FLUSH_S)
