"""`odsbus doctor`."""

import click

from odsbus._cli import json_option, socket_option
from odsbus._cli.text import counted, print_line
from odsbus._protocol.values.json_form import plain, to_json
from odsbus.daemons.tools.doctor.findings import FAULT, Finding

_INDENT = 17


@click.command(short_help="Find what is wrong with the bus, and say how to cure it.")
@click.option(
    "--search",
    is_flag=True,
    help="Listen for the bus on every interface, also if the daemon is local only or hears others.",
)
@json_option
@socket_option
def doctor(search: bool, as_json: bool, socket: str | None) -> None:
    """Check interface, keys, multicast in both directions, MTU, loss, buffers, versions and lasting
    troubles, on every host that answers. Exits 1 if it finds a fault."""
    # Imported here, so that `odsbus --help` stays quick.
    from odsbus.daemons.tools.doctor.diagnosis import diagnose

    findings = diagnose(socket, search)
    for finding in findings:
        print_line(to_json(finding._asdict()) if as_json else _text(finding))
    if faults := [finding.check for finding in findings if finding.level == FAULT]:
        checks = ", ".join(dict.fromkeys(faults))
        raise click.ClickException(f"{counted(len(faults), 'fault')}: {checks}")


def _text(finding: Finding) -> str:
    level = finding.level.upper() if finding.level == FAULT else finding.level
    line = f"{level:<5}  {finding.check:<9} {plain(finding.text)}"
    return f"{line}\n{'':<{_INDENT}}cure: {plain(finding.cure)}" if finding.cure else line
