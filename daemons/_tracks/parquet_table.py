"""Reads a table of reports from parquet, with pyarrow."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

from odsbus._extras import needs_extra
from odsbus.daemons._tracks.column_layouts import layout_of, names_in
from odsbus.daemons._tracks.findings import SourceError, quoted
from odsbus.daemons._tracks.report import check_row_count
from odsbus.daemons._tracks.streams import check_size
from odsbus.daemons._tracks.table import TrackTable

MAGIC = b"PAR1"
_BATCH_ROWS = 8192


def parquet_table(content: bytes) -> TrackTable:
    with needs_extra("parquet", "reading parquet", SourceError):
        import pyarrow
        import pyarrow.parquet
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
        names = file.schema_arrow.names
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise _damaged(error) from error
    layout = layout_of(names)
    check_row_count(file.metadata.num_rows)
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    check_size(sum(group.total_byte_size for group in groups))
    return TrackTable("parquet", layout, _rows(file, names_in(names, layout)))


def _rows(file: Any, wanted: list[str | None]) -> Iterator[tuple[str, Sequence[object]]]:
    import pyarrow

    def cells(column: Any) -> list[object]:
        if pyarrow.types.is_timestamp(column.type):
            # Plain numbers need neither pandas nor a time zone database.
            ticks_per_second = 1000 ** ("s", "ms", "us", "ns").index(column.type.unit)
            ticks = column.cast(pyarrow.int64()).to_pylist()
            return [None if tick is None else tick / ticks_per_second for tick in ticks]
        if pyarrow.types.is_binary(column.type):
            column = column.cast(pyarrow.string())
        return list(column.to_pylist())

    number = 0
    try:
        for batch in file.iter_batches(_BATCH_ROWS, columns=[name for name in wanted if name]):
            columns = [cells(batch[name]) if name else repeat(None) for name in wanted]
            for row in zip(*columns, strict=False):
                number += 1
                yield f"row {number}", row
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise _damaged(error) from error


def _damaged(error: Exception) -> SourceError:
    return SourceError(
        f"its parquet data is cut short or damaged ({quoted(str(error))}). Copy it again."
    )
