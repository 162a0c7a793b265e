"""A watch as a table on a terminal. Staleness shows in words, and not by colour alone."""

import contextlib
from collections.abc import Iterable
from time import monotonic
from typing import Any

from rich.cells import cell_len
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

import odsbus
from odsbus._cli.text import plain
from odsbus._events import WatchEvent

FRAMES_PER_S = 5
_MAX_CELL = 40
_GAP = 2


def show_once(watch: odsbus.Watch, events: Iterable[WatchEvent]) -> list[str]:
    missing: list[str] = []
    for event in events:
        missing = event.missing if isinstance(event, odsbus.Synced) else missing
    console = Console()
    console.print(_render(watch, missing, len(watch.objects), console.width))
    return missing


def show_live(watch: odsbus.Watch) -> list[str]:
    console = Console()
    missing: list[str] = []
    with Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            frame_ends_at = monotonic() + 1 / FRAMES_PER_S
            with contextlib.suppress(odsbus.Timeout):
                while (left_s := frame_ends_at - monotonic()) > 0:
                    event = watch.get(left_s)
                    missing = event.missing if isinstance(event, odsbus.Synced) else missing
            live.update(_render(watch, missing, console.height - 3, console.width), refresh=True)


def _render(watch: odsbus.Watch, missing: list[str], most_rows: int, width: int) -> Group:
    objects = dict(watch.objects.items())
    tags = sorted(objects)[: max(1, most_rows)]
    columns = {"tag": [plain(tag) for tag in tags]}
    columns["state"] = ["STALE" if objects[tag].stale else "live" for tag in tags]
    headed = list(columns.items())
    for name in dict.fromkeys(name for tag in tags for name in objects[tag].attributes):
        headed.append((plain(name), [_cell(objects[tag].attributes.get(name)) for tag in tags]))
    shown = _fitting(headed, width)
    table = Table(box=None, pad_edge=False, header_style="bold underline")
    for heading, _ in shown:
        table.add_column(Text(heading), no_wrap=True)
    for row, tag in enumerate(tags):
        cells = [Text(cells[row]) for _, cells in shown]
        table.add_row(*cells, style="red strike" if objects[tag].stale else None)
    left_out = [
        f"{count} more {what}"
        for count, what in (
            (len(objects) - len(tags), "objects"),
            (len(headed) - len(shown), "columns"),
        )
        if count
    ]
    stale = sum(state.stale for state in objects.values())
    footer = Text(f"not shown: {', '.join(left_out)}" if left_out else "", style="dim")
    return Group(_heading(watch, missing, len(objects), stale), table, footer)


def _heading(watch: odsbus.Watch, missing: list[str], count: int, stale: int) -> Text:
    heading = Text(f"{watch.domain} {watch.pattern}  {count} objects  ", no_wrap=True)
    if stale:
        heading.append(f"{stale} STALE", "bold red reverse").append("  ")
    if not watch.synced:
        return heading.append("NOT IN SYNC", "bold red reverse")
    if missing:
        return heading.append(f"MISSING: {', '.join(missing)}", "bold yellow reverse")
    return heading.append("in sync", "green")


def _fitting(columns: list[tuple[str, list[str]]], width: int) -> list[tuple[str, list[str]]]:
    """Whole columns: a number that is cut short would be a wrong one."""
    for index, (heading, cells) in enumerate(columns):
        width -= max(map(cell_len, [heading, *cells])) + _GAP
        if width < -_GAP and index >= 2:
            return columns[:index]
    return columns


def _cell(value: Any) -> str:
    if value is None:
        return ""
    text = plain(round(value, 5) if isinstance(value, float) and abs(value) >= 0.01 else value)
    return text if len(text) <= _MAX_CELL else text[: _MAX_CELL - 1] + "…"
