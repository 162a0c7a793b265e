"""`odsbus sub`."""

from time import monotonic

import click

import odsbus
from odsbus._cli import json_option, seconds_option, socket_option, usage_errors
from odsbus._cli.text import event_json, event_line, print_line
from odsbus._protocol.channel_specs import subscription_spec


@click.command()
@click.argument("pattern")
@json_option
@click.option("--count", type=click.IntRange(min=1), metavar="N", help="End after N messages.")
@seconds_option("--timeout", help="End after S seconds; with status 1 if that is short of --count.")
@click.option(
    "--durable",
    metavar="NAME",
    help="Be the listener NAME, and acknowledge each certified message once it is printed.",
)
@socket_option
def sub(
    pattern: str,
    as_json: bool,
    count: int | None,
    timeout: float | None,
    durable: str | None,
    socket: str | None,
) -> None:
    """Print the messages whose subject matches PATTERN.

    In a pattern * is one token and a final > is one or more. Quote it, or the shell takes them.

    \b
    odsbus sub 'WX.*.wind'
    odsbus sub '_ODS.>' --json
    """
    with usage_errors():
        subscription_spec(pattern, durable)
    show, received = event_json if as_json else event_line, 0
    with odsbus.connect(socket=socket) as bus:
        subscription = bus.subscribe(pattern, durable=durable)
        click.echo("ready", err=True)
        deadline = monotonic() + (float("inf") if timeout is None else timeout)
        while received != count and (left_s := deadline - monotonic()) > 0:
            try:
                event = subscription.get(left_s)
            except odsbus.Timeout:
                break
            print_line(show(event))
            event.ack()
            received += isinstance(event, odsbus.Message)
    if count and received < count:
        raise click.ClickException(f"only {received} of {count} messages came in {timeout:g} s")
