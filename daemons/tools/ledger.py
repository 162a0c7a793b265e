"""`odsbus ledger`: shows, verifies and repairs this host's ledger."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import odsbus
from odsbus._cli import one_json_option, socket_option
from odsbus._cli.text import counted, duration, listed, print_line
from odsbus._protocol.values.json_form import plain, to_json
from odsbus.daemons._survey import reports


@click.group(invoke_without_command=True)
@one_json_option
@socket_option
@click.pass_context
def ledger(context: click.Context, as_json: bool, socket: str | None) -> None:
    """Show what this host's ledger owes each listener, check it, or retire a listener."""
    if context.invoked_subcommand:
        given = {"as_json": as_json, "socket": socket}
        context.default_map = {context.invoked_subcommand: given}
    else:
        report = _request(socket, "ledger")
        print_line(to_json(report) if as_json else "\n".join(_lines(report)))


@ledger.command()
@click.option(
    "--state-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Check the ledger in the state folder of a daemon that is not running.",
)
@one_json_option
@socket_option
def verify(state_dir: Path | None, as_json: bool, socket: str | None) -> None:
    """Check every message's checksum, and the file's structure. Exits 1 if anything is damaged."""
    report = _verify_folder(state_dir) if state_dir else _request(socket, "verify")
    summary = f"{counted(report['messages'], 'message')} checked"
    problems = [plain(problem) for problem in report["problems"]]
    lines = [*problems, summary if problems else f"{summary}, all whole"]
    print_line(to_json(report) if as_json else "\n".join(lines))
    if problems:
        cure = "`odsbus ledger discard NUMBER` gives up a message" if report["damaged"] else ""
        raise click.ClickException(f"the ledger is damaged{cure and ': '}{cure}")


@ledger.command()
@click.argument("name")
@socket_option
def retire(name: str, socket: str | None) -> None:
    """Drop the backlog of the listener NAME on every host, and keep nothing more for it."""
    if not name.isprintable() or not 0 < len(name.encode()) <= 128:
        raise click.UsageError(f"{name!r} cannot be a listener's name")
    with odsbus.connect(socket=socket) as bus:
        elsewhere = False
        if all(one.name != name for one in bus.listeners()):
            elsewhere = _is_expected_elsewhere(bus, name)
        bus._request("retire", None, name=name, elsewhere=elsewhere)


def _is_expected_elsewhere(bus: odsbus.Bus, name: str) -> bool:
    """A listener that only `certify()` has named is known to that host alone."""
    try:
        answers = reports.run_survey(bus, "listener", name)
    except odsbus.Refused:  # The retirement then gives its own refusal.
        return False
    if any(report["known"] for report in answers.reports):
        return True
    unchecked = {report["host"] for report in answers.reports if not report["checked"]}
    far = {host["name"] for host in answers.status["hosts"] if host["site"]}
    if unknown := unchecked.union(answers.unanswered, answers.status["missing"], far):
        hosts = listed(sorted(unknown))
        click.echo(f"if certify() has named it on {hosts}, run this there", err=True)
    return False


@ledger.command()
@click.argument("number", type=click.IntRange(1, 2**63 - 1), metavar="NUMBER")
@socket_option
def discard(number: int, socket: str | None) -> None:
    """Give up the damaged message NUMBER. Its listeners get a gap, and then go on."""
    _request(socket, "discard", sequence=number)


def _request(socket: str | None, op: str, **fields: object) -> Any:
    with odsbus.connect(socket=socket) as bus:
        return bus._request(op, None, **fields)


def _verify_folder(folder: Path) -> dict[str, Any]:
    # Imported here, so that `odsbus --help` stays quick.
    from odsbus.transports.certified import upkeep
    from odsbus.transports.certified.file import LedgerFile, LedgerInUse, UnusableLedger
    from odsbus.transports.certified.ledger import Ledger

    if not (folder / "ledger.db").is_file():
        raise click.ClickException(f"{folder} holds no ledger.db: is it a daemon's state folder?")
    try:
        with contextlib.closing(LedgerFile(folder, upgrade=False)) as file:
            return upkeep.verify(Ledger(file, 0, time.monotonic, time.time))
    except LedgerInUse:
        raise click.ClickException(f"a daemon is using {folder}: leave out --state-dir") from None
    except UnusableLedger as error:
        cure = "Mend that, or move it away and lose what it holds, and restart the daemon"
        raise click.ClickException(f"cannot use {folder / 'ledger.db'}: {error}. {cure}") from None


def _lines(report: dict[str, Any]) -> Iterator[str]:
    used_mb, limit_mb = report["used_bytes"] / 2**20, report["limit_bytes"] / 2**20
    held = f"{counted(report['messages'], 'message')} and {counted(report['ids'], 'id')}"
    for_ids = f", and {report['id_bytes'] / 2**20:.1f} MB for ids" if report["ids"] else ""
    yield f"{held}, {used_mb:.1f} of {limit_mb:.0f} MB{for_ids}"
    if report["retained"]:
        retained = f"{counted(report['retained'], 'message')} retained for unknown listeners"
        yield f"{retained}, {report['retained_bytes'] / 2**20:.1f} MB"
    if report["listeners"]:
        yield f"\n{'listener':<20} {'state':<10} {'backlog':>9} {'oldest':>8}  patterns"
    for one in report["listeners"]:
        state = "connected" if one["connected"] else "away" if one["registered"] else "expected"
        oldest = "" if one["oldest_s"] is None else duration(one["oldest_s"])
        patterns = " ".join(map(plain, one["patterns"]))
        yield f"{plain(one['name']):<20} {state:<10} {one['backlog']:>9} {oldest:>8}  {patterns}"
