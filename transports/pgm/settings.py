"""The engine's limits, and its counters."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class EngineLimits:
    """The engine's time-outs and bounds. docs/daemon.md gives the cost and effect of each."""

    lease_s: float = 3.0
    discovery_s: float = 0.3
    remember_s: float = 3600.0
    max_hosts: int = 200
    repair_window_s: float = 60.0
    repair_window_bytes: int = 128 * 1024 * 1024
    # A full window of small changes takes a subscriber at 10,000 a second less than a lease.
    window_packets: int = 384
    socket_buffer_bytes: int = 4 * 1024 * 1024
    reorder_packets: int = 16384
    # Half the rate that a flow-controlled subscriber must read, so the floor never overruns it.
    floor_messages_per_s: float = 5000.0
    floor_packets_per_s: float = 300.0
    pace_timeout_s: float = 1.0
    lossy_share: float = 0.25
    capped_repairs_per_s: float = 2000.0

    @property
    def heartbeat_s(self) -> float:
        return self.lease_s / 6


@dataclass(slots=True)
class EngineCounters:
    """Totals since the daemon started. The field names are keys of the daemon's status."""

    packets_sent: int = 0
    packets_received: int = 0
    heartbeats_sent: int = 0
    naks_sent: int = 0
    naks_received: int = 0
    repairs_sent: int = 0
    repeats_sent: int = 0
    repairs_received: int = 0
    repairs_capped: int = 0
    repairs_too_late: int = 0
    unrepaired_losses: int = 0
    dropped_malformed: int = 0
    dropped_foreign: int = 0
    dropped_unjoined: int = 0
    dropped_duplicate: int = 0
    dropped_too_many_hosts: int = 0
    dropped_wrong_key: int = 0
    dropped_forged: int = 0
    dropped_replayed: int = 0
