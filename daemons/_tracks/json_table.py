"""JSON as pandas writes it: an array of records, one record a line, or an object of columns."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from odsbus.daemons._tracks.column_layouts import Layout, find_layout, layout_of, names_in
from odsbus.daemons._tracks.findings import Findings, SourceError, quoted
from odsbus.daemons._tracks.receiver_json import is_receiver_document, receiver_table
from odsbus.daemons._tracks.report import check_row_count
from odsbus.daemons._tracks.streams import MAX_LINE_CHARS
from odsbus.daemons._tracks.table import TrackTable

# Records are decoded one by one. Columns must be decoded whole, which takes many times their size.
MAX_COLUMNS_CHARS = 64 << 20
MAX_RECORD_CHARS = 16 << 20  # A receiver's snapshot of all its aircraft is one record.
_CHUNK_CHARS = 1 << 20
_RECORDS_FOR_LAYOUT = 1000
_START = re.compile(r'\s*(\[\s*([{\[\]]|$)|\{\s*["\'}])')
_COLUMNS_START = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*[{\[]')
_SNAPSHOT_START = re.compile(r'\s*\{\s*"(aircraft|ac|states)"\s*:\s*\[\s*[{\[\]]')
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff]*")
_REMEDY = "Export it again, or correct it there."


def looks_like_json(text: str) -> bool:
    return bool(_START.match(text))


def json_table(text: io.TextIOWrapper, findings: Findings) -> TrackTable:
    start = text.read(_CHUNK_CHARS)
    may_be_columns = _COLUMNS_START.match(start) and not _SNAPSHOT_START.match(start)
    if may_be_columns and not _is_record(start.partition("\n")[0]):
        return _column_table(start + text.read(MAX_COLUMNS_CHARS))
    records = _records(start, text)
    sample = list(islice(records, 1))
    if not sample:
        raise SourceError("it has no records. Export it again.")
    if is_receiver_document(sample[0][1]):
        return receiver_table(sample[0][1], chain(sample, records), findings)
    sample += islice(records, _RECORDS_FOR_LAYOUT)
    keys = {key for _, record in sample if isinstance(record, dict) for key in record}
    layout = layout_of(list(keys))
    shapes: set[tuple[bool, ...]] = set()
    rows = _record_rows(chain(sample, records), layout, shapes, findings)
    # A table has the same keys in each record, but a decoder writes only what a message told.
    return TrackTable("JSON", layout, rows, ".", lambda: len(shapes) > 1)


def _is_record(line: str) -> bool:
    """Whether this is a record whose first value happens to be a list or an object."""
    try:
        value = json.loads(line[:MAX_LINE_CHARS])
    except (ValueError, RecursionError):
        return False
    scalars = [key for key, cell in value.items() if not isinstance(cell, dict | list)]
    return find_layout(scalars) is not None


def _records(buffer: str, text: io.TextIOWrapper) -> Iterator[tuple[str, object]]:
    decode = json.JSONDecoder().raw_decode
    at = counted_to = number = 0
    line, in_array, more = 1, False, True
    while True:
        between = _BETWEEN_RECORDS.match(buffer, at)
        at = between.end() if between else at
        line += buffer.count("\n", counted_to, at)
        counted_to = at
        if more and len(buffer) - at < MAX_LINE_CHARS:
            chunk = text.read(_CHUNK_CHARS)
            buffer, at, counted_to, more = buffer[at:] + chunk, 0, 0, bool(chunk)
        elif at == len(buffer):
            break
        elif buffer[at] == ("]" if in_array else "["):
            at, in_array = at + 1, not in_array
        else:
            try:
                record, at = decode(buffer, at)
            except (ValueError, RecursionError) as error:
                if more and (room := MAX_RECORD_CHARS - (len(buffer) - at)) > 0:
                    chunk = text.read(min(room, max(_CHUNK_CHARS, len(buffer) - at)))
                    buffer, at, counted_to, more = buffer[at:] + chunk, 0, 0, bool(chunk)
                    continue
                raise SourceError(
                    f"line {line}, record {number + 1} is not valid JSON of up to "
                    f"{MAX_RECORD_CHARS >> 20} MB ({_cause(error)}). {_REMEDY}"
                ) from error
            number += 1
            yield f"line {line}, record {number}", record
    if in_array:
        raise SourceError(f"it is cut short after line {line}, record {number}. Copy it again.")


def _record_rows(
    records: Iterable[tuple[str, object]],
    layout: Layout,
    shapes: set[tuple[bool, ...]],
    findings: Findings,
) -> Iterator[tuple[str, Sequence[object]]]:
    """Adds to `shapes` which of the layout's columns each record has."""

    @lru_cache(256)
    def wanted_keys(keys: tuple[str, ...]) -> list[str | None]:
        names = names_in(keys, layout)
        shapes.add(tuple(name is not None for name in names))
        return names

    for place, record in records:
        if isinstance(record, dict):
            yield place, list(map(record.get, wanted_keys(tuple(record))))
        else:
            findings.reject(place, f"{quoted(record)} is not a JSON object")


def _column_table(text: str) -> TrackTable:
    if len(text) > MAX_COLUMNS_CHARS:
        raise SourceError(
            f"JSON by columns is read up to {MAX_COLUMNS_CHARS >> 20} MB. Export it with "
            'orient="records".'
        )
    try:
        document: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError) as error:
        where = "it"
        if isinstance(error, json.JSONDecodeError):
            where = f"line {error.lineno}, column {error.colno}"
        raise SourceError(f"{where} is not valid JSON ({_cause(error)}). {_REMEDY}") from error
    names = list(document)
    layout = layout_of(names)
    columns: list[dict[str, object]] = []
    for name in names_in(names, layout):
        column = {} if name is None else document[name]
        if isinstance(column, list):
            column = {str(index): cell for index, cell in enumerate(column)}
        if not isinstance(column, dict):
            raise SourceError(f"{quoted(column)} is in the place of a column. Export it again.")
        columns.append(column)
    labels = dict.fromkeys(chain.from_iterable(columns))
    check_row_count(len(labels))
    # Tools that sort keys put "10" before "2", which would reorder rows of equal time.
    ordered = sorted(labels, key=lambda label: (len(label), label) if label.isdigit() else (0, ""))
    rows = (
        (f"index {quoted(label)}", [column.get(label) for column in columns]) for label in ordered
    )
    return TrackTable("JSON", layout, rows)


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return error.msg.removesuffix(" at").removesuffix(" starting").lower()
    return "nested too deeply" if isinstance(error, RecursionError) else "a number is too long"
