"""The daemon's settings, and the file that changes them."""

import dataclasses
import difflib
import math
import tomllib
from dataclasses import dataclass
from pathlib import Path

from odsbus.transports.pgm.settings import Limits

FORMAT_VERSION = 1
_MAX_FILE_BYTES = 1024 * 1024
_MB = 1024 * 1024


@dataclass(frozen=True, slots=True)
class Settings(Limits):
    """docs/daemon.md says what each costs, and what happens past it."""

    socket_buffer_bytes: int = 4 * _MB
    backlog_bytes: int = 64 * _MB
    client_backlog_bytes: int = 256 * _MB
    max_clients: int = 1000
    max_registrations: int = 200_000
    max_objects: int = 1_000_000
    max_tombstones: int = 100_000
    max_saved_names: int = 10_000
    state_bytes_per_s: int = 12 * _MB
    ledger_bytes: int = 1024 * _MB
    catch_up_bytes_per_s: int = 8 * _MB
    remember_ids_s: float = 86400.0


_TYPES = {field.name: type(field.default) for field in dataclasses.fields(Settings)}
_AT_LEAST = {
    "discovery_s": 0,
    "lease_s": 0.1,
    "max_hosts": 2,
    "window_packets": 4,
    "reorder_packets": 4,
    "socket_buffer_bytes": 8192,
}


class SettingsError(Exception):
    pass


def load(path: Path) -> Settings:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise SettingsError("it is over 1 MB, so it cannot be a configuration file")
        wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))  # As PowerShell writes it.
        return _parse(tomllib.loads(data.decode("utf-16" if wide else "utf-8-sig")))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise SettingsError(f"{path}: line {line} is not UTF-8: save the file as UTF-8") from None
    except (tomllib.TOMLDecodeError, SettingsError) as error:
        raise SettingsError(f"{path}: {error}") from None


def _parse(document: dict[str, object]) -> Settings:
    for key in document:
        if key in _TYPES:
            raise SettingsError(f"{key} belongs under [limits]")
        _check_known(key, ["version", "limits"])
    if (version := document.get("version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise SettingsError(
            f"this release reads version {FORMAT_VERSION} (a number), not {version!r}"
        )
    limits = document.get("limits", {})
    if not isinstance(limits, dict):
        raise SettingsError("limits must be a table: write [limits] on a line of its own")
    return Settings(**{key: _number(key, value) for key, value in limits.items()})  # type: ignore[arg-type]


def _check_known(key: str, known: list[str]) -> None:
    if key not in known:
        close = difflib.get_close_matches(key.lower(), known, n=1)
        hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
        raise SettingsError(f"unknown key {key!r}: {hint}")


def _number(key: str, value: object) -> float:
    _check_known(key, list(_TYPES))
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise SettingsError(f"limits.{key} must be a number, without quotes or unit, not {value!r}")
    if _TYPES[key] is int and value != int(value):
        raise SettingsError(f"limits.{key} must be a whole number, not {value}")
    if key in _AT_LEAST and value < _AT_LEAST[key]:
        raise SettingsError(f"limits.{key} must be at least {_AT_LEAST[key]}, not {value}")
    if key not in _AT_LEAST and value <= 0:
        raise SettingsError(f"limits.{key} must be above zero, not {value}")
    return int(value) if _TYPES[key] is int else float(value)
