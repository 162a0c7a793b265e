"""Finds the table in CSV-like text, below any title lines, and splits its rows into cells."""

import csv
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from odsbus._cli.text import listed
from odsbus.daemons._tracks.cells import decimal_mark_of
from odsbus.daemons._tracks.column_layouts import missing_from, plain_name, positions_of
from odsbus.daemons._tracks.findings import Findings, SourceError
from odsbus.daemons._tracks.streams import numbered_lines, open_bytes

Row = tuple[int, list[str]]

MAX_TITLE_LINES = 100
_MAX_LINES_IN_ROW = 10
_ROWS_FOR_DECIMAL_MARK = 1000
_SEPARATORS = ",;\t|"


@dataclass
class Sheet:
    """The first row of a table, and the rows after it with their line numbers."""

    first: Row
    rows: Iterator[Row]
    separator: str
    above: list[Row]

    def decimal_mark(self, coordinates: Sequence[int | None]) -> str | None:
        sample = list(islice(self.rows, _ROWS_FOR_DECIMAL_MARK))
        self.rows = chain(sample, self.rows)
        mark = decimal_mark_of(
            cells[at]
            for _, cells in (self.first, *sample)
            for at in coordinates
            if at is not None and at < len(cells)
        )
        return mark or ("." if self.separator == "," else None)

    def select(
        self, wanted: Iterable[str | None], findings: Findings
    ) -> Iterator[tuple[str, list[str | None]]]:
        """The wanted columns of each row, taking the first row as the header."""
        header = self.first[1]
        positions = positions_of(header, wanted)
        width = max(at for at, name in enumerate(header) if name.strip()) + 1
        first_name = header[0]
        for number, cells in self.rows:
            place = f"line {number}"
            if len(cells) < width or "".join(cells[len(header) :]).strip():
                findings.reject(place, f"it has {len(cells)} fields, and the header has {width}")
            elif cells[0] != first_name or not _same_names(cells, header):
                yield place, [None if at is None else cells[at] for at in positions]


def find_sheet(
    lines: Iterator[tuple[int, str]], starts_table: Callable[[list[str]], bool]
) -> Sheet | list[list[str]]:
    """Returns the table, or if there is none, the rows that were tried as its first row."""
    tried: dict[str, list[Row]] = {separator: [] for separator in _SEPARATORS}
    for number, line in islice(lines, MAX_TITLE_LINES):
        for separator, above in tried.items():
            cells = split_line(line, separator)
            if starts_table(cells):
                return Sheet((number, cells), _rows(lines, separator), separator, above)
            above.append((number, cells))
    return [cells for rows in tried.values() for _, cells in rows]


@contextmanager
def open_sheet(path: Path, required: Sequence[str], remedy: str) -> Iterator[Sheet]:
    """Opens a file at the header that has the `required` columns."""
    with open_bytes(path) as stream:
        sheet = find_sheet(numbered_lines(stream), lambda cells: not missing_from(cells, required))
        if not isinstance(sheet, Sheet):
            raise SourceError(f"it has no columns {listed(required)}. {remedy}")
        yield sheet


def split_line(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split(separator)
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]
    # A spreadsheet that expects another separator keeps the whole line in one quoted cell.
    if len(cells) == 1 and len(cells[0]) < len(line) and '"' not in cells[0]:
        return cells[0].split(separator)
    return cells


def _rows(lines: Iterator[tuple[int, str]], separator: str) -> Iterator[Row]:
    ahead: deque[tuple[int, str]] = deque()
    while entry := (ahead.popleft() if ahead else next(lines, None)):
        number, line = entry
        if line.count('"') % 2:
            ahead.extend(islice(lines, _MAX_LINES_IN_ROW - 1 - len(ahead)))
            line = _with_rest_of_cell(line, ahead, separator)
        if line.strip(separator + ' \t"\u00a0'):
            yield number, split_line(line, separator)


def _with_rest_of_cell(line: str, ahead: deque[tuple[int, str]], separator: str) -> str:
    """Joins a quoted cell that has line breaks. A stray quote must not swallow good rows."""
    lines = [line, *(later for _, later in ahead)]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        next(reader)
    except csv.Error:
        return line
    return "\n".join([line, *(ahead.popleft()[1] for _ in range(reader.line_num - 1))])


def _same_names(cells: list[str], header: list[str]) -> bool:
    return all(plain_name(a) == plain_name(b) for a, b in zip(cells, header, strict=False))
