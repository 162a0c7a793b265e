"""The daemon's limits, and the table `[limits]` that changes them."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from odsbus.transports.certified.limits import LedgerLimits
from odsbus.transports.pgm.settings import EngineLimits

if TYPE_CHECKING:
    from odsbus.daemons._service.config import ConfigTable

_MB = 1024 * 1024
# The share of the lease after which a silent client or host loses its roles. It is below 1, so that
# a successor has taken over by the end of the lease.
RESPONSIVE_SHARE = 0.9


@dataclass(frozen=True, slots=True)
class Settings(EngineLimits):
    """The daemon's limits. docs/daemon.md says what each costs, and what happens past it."""

    backlog_bytes: int = 64 * _MB
    client_backlog_bytes: int = 256 * _MB
    lag_warning_s: float = 5.0
    max_clients: int = 1000
    max_registrations: int = 200_000
    max_objects: int = 1_000_000
    max_user_clients: int = 750
    max_user_registrations: int = 400_000
    max_user_objects: int = 750_000
    user_object_bytes: int = 2048 * _MB
    user_backlog_bytes: int = 1024 * _MB
    user_watch_bytes: int = 1024 * _MB
    saved_bytes: int = 128 * _MB
    max_tombstones: int = 100_000
    max_saved_names: int = 10_000
    state_bytes_per_s: int = 12 * _MB
    ledger_bytes: int = 1024 * _MB
    catch_up_bytes_per_s: int = 8 * _MB
    remember_ids_s: float = 86400.0
    id_bytes: int = 3072 * _MB
    retention_s: float = 86400.0
    retention_bytes: int = 256 * _MB

    @property
    def ledger_limits(self) -> LedgerLimits:
        return LedgerLimits(
            self.remember_ids_s, self.id_bytes, self.retention_s, self.retention_bytes
        )


_TYPES = {field.name: type(field.default) for field in dataclasses.fields(Settings)}
KEYS = tuple(_TYPES)
_MOST_BUFFER_BYTES = 1024 * _MB - 1  # Linux doubles it, in a C int.
_MOST = 10**18  # The data path adds and doubles limits in 64 bits.
_AT_LEAST = {
    "discovery_s": 0,
    "lease_s": 0.1,
    "max_hosts": 2,
    "window_packets": 4,
    "reorder_packets": 4,
    "socket_buffer_bytes": 8192,
}


def read_limits(table: "ConfigTable") -> Settings:
    values: dict[str, Any] = {
        key: (table.integer if _TYPES[key] is int else table.number)(key, 0, _AT_LEAST.get(key))
        for key in table.only(*KEYS)
    }
    for key, value in values.items():
        if value > (most := _MOST_BUFFER_BYTES if key == "socket_buffer_bytes" else _MOST):
            raise table.error(key, f"it must be at most {most}")
    return Settings(**values)
