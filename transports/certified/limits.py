"""The limits on what a ledger stores beside the messages that it owes."""

from dataclasses import dataclass

ROWS_PER_TIDY = 5000  # One round of upkeep deletes or converts this many rows of a table.
WARNING_SHARE = 0.75  # The operator is warned once this much of a budget is used.


@dataclass(frozen=True, slots=True)
class LedgerLimits:
    """The daemon's settings of the same names."""

    remember_ids_s: float
    id_bytes: int
    retention_s: float
    retention_bytes: int
