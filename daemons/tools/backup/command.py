"""The arguments and the output of `odsbus backup` and `odsbus restore`."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

import odsbus
from odsbus._cli import socket_option
from odsbus._cli.text import counted, print_line, size
from odsbus._protocol.values.json_form import plain

_FOLDER = click.Path(exists=True, file_okay=False, readable=False, path_type=Path)
# Where the systemd units keep their state.
_DAEMON_FOLDER = Path("/var/lib/odsbus")
_GATEWAY_FOLDERS = (Path("/var/lib/odsbus-iiop"), Path("/var/lib/odsbus-link"))
_RECORDING = Path("/var/lib/odsbus-record/store.db")
_REPORT_S = 10.0


@click.command(short_help="Copy this host's state, while it runs.")
@click.argument("destination", type=click.Path(path_type=Path))
@click.option(
    "--state-dir",
    type=_FOLDER,
    metavar="DIR",
    help="The daemon's state folder. Default: that of the running daemon.",
)
@click.option(
    "--also",
    type=click.Path(exists=True, readable=False, path_type=Path),
    multiple=True,
    metavar="PATH",
    help="Another SQLite file, such as a recording, or a folder of them. Can be repeated.",
)
@socket_option
def backup(
    destination: Path, state_dir: Path | None, also: tuple[Path, ...], socket: str | None
) -> None:
    """Copy this host's state into the new folder DESTINATION. Its programs can keep running.

    It holds the daemon's files and, under systemd, those of the CORBA gateway and the link. It
    holds no keys and no configuration.
    """
    # Imported here, so that `odsbus --help` stays quick.
    from odsbus.daemons.tools.backup import taking

    state_dir, host = _ask_daemon(socket, state_dir)
    has_units = state_dir.resolve() == _DAEMON_FOLDER.resolve()
    with _working("No backup was made"):
        gateways = [one for one in _GATEWAY_FOLDERS if has_units and _has_state(one)]
        for folder in state_dir, *gateways:
            if destination.resolve().is_relative_to(folder.resolve()):
                raise odsbus.Error(
                    f"{destination} is inside the state folder {folder}, and would be lost with it"
                )
        files = taking.find_files(state_dir, [*gateways, *also])
        made = taking.take(files, destination, host)
    for entry in made.files:
        print_line(f"{size(entry.size):>9}  {entry.path}")
    print_line(f"{plain(str(destination))} holds {counted(len(files), 'file')}, all checked")
    if not (host and _report_to_daemon(socket, destination)):
        print_line("no daemon has logged this backup")
    left_out = ["keys", "the configuration"]
    if has_units and os.path.exists(_RECORDING) and _RECORDING.resolve() not in files.values():
        left_out.append(f"{_RECORDING} (add it with --also)")
    print_line(f"not included: {', '.join(left_out)}")


@click.command(short_help="Put the files of a backup in place.")
@click.argument("backup", type=_FOLDER)
@click.option("--check", is_flag=True, help="Check the backup and list its files. Restore nothing.")
@click.option("--replace", is_flag=True, help="Move files that are in the way into a subfolder.")
@click.option(
    "--other-host", is_flag=True, help="Restore even if the state folder has another host id."
)
@click.option(
    "--only", multiple=True, metavar="NAME", help="Only this file, as link.db. Can be repeated."
)
@click.option(
    "--to",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Put the files there. Default: where each came from.",
)
def restore(
    backup: Path,
    check: bool,
    replace: bool,
    other_host: bool,
    only: tuple[str, ...],
    to: Path | None,
) -> None:
    """Put the files of the folder BACKUP back. Stop their programs first.

    Restore a daemon's files only in place of the host that they came from.
    """
    from odsbus.daemons.tools.backup import manifest, restoring

    aside = restoring.SetAside([], False, None)
    with _working():
        made = manifest.read(backup)
        targets = restoring.choose(made, set(only), to)
        if check:
            for entry in targets.values():
                manifest.check_copy(backup / entry.name, entry)
        else:
            aside = restoring.restore(backup, made, targets, replace, other_host)
    for path, entry in targets.items():
        print_line(f"{size(entry.size):>9}  {plain(str(path))}")
    print_line(f"the backup of {plain(made.origin)} is {'whole' if check else 'restored'}")
    if owed := aside.undelivered:
        messages = counted(owed.messages, "undelivered message")
        lost = f"{owed.not_in_backup} not in the backup, which will not be delivered"
        print_line(f"the ledger that is set aside holds {messages}, with {lost}")
    elif aside.has_ledger:
        print_line("the ledger that is set aside cannot be read, and may hold undelivered messages")
    for folder in aside.folders:
        print_line(f"what was there before is in {plain(str(folder))}")


def _has_state(folder: Path) -> bool:
    """Raises for a folder that this user may not read, which must not be passed over."""
    return folder.exists() and any(name.endswith(".db") for name in os.listdir(folder))


def _ask_daemon(socket: str | None, state_dir: Path | None) -> tuple[Path, str | None]:
    """The state folder, and the host's name if the daemon that answers is that folder's."""
    try:
        with odsbus.connect(socket=socket) as bus:
            status = bus.status()
    except odsbus.Error as error:
        if state_dir:
            return state_dir, None
        if not isinstance(error, odsbus.NoDaemon):
            raise
        raise click.ClickException(
            f"{error}. To back up a daemon that is stopped, give its --state-dir"
        ) from None
    folder = status.get("state_dir")
    if state_dir:
        return state_dir, status["host"] if str(state_dir.resolve()) == folder else None
    if not folder:
        raise click.ClickException("this daemon does not say where its state is: give --state-dir")
    return Path(folder), status["host"]


def _report_to_daemon(socket: str | None, destination: Path) -> bool:
    """For its audit trail."""
    name = os.fsencode(destination.resolve()).decode(errors="replace")
    with suppress(odsbus.Error), odsbus.connect(socket=socket) as bus:
        bus._request("backup", _REPORT_S, name=name)
        return True
    return False


@contextmanager
def _working(outcome: str = "") -> Iterator[None]:
    """New files are private, and SIGTERM removes the unfinished ones as Ctrl-C does."""
    from odsbus._requirements import check_sqlite

    check_sqlite()
    os.umask(0o077)
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except (OSError, odsbus.Error) as error:
        parts = [str(error)]
        if isinstance(error, OSError) and error.strerror:
            parts = [f"{error.filename}: {error.strerror}" if error.filename else error.strerror]
        if isinstance(error, PermissionError):
            parts.append("Run this as root, or as the user who owns the files")
        raise click.ClickException(plain(". ".join(filter(None, [*parts, outcome])))) from None
