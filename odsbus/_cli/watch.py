"""`odsbus watch`."""

import click

import odsbus
from odsbus._cli import json_option, socket_option, usage_errors
from odsbus._cli.lookup import until_synced
from odsbus._cli.terminal import can_draw, exit_on_termination
from odsbus._cli.text import event_json, event_line, print_line
from odsbus._protocol.channel_specs import watch_spec


@click.command(short_help="Show the objects of DOMAIN as they change.")
@click.argument("domain")
@click.argument("tags", default=">")
@click.option(
    "--attribute", "names", multiple=True, metavar="NAME", help="Only this one. May be repeated."
)
@json_option
@click.option(
    "--snapshot",
    is_flag=True,
    help="End once the state is complete; with status 1 if hosts are missing.",
)
@socket_option
def watch(
    domain: str,
    tags: str,
    names: tuple[str, ...],
    as_json: bool,
    snapshot: bool,
    socket: str | None,
) -> None:
    """Show the objects of DOMAIN: a live table on a terminal, and lines in a pipe.

    \b
    odsbus watch FRA
    odsbus watch FRA 'FDS.>' --attribute CTD --json
    """
    with usage_errors():
        watch_spec(domain, tags, names, None, None)
    show = event_json if as_json else event_line
    with odsbus.connect(socket=socket) as bus:
        if can_draw() and not as_json:
            from odsbus._cli.watch_table import FRAMES_PER_S, show_live, show_once

            events = bus.domain(domain).watch(tags, names or None, max_rate=FRAMES_PER_S)
            if not snapshot:
                exit_on_termination()
                show_live(events)
            for _ in until_synced(events):
                pass
            show_once(events)
        else:
            events = bus.domain(domain).watch(tags, names or None)
            for event in until_synced(events) if snapshot else events:
                print_line(show(event))
    if snapshot and (missing := events.missing):
        raise click.ClickException(
            f"the state may be incomplete, as nothing came from {', '.join(missing)}: "
            "see `odsbus status`"
        )
