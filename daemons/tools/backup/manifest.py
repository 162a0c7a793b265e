"""`backup.json`, which is written last, and lists a backup's files with their checksums."""

import hashlib
import os
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from odsbus._errors import Error

NAME = "backup.json"
FORMAT = 1
_MAX_BYTES = 1 << 20

_Mode = Annotated[int, Meta(ge=0, le=0o777)]
_Account = Annotated[str, Meta(pattern=r"\A[^\x00]+\Z")] | Annotated[int, Meta(ge=0, lt=2**32 - 1)]


class BackupError(Error):
    """A backup cannot be made or restored. The text names the cause."""


class Access(msgspec.Struct, frozen=True):
    """The user and group go by name if they have one, since numbers differ between machines."""

    user: _Account
    group: _Account
    mode: _Mode


class Entry(msgspec.Struct, frozen=True):
    """One file. `name` is that of its copy, and `path` is where it came from."""

    name: Annotated[str, Meta(pattern=r"\A(?!\.\.?\Z)[^/\x00]+\Z")]
    path: Annotated[str, Meta(pattern=r"\A(/(?!\.\.?(/|\Z))[^/\x00]+)+\Z")]
    access: Access
    folder_access: Access
    size: Annotated[int, Meta(ge=0)]
    sha256: str


class _Header(msgspec.Struct, frozen=True):
    format: int


class Manifest(_Header, frozen=True):
    release: str
    machine: str
    taken: Annotated[datetime, Meta(tz=True)]
    files: Annotated[list[Entry], Meta(min_length=1)]
    host_id: str | None = None
    host: str | None = None  # Its name on the bus, which only a running daemon can give.

    @property
    def origin(self) -> str:
        named = f"host {self.host}" if self.host else "the host"
        when = f"{self.taken:%Y-%m-%d %H:%M:%S %Z}"
        return f"{named} with id {self.host_id} on {self.machine} as of {when}"

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


def decode(data: bytes) -> Manifest:
    try:
        if (found := msgspec.json.decode(data, type=_Header).format) != FORMAT:
            raise BackupError(f"it is of format {found}, and this release reads format {FORMAT}")
        manifest = msgspec.json.decode(data, type=Manifest)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BackupError(f"it is damaged ({error})") from None
    if len({entry.name for entry in manifest.files}) < len(manifest.files):
        raise BackupError("it is damaged (it lists a file twice)")
    return manifest


def read(folder: Path) -> Manifest:
    try:
        with open(folder / NAME, "rb") as file:
            return decode(file.read(_MAX_BYTES))
    except FileNotFoundError:
        raise BackupError(
            f"{folder} has no {NAME}: it is not a backup, or one that was never finished"
        ) from None
    except BackupError as error:
        raise BackupError(f"cannot use {folder / NAME}: {error}") from None


def sha256(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_copy(path: Path, entry: Entry) -> None:
    """Raises unless the file at `path` is the one that `entry` describes."""
    if os.path.getsize(path) != entry.size or sha256(path) != entry.sha256:
        raise BackupError(f"the backup is damaged: {entry.name} has changed since it was made")
