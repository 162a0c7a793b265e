"""The gateway's options, and its fixed limits."""

import os
from dataclasses import dataclass
from pathlib import Path

# Each subscriber and owner takes one of the daemon's 1,000 connections.
MAX_SUBSCRIBERS = 250
MAX_OWNERS = 250
MAX_OBJECTS = 100_000
MIN_LEASE_MS, MAX_LEASE_MS = 500, 60_000


@dataclass(frozen=True)
class IiopOptions:
    """The checked arguments of `odsbus iiop`."""

    listen: str
    port: int
    insecure: bool
    socket: str | None
    state_dir: Path | None
    drop_after_s: float
    ior_file: Path | None
    naming: str | None
    channel: str | None
    to_channel: str | None
    from_channel: str | None

    @property
    def address(self) -> str:
        return f"corbaloc::1.2@{self.listen}:{self.port}/ODS"

    @property
    def folder(self) -> Path:
        if self.state_dir:
            return self.state_dir
        home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        return Path(home) / "odsbus" / f"iiop-{self.listen}-{self.port}"


def lease_seconds(lease_ms: int) -> float:
    if not MIN_LEASE_MS <= lease_ms <= MAX_LEASE_MS:
        raise ValueError(f"a lease must be {MIN_LEASE_MS} to {MAX_LEASE_MS} ms, not {lease_ms}")
    return lease_ms / 1000
