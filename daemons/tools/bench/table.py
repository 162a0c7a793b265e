"""A run's result, for people."""

from typing import Any

from odsbus._cli.columns import Column, ColumnSpec, lines_of
from odsbus._cli.text import counted
from odsbus._protocol.values.json_form import plain

_whole, _hundredths = "{:.0f}".format, "{:.2f}".format
_FIGURES = (
    ColumnSpec("calls", "round_trips", _whole),
    ColumnSpec("p50 ms", "p50_ms", _hundredths),
    ColumnSpec("p99 ms", "p99_ms", _hundredths),
    ColumnSpec("max ms", "max_ms", _hundredths),
    ColumnSpec("msg/s", "messages_per_s", _whole),
    ColumnSpec("MB/s", "bytes_per_s", lambda count: _hundredths(count / (1 << 20))),
    ColumnSpec("lost", "lost", _whole),
    ColumnSpec("gaps", "gaps", _whole),
    ColumnSpec("NAKs", "naks_sent", _whole),
    ColumnSpec("repairs", "repairs_received", _whole),
)


def label(responder: dict[str, Any]) -> str:
    return plain(responder["host"] or responder["name"])


def lines(result: dict[str, Any]) -> list[str]:
    rows = result["responders"]
    columns = [Column("responder", [label(row) for row in rows])]
    columns += [spec.column(rows) for spec in _FIGURES]
    daemon = "restarted"
    if result["repairs_sent"] is not None:
        naks, repairs = result["naks_received"], result["repairs_sent"]
        daemon = f"got {counted(naks, 'NAK')} and sent {counted(repairs, 'repair')}"
    sent = f"{counted(result['sent'], 'message')} of {counted(result['size'], 'byte')}"
    return [*lines_of(columns), "", f"{plain(result['host'])} sent {sent}; its daemon {daemon}"]
