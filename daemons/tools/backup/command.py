"""The arguments and the output of `odsbus backup` and `odsbus restore`."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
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

    state_dir = state_dir or _ask_for_state_dir(socket)
    has_units = state_dir.resolve() == _DAEMON_FOLDER.resolve()
    with _working("No backup was made"):
        gateways = [one for one in _GATEWAY_FOLDERS if has_units and _has_state(one)]
        files = taking.find_files(state_dir, [*gateways, *also])
        made = taking.take(files, destination)
    for entry in made.files:
        print_line(f"{size(entry.size):>9}  {entry.path}")
    print_line(f"{plain(str(destination))} holds {counted(len(files), 'file')}, all checked")
    left_out = ["keys", "the configuration"]
    if has_units and os.path.exists(_RECORDING) and _RECORDING.resolve() not in files.values():
        left_out.append(f"{_RECORDING} (add it with --also)")
    print_line(f"not included: {', '.join(left_out)}")


@click.command(short_help="Put the files of a backup in place.")
@click.argument("backup", type=_FOLDER)
@click.option("--check", is_flag=True, help="Check the backup and list its files. Restore nothing.")
@click.option("--replace", is_flag=True, help="Move files that are in the way into a subfolder.")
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
    backup: Path, check: bool, replace: bool, only: tuple[str, ...], to: Path | None
) -> None:
    """Put the files of the folder BACKUP back. Stop their programs first.

    Restore a daemon's files only in place of the host that they came from.
    """
    from odsbus.daemons.tools.backup import manifest, restoring

    kept = []
    with _working():
        made = manifest.read(backup)
        targets = restoring.choose(made, set(only), to)
        if check:
            for entry in targets.values():
                manifest.check_copy(backup / entry.name, entry)
        else:
            kept = restoring.restore(backup, made, targets, replace)
    for path, entry in targets.items():
        print_line(f"{size(entry.size):>9}  {plain(str(path))}")
    origin = f"{plain(made.machine)} as of {made.taken:%Y-%m-%d %H:%M:%S %Z}"
    print_line(f"the backup of {origin} is {'whole' if check else 'restored'}")
    for folder in kept:
        print_line(f"what was there before is in {plain(str(folder))}")


def _has_state(folder: Path) -> bool:
    """Raises for a folder that this user may not read, which must not be passed over."""
    return folder.exists() and any(name.endswith(".db") for name in os.listdir(folder))


def _ask_for_state_dir(socket: str | None) -> Path:
    try:
        with odsbus.connect(socket=socket) as bus:
            folder = bus.status().get("state_dir")
    except odsbus.NoDaemon as error:
        raise click.ClickException(
            f"{error}. To back up a daemon that is stopped, give its --state-dir"
        ) from None
    if not folder:
        raise click.ClickException("this daemon does not say where its state is: give --state-dir")
    return Path(folder)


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
