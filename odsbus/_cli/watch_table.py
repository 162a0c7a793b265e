"""A watch as a table on a terminal. Staleness shows in words, and not by colour alone."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from time import monotonic
from typing import Any, NoReturn, TypeGuard

from rich.console import Console, Group, JustifyMethod
from rich.live import Live
from rich.table import Table
from rich.text import Text

import odsbus
from odsbus._cli.columns import GAP, Column, clipped, fitting
from odsbus._cli.text import counted
from odsbus._protocol.values.json_form import plain

FRAMES_PER_S = 5
_MAX_CELL = 40
_MAX_DECIMALS = 5


def show_once(watch: odsbus.Watch) -> None:
    console = Console()
    console.print(_render(watch, len(watch.objects), console.width))


def show_live(watch: odsbus.Watch) -> NoReturn:
    console = Console()
    with Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            frame_ends_at = monotonic() + 1 / FRAMES_PER_S
            with contextlib.suppress(odsbus.Timeout):
                while (left_s := frame_ends_at - monotonic()) > 0:
                    watch.get(left_s)
            live.update(_render(watch, console.height - 3, console.width), refresh=True)


def _render(watch: odsbus.Watch, most_rows: int, width: int) -> Group:
    objects = dict(watch.objects.items())
    tags = sorted(objects)[: max(1, most_rows)]
    rows = [objects[tag] for tag in tags]
    # The commonest attributes first, as the last may not fit.
    names = [name for name, _ in Counter(n for row in rows for n in row.attributes).most_common()]
    columns = fitting(_columns(tags, rows, names, width), width)
    table = Table(box=None, pad_edge=False, header_style="bold underline")
    for column in columns:
        justify: JustifyMethod = "right" if column.numeric else "left"
        table.add_column(Text(column.heading), no_wrap=True, justify=justify)
    for index, row in enumerate(rows):
        cells = [Text(column.cells[index]) for column in columns]
        for cell in cells[2 : len(names) + 2] if row.stale else []:
            cell.stylize("strike")
        table.add_row(*cells, style="red" if row.stale else None)
    left_out = []
    if len(objects) > len(rows):
        left_out.append(f"{counted(len(objects) - len(rows), 'object')} (choose with TAGS)")
    if (hidden := len(names) + 2 - len(columns)) > 0:
        left_out.append(f"{counted(hidden, 'column')} (choose with --attribute)")
    footer = Text(f"not shown: {', '.join(left_out)}" if left_out else "", "dim", no_wrap=True)
    stale = sum(state.stale for state in objects.values())
    return Group(_heading(watch, len(objects), stale), table, footer)


def _heading(watch: odsbus.Watch, count: int, stale: int) -> Text:
    """Alarms come first, where no long pattern can push them off the line."""
    alarms = [] if watch.synced else ["NOT IN SYNC"]
    if stale:
        alarms.append(f"{stale} STALE")
    if watch.missing:
        alarms.append(f"MISSING: {', '.join(watch.missing)}")
    states = [Text(f" {alarm} ", "bold red reverse") for alarm in alarms]
    what = watch.domain if watch.pattern == ">" else f"{watch.domain} {watch.pattern}"
    subject = Text.assemble((plain(what), "bold"), f": {counted(count, 'object')}")
    return Text("  ", no_wrap=True).join([*(states or [Text("in sync", "green")]), subject])


def _columns(
    tags: list[str], rows: list[odsbus.ObjectState], names: list[str], width: int
) -> Iterator[Column]:
    yield Column("tag", [clipped(plain(tag), width - GAP - len("STALE")) for tag in tags])
    yield Column("state", ["STALE" if row.stale else "live" for row in rows])
    for name in names:
        values = [row.attributes.get(name) for row in rows]
        decimals = max((_decimals(value) for value in values if _is_roundable(value)), default=0)
        numeric = all(type(value) in (int, float) for value in values if value is not None)
        yield Column(plain(name), [_cell(value, decimals) for value in values], numeric)
    if any(row.stale for row in rows):
        reasons = [clipped(plain(row.reason), _MAX_CELL) if row.reason else "" for row in rows]
        yield Column("why stale", reasons)


def _is_roundable(value: Any) -> TypeGuard[float]:
    return isinstance(value, float) and (value == 0 or 0.01 <= abs(value) < 1e15)


def _decimals(value: float) -> int:
    return len(f"{value:.{_MAX_DECIMALS}f}".rstrip("0").partition(".")[2])


def _cell(value: Any, decimals: int) -> str:
    if value is None:
        return ""
    return f"{value:.{decimals}f}" if _is_roundable(value) else clipped(plain(value), _MAX_CELL)
