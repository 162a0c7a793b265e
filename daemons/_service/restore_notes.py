"""The note that `odsbus restore` leaves in a state folder, for the daemon's audit trail."""

import os
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from odsbus.daemons._service import audit

_PREFIX, _SUFFIX = "restored-", ".json"
_MAX_BYTES = 1 << 16


class _Note(msgspec.Struct, frozen=True):
    user: int
    pid: int
    backup: str
    text: str


def write(folder: Path, backup: str, text: str) -> Path:
    now = datetime.now(UTC)
    texts = backup, f"on {now:%Y-%m-%d %H:%M:%S %Z}, {text}"
    backup, text = (one.encode(errors="backslashreplace").decode() for one in texts)
    descriptor, path = tempfile.mkstemp(_SUFFIX, f"{_PREFIX}{now:%Y%m%d-%H%M%S}-", folder)
    with open(descriptor, "wb") as file:
        file.write(msgspec.json.encode(_Note(os.getuid(), os.getpid(), backup, text)))
    return Path(path)


def log_and_remove(folder: Path) -> None:
    for path in sorted(folder.glob(f"{_PREFIX}*{_SUFFIX}")):
        try:
            with open(path, "rb") as file:
                note = msgspec.json.decode(file.read(_MAX_BYTES), type=_Note)
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            text = f"starting from a backup, but {path} cannot be read: {error}"
            audit.log_act(audit.Actor(), "restore", str(path), text)
        else:
            text = f"starting from a backup: {note.text}"
            audit.log_act(audit.Actor(note.user, note.pid), "restore", note.backup, text)
            with suppress(OSError):
                path.unlink()
