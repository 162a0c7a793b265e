"""A run's result, for people."""

from typing import Any

from odsbus._cli.columns import Column, lines_of
from odsbus._cli.text import counted
from odsbus._protocol.values.json_form import plain

# Heading, field, divisor, decimals.
_COLUMNS = (
    ("calls", "round_trips", 1, 0),
    ("p50 ms", "p50_ms", 1, 2),
    ("p99 ms", "p99_ms", 1, 2),
    ("max ms", "max_ms", 1, 2),
    ("msg/s", "messages_per_s", 1, 0),
    ("MB/s", "bytes_per_s", 1 << 20, 2),
    ("lost", "lost", 1, 0),
    ("gaps", "gaps", 1, 0),
    ("NAKs", "naks_sent", 1, 0),
    ("repairs", "repairs_received", 1, 0),
)


def label(responder: dict[str, Any]) -> str:
    return plain(responder["host"] or responder["name"])


def lines(result: dict[str, Any]) -> list[str]:
    rows = result["responders"]
    columns = [Column("responder", [label(row) for row in rows])]
    for heading, name, divisor, decimals in _COLUMNS:
        cells = [
            "-" if row[name] is None else f"{row[name] / divisor:.{decimals}f}" for row in rows
        ]
        columns.append(Column(heading, cells, numeric=True))
    daemon = "restarted"
    if result["repairs_sent"] is not None:
        naks, repairs = result["naks_received"], result["repairs_sent"]
        daemon = f"got {counted(naks, 'NAK')} and sent {counted(repairs, 'repair')}"
    sent = f"{counted(result['sent'], 'message')} of {counted(result['size'], 'byte')}"
    return [*lines_of(columns), "", f"{plain(result['host'])} sent {sent}; its daemon {daemon}"]
