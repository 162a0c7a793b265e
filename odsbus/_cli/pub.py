"""`odsbus pub`."""

import click

import odsbus
from odsbus._cli import TakesNegativeNumbers, no_listener, socket_option, usage_errors
from odsbus._protocol.subjects import check_publishable
from odsbus._protocol.values.encode import encode
from odsbus._protocol.values.json_form import from_json

_FLUSH_S = 10


@click.command(cls=TakesNegativeNumbers)
@click.argument("subject")
@click.argument("value")
@click.option("--json", "as_json", is_flag=True, help="VALUE is JSON, not text.")
@click.option("--certified", is_flag=True, help="Keep it on disk until its listeners have it.")
@no_listener.option
@socket_option
def pub(
    subject: str,
    value: str,
    as_json: bool,
    certified: bool,
    allow_no_listener: bool,
    socket: str | None,
) -> None:
    """Publish one message, and wait until every host has it.

    \b
    odsbus pub ATIS.EDDF 'information Kilo'
    odsbus pub WX.EDDF.wind '{"dir": 250, "kt": 12}' --json
    """
    no_listener.check_option(allow_no_listener, certified)
    with usage_errors():
        check_publishable(subject)
    with usage_errors("bad VALUE: "):
        parsed = from_json(value) if as_json else value
        encode(parsed)
    timeout = _FLUSH_S if certified else None
    required = not allow_no_listener
    with odsbus.connect(socket=socket) as bus, usage_errors("bad VALUE: "):
        with no_listener.explained(subject):
            bus.publish(
                subject, parsed, certified=certified, timeout=timeout, require_listener=required
            )
        bus.flush(_FLUSH_S)
