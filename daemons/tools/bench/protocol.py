"""What the two ends agree on.

A run calls `begin` on every responder, `echo` on each in turn, publishes its stream, and calls
`report`. A message of the stream holds bytes, and None marks its end.
"""

from typing import NamedTuple

SUBJECTS = "odsbus.bench.>"
EVERYONE = "odsbus.bench.all"


def responder_subject(responder: str) -> str:
    return f"odsbus.bench.to.{responder}"


def stream_subject(run: str) -> str:
    return f"odsbus.bench.run.{run}"


class StreamReport(NamedTuple):
    """What a responder has seen of one run."""

    ended: bool
    received: int
    span_s: float  # From the first message to the last, by the responder's clock.
    gaps: int
    naks_sent: int | None
    repairs_received: int | None
