"""Writes a query's rows as CSV, JSON, parquet or text."""

import base64
import csv
import io
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain, islice
from typing import IO, Any

import odsbus
from odsbus._extras import needs_extra
from odsbus._protocol.values.json_form import plain, to_json
from odsbus.daemons._recording.database import Row

_GROUP_ROWS = 20_000
_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
# A spreadsheet may also start a cell after one of these, whatever the quotes say.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def unique_names(names: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        choices = (f"{name}_{n}" if n > 1 else name for n in range(1, len(names) + 2))
        taken[next(one for one in choices if one not in taken)] = None
    return list(taken)


def _basic_value(cell: Any) -> Any:
    """Reduces PostgreSQL's many types to the few that the export formats have."""
    if cell is None or type(cell) in (str, int, float, bytes, bool, dict):
        return cell
    if isinstance(cell, Decimal):
        if cell.is_finite() and cell.adjusted() > 300:  # Beyond a double.
            return str(cell)
        return int(cell) if cell.is_finite() and cell == cell.to_integral_value() else float(cell)
    if isinstance(cell, list | tuple):
        return [_basic_value(item) for item in cell]
    return cell.isoformat() if isinstance(cell, datetime | date | time) else str(cell)


def _as_text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return base64.b64encode(cell).decode()
    return cell if isinstance(cell, str) else _encoded(to_json(cell)).decode()


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _for_a_spreadsheet(cell: Any) -> Any:
    """Escapes text that a spreadsheet would run as a formula."""
    if cell is None or type(cell) in (int, float):
        return cell
    text = _as_text(cell)
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub(r"\1'", text)


def write_csv(names: list[str], rows: Iterable[Row], out: IO[bytes]) -> None:
    text = io.TextIOWrapper(out, "utf-8", "backslashreplace", newline="")
    try:
        writer = csv.writer(text)
        writer.writerow(map(_for_a_spreadsheet, names))
        writer.writerows([_for_a_spreadsheet(_basic_value(cell)) for cell in row] for row in rows)
    finally:
        text.detach()


def write_json(names: list[str], rows: Iterable[Row], out: IO[bytes]) -> None:
    for row in rows:
        record = dict(zip(names, map(_basic_value, row), strict=True))
        out.write(_encoded(to_json(record) + "\n"))


def write_text(names: list[str], rows: Iterable[Row], out: IO[bytes]) -> None:
    """For a terminal. The first rows set the columns' widths."""
    lines = ([("" if cell is None else plain(_basic_value(cell))) for cell in row] for row in rows)
    first = [[plain(name) for name in names], *islice(lines, 1000)]
    widths = [min(40, max(map(len, column))) for column in zip(*first, strict=True)]
    for cells in chain(first, lines):
        out.write(_encoded("  ".join(map(str.ljust, cells, widths)).rstrip() + "\n"))


def write_parquet(names: list[str], rows: Iterable[Row], out: IO[bytes]) -> None:
    """A column's type is known only after its last row, so the rows wait in a file."""
    with needs_extra("parquet", "writing parquet", odsbus.Error):
        import pyarrow
        import pyarrow.parquet
    found, groups = [set[object]() for _ in names], 0
    with tempfile.TemporaryFile() as spool:
        for columns in _groups(iter(rows)):
            for kinds, column in zip(found, columns, strict=True):
                kinds.update(_kind(cell) for cell in column if cell is not None)
            pickle.dump(columns, spool)
            groups += 1
        spool.seek(0)
        types = [_parquet_type(kinds) for kinds in found]
        schema = pyarrow.schema(zip(names, map(pyarrow.type_for_alias, types), strict=True))
        with pyarrow.parquet.ParquetWriter(out, schema, compression="zstd") as writer:
            for _ in range(groups):
                columns = list(map(_as_column_of, types, pickle.load(spool)))
                writer.write_table(pyarrow.table(columns, schema=schema))


def _groups(rows: Iterator[Row]) -> Iterator[list[list[Any]]]:
    while group := list(islice(rows, _GROUP_ROWS)):
        yield [list(map(_basic_value, column)) for column in zip(*group, strict=True)]


def _as_column_of(kind: str, cells: list[Any]) -> list[Any]:
    if kind != "string":
        return cells
    return [None if cell is None else _as_text(cell) for cell in cells]


def _kind(cell: Any) -> object:
    if type(cell) is int and abs(cell) > 1 << 53:  # A double would round it.
        return "long" if -(1 << 63) <= cell < 1 << 63 else str
    return type(cell)


def _parquet_type(kinds: set[object]) -> str:
    fitting: dict[str, set[object]] = {
        "string": {str},
        "int64": {int, "long"},
        "float64": {int, float},
        "bool": {bool},
        "binary": {bytes},
    }
    return next((name for name, allowed in fitting.items() if kinds <= allowed), "string")


WRITERS = {"csv": write_csv, "json": write_json, "parquet": write_parquet, "text": write_text}
