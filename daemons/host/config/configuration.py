"""The daemon's configuration. Flags override the environment, which overrides the file."""

import contextlib
import dataclasses
import re
import stat
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from odsbus._protocol.subjects import check_host_name
from odsbus.daemons._service import config, logs
from odsbus.daemons.host import settings
from odsbus.daemons.host.config import rule_tables
from odsbus.daemons.host.io.network import Network, choose_network
from odsbus.daemons.host.settings import Settings
from odsbus.transports.nats.cluster import names_a_cluster
from odsbus.transports.udp.carrier import parse_group

DEFAULT_GROUP = "239.255.79.68:7500"


@dataclass(frozen=True, slots=True)
class DaemonOptions:
    """The table `[daemon]`. Each has a flag of the same name."""

    name: str | None = None
    interface: tuple[str, ...] = ()
    group: str = DEFAULT_GROUP
    key_file: Path | None = None
    identity_file: Path | None = None
    insecure: bool = False
    socket: str | Path | None = None
    socket_mode: int | None = None
    socket_group: int | None = None
    state_dir: Path | None = None
    expect_hosts: tuple[str, ...] | None = None
    alone: bool = False

    @property
    def key_files(self) -> tuple[Path | None, Path | None]:
        return self.key_file, self.identity_file


_OPTIONS = tuple(field.name for field in dataclasses.fields(DaemonOptions))
_KEY_FILES = ("key_file", "identity_file")
_HOMES = {
    "daemon": _OPTIONS,
    "limits": settings.KEYS,
    "log": ("format", "level"),
    "[allow]": rule_tables.KEYS,
}


class Configuration:
    """The checked options, limits, log style and rules. `given` has the flags and the environment.

    Raises UsageError for a fault in `given`, and ConfigError for one in the file.
    """

    def __init__(self, file: Path | None, given: Mapping[str, Any]) -> None:
        self.file = file
        self._given = given
        document = config.load(file, _HOMES)
        self._table = document.table("daemon").only(*_OPTIONS)
        self.options = self._read_options()
        self.settings: Settings = settings.read_limits(document.table("limits"))
        self.log = logs.read_style(document, given.get("log_format"))
        self.rules = [rule_tables.read_rule(table) for table in document.tables("allow")]
        self._check_options_agree()
        if self.rules:
            self._check_rules_hold()

    def read_again(self) -> "Configuration":
        new = Configuration(self.file, self._given)
        if new.rules and not self._is_sealed:
            raise config.ConfigError(f"{self.file}: allow: rules need a key: restart with it")
        return new

    def awaiting_restart(self, new: "Configuration") -> list[str]:
        """The keys that differ in `new`, and that a running daemon cannot take."""
        tables: dict[str, tuple[Any, Any]] = {
            "daemon": (self.options, new.options),
            "limits": (self.settings, new.settings),
            "log": (self.log, new.log),
        }
        stays_sealed = any(self.options.key_files) and any(new.options.key_files)
        return [
            f"{name}.{key}"
            for name, (ours, theirs) in tables.items()
            for key in _HOMES[name]
            if getattr(ours, key) != getattr(theirs, key)
            and not (key in _KEY_FILES and stays_sealed)
        ]

    def find_network(self) -> Network | None:
        options, file = self.options, self.file
        folder = file.absolute().parent if file and "group" not in self._given else Path()
        try:
            network = choose_network(options.interface, options.group, folder)
        except ValueError as error:
            key = "interface" if options.interface and _is_well_formed(options.group) else "group"
            raise self._fault(key, str(error)) from None
        if network and network.exposure and not (any(options.key_files) or options.insecure):
            raise self._fault(
                "interface" if options.interface else "group",
                f"anyone on {network.exposure} could read and forge this bus's traffic: "
                "give a --key-file from `odsbus keygen` or an --identity-file from `odsbus ca`, "
                "or add --insecure to accept that",
            )
        return network

    def _read_options(self) -> DaemonOptions:
        table = self._table
        values: dict[str, Any] = {key: table.parsed(key, parse) for key, parse in _PARSERS.items()}
        values |= {key: table.path(key) for key in (*_KEY_FILES, "socket", "state_dir")}
        # A key from a flag or the environment overrides `insecure` in the file, but not vice versa.
        values["insecure"] = table.flag("insecure") and not self._given.keys() & _KEY_FILES
        values["interface"] = tuple(table.one_or_more("interface"))
        values["alone"] = table.flag("alone")
        listed = table.each("expect_hosts", _expected_host)
        values["expect_hosts"] = tuple(listed) if "expect_hosts" in table else None
        parsers = _PARSERS | {"expect_hosts": _expected_hosts}
        for key in self._given.keys() & values.keys():
            try:
                value = self._given[key]
                values[key] = parsers[key](value) if key in parsers else value
            except ValueError as error:
                raise self._fault(key, f"--{key.replace('_', '-')}: {error}") from None
        return DaemonOptions(**{key: value for key, value in values.items() if value is not None})

    def _check_options_agree(self) -> None:
        options = self.options
        for key in _KEY_FILES:
            if getattr(options, key) and (options.insecure or options.group == "none"):
                other = "--insecure" if options.insecure else "--group none"
                raise self._fault(key, f"--{key.replace('_', '-')} contradicts {other}")
        names, limit = set(options.expect_hosts or ()), self.settings.max_hosts
        if len(names) > limit:
            raise self._fault("expect_hosts", f"a bus has at most {limit} hosts (max_hosts)")
        if options.alone and names:
            raise self._fault("alone", "--alone contradicts --expect-hosts")

    @property
    def _is_sealed(self) -> bool:
        return any(self.options.key_files) or self.options.group == "none"

    def _check_rules_hold(self) -> None:
        if not self._is_sealed:
            raise config.ConfigError(
                f"{self.file}: allow: rules need a key, even on loopback, or any user could speak "
                "to the group directly: set daemon.key_file to one from `odsbus keygen`"
            )
        with contextlib.suppress(OSError):
            if self.file and (mode := self.file.stat().st_mode) & 0o002 and stat.S_ISREG(mode):
                problem = "anyone can change the rules in it: `chmod o-w` it"
                raise config.ConfigError(f"{self.file}: {problem}")

    def _fault(self, key: str, problem: str) -> Exception:
        if key in self._table and key not in self._given:
            return self._table.error(key, problem)
        return click.UsageError(problem)


def _is_well_formed(group: str) -> bool:
    """If it is, an error in choosing the network is the fault of the interface, if given."""
    with contextlib.suppress(ValueError):
        return bool(group == "none" or names_a_cluster(group) or parse_group(group))
    return False


def _expected_host(text: str) -> str:
    if "," in text or text != text.strip():
        raise ValueError(f'bad name {text[:60]!r}: list each host by itself, as in ["a", "b"]')
    return check_host_name(text)


def _expected_hosts(text: str) -> tuple[str, ...]:
    return tuple(check_host_name(name.strip()) for name in text.split(",") if name.strip())


def _mode(text: str) -> int:
    if not re.fullmatch(r"0?[0-7]{3}", text):
        raise ValueError(f"{text[:60]!r} is not a mode: write it in octal, such as 0660")
    return int(text, 8)


_PARSERS: dict[str, Callable[[str], Any]] = {
    "name": check_host_name,
    "group": str,
    "socket_mode": _mode,
    "socket_group": rule_tables.group_id,
}
