"""`odsbus pub`."""

import click

import odsbus
from odsbus._cli import TakesNegativeNumbers, socket_option, usage_errors
from odsbus._cli.certified_options import (
    allow_no_listener_option,
    check_allow_no_listener,
    explaining_no_listener,
)
from odsbus._protocol.subjects import check_publishable
from odsbus._protocol.values.encode import encode
from odsbus._protocol.values.json_form import from_json

_FLUSH_S = 10


@click.command(cls=TakesNegativeNumbers)
@click.argument("subject")
@click.argument("value")
@click.option("--json", "as_json", is_flag=True, help="VALUE is JSON, not text.")
@click.option("--certified", is_flag=True, help="Keep it on disk until its listeners have it.")
@allow_no_listener_option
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
    check_allow_no_listener(allow_no_listener, certified)
    with usage_errors():
        check_publishable(subject)
    with usage_errors("bad VALUE: "):
        parsed = from_json(value) if as_json else value
        encode(parsed)
    with odsbus.connect(socket=socket) as bus, usage_errors("bad VALUE: "):
        with explaining_no_listener(subject):
            bus.publish(
                subject,
                parsed,
                certified=certified,
                timeout=_FLUSH_S if certified else None,
                require_listener=not allow_no_listener,
            )
        bus.flush(_FLUSH_S)
