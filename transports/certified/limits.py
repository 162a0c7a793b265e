"""The limits on what a ledger stores beside the messages that it owes."""

from dataclasses import dataclass

WARNING_SHARE = 0.75  # The operator is warned once this much of a budget is used.


@dataclass(frozen=True, slots=True)
class LedgerLimits:
    """The daemon's settings of the same names."""

    remember_ids_s: float
    id_bytes: int
    retention_s: float
    retention_bytes: int
