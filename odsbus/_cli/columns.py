"""Columns of text that fit a terminal."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from rich.cells import cell_len, set_cell_size

GAP = 2


class Column(NamedTuple):
    """A heading and its cells. Numeric columns are aligned to the right."""

    heading: str
    cells: list[str]
    numeric: bool = False

    @property
    def width(self) -> int:
        return max(map(cell_len, [self.heading, *self.cells]))


class ColumnSpec(NamedTuple):
    """How one field of some rows is shown as a column. An unknown value is a dash."""

    heading: str
    field: str
    show: Callable[[Any], str] = str
    numeric: bool = True

    def column(self, rows: list[dict[str, Any]]) -> Column:
        values = [row[self.field] for row in rows]
        cells = ["-" if value in (None, "") else self.show(value) for value in values]
        return Column(self.heading, cells, self.numeric)


def fitting(columns: Iterable[Column], width: int) -> list[Column]:
    """The leading columns that fit, but at least two. None is cut, which would falsify numbers."""
    kept: list[Column] = []
    for column in columns:
        width -= column.width + GAP
        if width < -GAP and len(kept) >= 2:
            break
        kept.append(column)
    return kept


def lines_of(columns: list[Column]) -> list[str]:
    """The headings, then the rows."""
    padded = []
    for column in columns:
        width, cells = column.width, [column.heading, *column.cells]
        pairs = [(cell, " " * (width - cell_len(cell))) for cell in cells]
        padded.append([pad + cell if column.numeric else cell + pad for cell, pad in pairs])
    return [(" " * GAP).join(row).rstrip() for row in zip(*padded, strict=True)]


def clipped(text: str, width: int) -> str:
    start = text[: width + 1]
    if start == text and cell_len(text) <= width:
        return text
    return set_cell_size(start, max(1, width - 1)) + "…"
