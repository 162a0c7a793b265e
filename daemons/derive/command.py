"""The arguments of `odsbus derive`. The work is imported on demand, to keep `--help` quick."""

from pathlib import Path

import click

from odsbus._cli import EXISTING_FILE
from odsbus._cli.text import print_line
from odsbus.daemons._service import host_name, lifecycle
from odsbus.daemons._service.logs import LogStyle
from odsbus.daemons._service.options import days, server_options


@click.command(short_help="Put legacy inputs in order, and derive objects and events by rules.")
@click.argument("file", type=EXISTING_FILE, metavar="RULES.py")
@click.option(
    "--store",
    metavar="PATH|URL",
    help="An SQLite file, or postgresql://USER@HOST/DATABASE. A pair shares it. "
    "Default: RULES.db, beside the rules.",
)
@click.option(
    "--weight",
    type=click.IntRange(-(1 << 62), 1 << 62),
    default=0,
    metavar="N",
    help="Of a pair, the heavier is active. Default: 0.",
)
@click.option(
    "--keep-days",
    type=days,
    default="30",
    metavar="N",
    help="How long finished instances and rejected inputs stay in the store. Default: 30.",
)
@click.option("--check", is_flag=True, help="Load the rules, and exit without starting.")
@server_options
def derive(
    file: Path,
    store: str | None,
    weight: int,
    keep_days: float,
    check: bool,
    socket: str | None,
    log_style: LogStyle,
) -> None:
    """Store each input, order it by its instance's own number, and apply the rules in RULES.py.

    Run it twice with one store, for a hot-standby pair.
    """
    from odsbus.daemons.derive.rules_file import load_rules
    from odsbus.daemons.derive.service import DeriveService

    rules = load_rules(file)
    if check:
        print_line("the rules are good")
        return
    location, folder = store or str(file.with_suffix(".db")), file.absolute().parent
    with lifecycle.running(log_style) as stopping:
        host_name.ask_daemon(socket)
        DeriveService(rules, folder, location, weight, keep_days * 86400, socket, stopping).run()
