"""Reads one raster, from RADOLAN or GeoTIFF."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from odsbus._times import parse_iso, timestamp
from odsbus.daemons._tracks.findings import SourceError, errors_about
from odsbus.daemons._tracks.streams import head_of, open_bytes
from odsbus.daemons.monitor.sphere import Array

MAX_CELLS = 100_000_000
MIN_VALID_S = 900

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_RADOLAN = re.compile(rb"(\w\w)(\d\d)(\d\d)(\d\d)\d{5}(\d\d)(\d\d)BY[^\x03]*\x03")
_TIME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)(?:\D?(\d\d))?(?!\d)"
)
_LEAD = re.compile(r"Z?[_-]?\+(\d{1,4})(min|h)(?![a-z])", re.I)
# Reflectivities, shares and differences, in the same format as the amounts of rain.
_NOT_RAIN = (b"EX", b"FX", b"FZ", b"RD", b"RE", b"RX", b"WN", b"WX")
# The south-west corner of each grid, by rows and columns, in km from the pole.
_CORNERS = {
    (900, 900): (-523.4622, -4658.645),
    (1100, 900): (-443.4622, -4758.645),
    (1500, 1400): (-673.4622, -5008.645),
}
_NO_DATA, _CLUTTER = 0x2000, 0x8000


@dataclass(frozen=True)
class Raster:
    """A grid of values. `locate` maps latitudes and longitudes to rows and columns."""

    values: Array  # NaN where there is no data.
    locate: Callable[[Array, Array], tuple[Array, Array]]

    def at(self, latitude: Array, longitude: Array) -> Array:
        row, column = self.locate(latitude, longitude)
        height, width = self.values.shape
        is_in = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        values = np.full(len(latitude), np.nan)
        values[is_in] = self.values[row[is_in].astype(int), column[is_in].astype(int)]
        return values


class Period(NamedTuple):
    """When a raster counts. A forecast was issued `lead_s` before its `start`."""

    start: float
    valid_s: float
    lead_s: float = 0


def read_period(path: Path) -> Period:
    with errors_about(path, ValueError), open_bytes(path) as stream:
        if head_of(stream).startswith(_TIFF):
            with _open_tiff(path) as tiff:
                tagged = tiff.tags().get("TIFFTAG_DATETIME", "")
            if not (found := _TIME.search(path.name) or _TIME.search(tagged)):
                raise SourceError("it has no time. Put one in its name, such as 20260305T1230.")
            issued = parse_iso("{}-{}-{}T{}:{}:{}".format(*found.groups("00")))
            lead = _LEAD.search(path.name)
            lead_s = int(lead[1]) * (3600 if lead[2].lower() == "h" else 60) if lead else 0
            return Period(issued + lead_s, MIN_VALID_S, lead_s)
        header = _radolan_header(head_of(stream))
        day, hour, minute, month, year = map(int, header.groups()[1:])
        issued = timestamp(datetime(2000 + year, month, day, hour, minute))
        lead = re.search(r"VV *(\d+)", header[0].decode("latin-1"))
        lead_s = 60 * int(lead[1]) if lead else 0
        return Period(issued + lead_s, _minutes(header) * 60 + MIN_VALID_S - 300, lead_s)


def read_raster(path: Path) -> Raster:
    with errors_about(path, ValueError), open_bytes(path) as stream:
        if head_of(stream).startswith(_TIFF):
            return _read_tiff(path)
        header = _radolan_header(head_of(stream))
        rows, columns = _field(header, rb"GP *(\d+)x *(\d+)")
        data = stream.read(header.end() + rows * columns * 2 + 1)[header.end() :]
        if len(data) != rows * columns * 2:
            raise SourceError("it is cut short, or is no product of rainfall, such as RY or RW.")
        cells = np.frombuffer(data, "<u2").reshape(rows, columns)
        [exponent] = _field(header, rb"PR *E([-+]\d\d)")
        mm_h = (cells & 0xFFF) * (10.0**exponent * 60 / max(_minutes(header), 1))
        west, south = _CORNERS[rows, columns]

    def locate(latitude: Array, longitude: Array) -> tuple[Array, Array]:
        """Polar stereographic, on DWD's sphere, true at 60 N and upright at 10 E."""
        from_pole = 6370.04 * (1 + np.sin(np.pi / 3)) * np.tan(np.radians(90 - latitude) / 2)
        angle = np.radians(longitude - 10)
        return -from_pole * np.cos(angle) - south, from_pole * np.sin(angle) - west

    return Raster(np.where(cells & (_NO_DATA | _CLUTTER), np.nan, mm_h), locate)


def _radolan_header(head: bytes) -> re.Match[bytes]:
    if not (header := _RADOLAN.match(head)):
        raise SourceError("it is neither a RADOLAN composite nor a GeoTIFF.")
    if tuple(_field(header, rb"GP *(\d+)x *(\d+)")) not in _CORNERS:
        raise SourceError("its grid is not 900 x 900, 1100 x 900 or 1500 x 1400.")
    if header[1] in _NOT_RAIN:
        raise SourceError(f"{header[1].decode()} is no product of rainfall, such as RY or RW.")
    return header


def _minutes(header: re.Match[bytes]) -> int:
    """The interval over which the rain was summed. `U1` says that it is given in days."""
    [interval] = _field(header, rb"INT *(\d+)")
    return interval * (1440 if re.search(rb"INT *\d+U1", header[0]) else 1)


def _field(header: re.Match[bytes], pattern: bytes) -> list[int]:
    if not (found := re.search(pattern, header[0])):
        raise SourceError("its RADOLAN header is damaged.")
    return [int(part) for part in found.groups()]


@contextmanager
def _open_tiff(path: Path) -> Iterator[Any]:
    import rasterio  # It takes long to load.

    try:
        with (
            warnings.catch_warnings(action="ignore"),
            rasterio.open(path.absolute(), driver="GTiff") as tiff,
        ):
            if not tiff.crs or tiff.transform.is_identity or tiff.transform.is_degenerate:
                raise SourceError("it does not say where on earth it is. Save it as a GeoTIFF.")
            if tiff.width * tiff.height > MAX_CELLS:
                raise SourceError(f"it has over {MAX_CELLS:,} cells. Cut out your region.")
            yield tiff
    except rasterio.errors.RasterioError as error:
        raise SourceError(f"it cannot be read as a GeoTIFF: {error}") from None


def _read_tiff(path: Path) -> Raster:
    from pyproj import Transformer

    with _open_tiff(path) as tiff:
        values = tiff.read(1, masked=True, out_dtype="float32").filled(np.nan)
        values, to_cells = values * tiff.scales[0] + tiff.offsets[0], ~tiff.transform
        west = min(tiff.bounds.left, tiff.bounds.right) if tiff.crs.is_geographic else None
        try:
            projection = Transformer.from_crs("EPSG:4326", tiff.crs.to_wkt(), always_xy=True)
        except RuntimeError as error:
            raise SourceError(f"its projection cannot be used: {error}") from None

    def locate(latitude: Array, longitude: Array) -> tuple[Array, Array]:
        x, y = projection.transform(longitude, latitude)
        with np.errstate(invalid="ignore"):  # A projection may not reach round the earth.
            if west is not None:  # Some grids run from 0 to 360.
                x = west + (x - west) % 360
            row = to_cells.d * x + to_cells.e * y + to_cells.f
            return row, to_cells.a * x + to_cells.b * y + to_cells.c

    return Raster(values, locate)
