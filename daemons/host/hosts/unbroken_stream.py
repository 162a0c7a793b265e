"""The part of a host's stream between two breaks, and how much of its batched objects it gave."""

from dataclasses import dataclass, field


@dataclass(slots=True, eq=False)
class UnbrokenStream:
    """Objects that were kept current by the same one have values of the same moment."""

    # Its batched objects are all here for the watches of the snapshot requests up to this number.
    served_upto: int = 0
    has_batches: bool = False
    is_current: bool = False  # The snapshot after the break has come, so batches can be applied.
    # The sessions whose batches could not be applied whole. They wait for another snapshot.
    skipped: set[int] = field(default_factory=set)

    def after_break(self) -> "UnbrokenStream":
        return UnbrokenStream(self.served_upto, self.has_batches)
