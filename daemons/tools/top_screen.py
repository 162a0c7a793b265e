"""Draws the screen of `odsbus top`. Problems come first, in words as well as colour."""

import sys
from collections.abc import Iterable
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from odsbus._cli.columns import ColumnSpec, clipped, fitting, lines_of
from odsbus._cli.text import counted, duration, listed, size
from odsbus._protocol.values.json_form import plain

_MAX_NAME = 24
_MAX_TROUBLES = 4
_ALARM = "bold red"

_Fields = dict[str, Any]


def _rate(value: float) -> str:
    return f"{value:.1f}" if 0 < value < 10 else f"{value:.0f}"


def _lag(seconds: float) -> str:
    return f"{seconds:.1f} s" if 0 < seconds < 10 else duration(seconds)


def _state(state: str) -> str:
    return state if state == "up" else state.upper()


def _name(name: str) -> str:
    return clipped(plain(name), _MAX_NAME)


_HOSTS = (
    ColumnSpec("host", "name", _name, False),
    ColumnSpec("state", "state", _state, False),
    ColumnSpec("pub/s", "published_per_s", _rate),
    ColumnSpec("loss", "loss_percent", "{:.1f}%".format),
    ColumnSpec("repairs/s", "repairs_per_s", _rate),
    ColumnSpec("lost", "lost"),
    ColumnSpec("lag", "lag_s", _lag),
    ColumnSpec("backlog", "backlog_bytes", size),
    ColumnSpec("owed", "owed"),
    ColumnSpec("clients", "clients"),
    ColumnSpec("objects", "objects"),
    ColumnSpec("out/s", "packets_sent_per_s", _rate),
    ColumnSpec("in/s", "packets_received_per_s", _rate),
    ColumnSpec("queued", "queued_packets"),
    ColumnSpec("address", "address", _name, False),
    ColumnSpec("version", "version", _name, False),
)
_CLIENTS = (
    ColumnSpec("client", "name", _name, False),
    ColumnSpec("host", "host", _name, False),
    ColumnSpec("state", "state", _state, False),
    ColumnSpec("pub/s", "published_per_s", _rate),
    ColumnSpec("gets/s", "delivered_per_s", _rate),
    ColumnSpec("lag", "lag_s", _lag),
    ColumnSpec("backlog", "backlog_bytes", size),
    ColumnSpec("gaps", "gaps"),
    ColumnSpec("objects", "objects"),
    ColumnSpec("pid", "pid"),
)
_LISTENERS = (
    ColumnSpec("listener", "name", _name, False),
    ColumnSpec("state", "connected", lambda connected: "connected" if connected else "AWAY", False),
    ColumnSpec("owed", "backlog"),
    ColumnSpec("lag", "oldest_s", _lag),
    ColumnSpec("by", "host", _name, False),
)


def as_text(load: _Fields, width: int | None) -> str:
    return "\n".join(line.plain for line in _lines(load, width or sys.maxsize, None))


def show_live(loads: Iterable[_Fields]) -> None:
    console = Console()
    with Live(Text("asking the hosts"), console=console, screen=True, auto_refresh=False) as live:
        live.refresh()
        for load in loads:
            lines = _lines(load, console.width, console.height)
            live.update(Text("\n", no_wrap=True, overflow="ellipsis").join(lines), refresh=True)


def _lines(load: _Fields, width: int, height: int | None) -> list[Text]:
    if "error" in load:
        return [Text(f"NO FIGURES: {plain(load['error'])}", _ALARM)]
    where: dict[str, list[str]] = {}
    for host in load["hosts"]:
        for trouble in host["troubles"]:
            where.setdefault(trouble, []).append(host["name"])
    troubles = [
        Text(f"TROUBLE on {listed(names, 3)}: {plain(trouble)}", _ALARM)
        for trouble, names in where.items()
    ]
    if height and len(troubles) > _MAX_TROUBLES:
        more = len(troubles) - _MAX_TROUBLES + 1
        troubles[_MAX_TROUBLES - 1 :] = [Text(f"{more} more: run `odsbus doctor`", _ALARM)]
    lines = [_heading(load), *troubles]
    tables = {"host": _HOSTS, "listener": _LISTENERS, "client": _CLIENTS}
    counts = {noun: len(load[f"{noun}s"]) for noun in tables if load[f"{noun}s"]}
    room = _share_rows(counts, height - len(lines) - 2 * len(counts) - 1) if height else counts
    left_out, hidden = [], 0
    for noun, count in counts.items():
        rows = load[f"{noun}s"][: room[noun]]
        columns = fitting((spec.column(rows) for spec in tables[noun]), width)
        heading, *cells = lines_of(columns)
        lines += [Text(), Text(heading, "bold")]
        for row, line in zip(rows, cells, strict=True):
            lines.append(Text(line, "" if row.get("state", "up") == "up" else _ALARM))
        hidden += len(tables[noun]) - len(columns)
        left_out += [counted(count - len(rows), noun)] if count > len(rows) else []
    left_out += [counted(hidden, "column")] if hidden else []
    if left_out:
        lines.append(Text(f"not shown: {', '.join(left_out)} (see `odsbus top | less -S`)", "dim"))
    return lines


def _heading(load: _Fields) -> Text:
    hosts = load["hosts"]
    missing = sum(host["state"] != "up" for host in hosts)
    clients = sum(host["clients"] or 0 for host in hosts)
    published = sum(host["published_per_s"] or 0 for host in hosts)
    return Text.assemble(
        (f"{counted(missing, 'host').upper()} MISSING, " if missing else "", _ALARM),
        f"{counted(len(hosts) - missing, 'host')} up, {counted(clients, 'client')}, ",
        f"{_rate(published)} published a second, at {load['time']:%H:%M:%S}Z",
    )


def _share_rows(counts: dict[str, int], rows: int) -> dict[str, int]:
    """Divides the rows among the tables. Rows that a short table leaves go to longer ones."""
    shares = {}
    for done, noun in enumerate(sorted(counts, key=counts.__getitem__)):
        shares[noun] = min(counts[noun], max(1, rows // (len(counts) - done)))
        rows -= shares[noun]
    return shares
