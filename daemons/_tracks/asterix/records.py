"""Parses a data block into records with libasterix, and reads their items."""

from typing import Any

from odsbus._extras import needs_extra
from odsbus.daemons._tracks.findings import BadRow, SourceError

ADS_B, RADAR_SERVICE, RADAR, SYSTEM_TRACKS = 21, 34, 48, 62
CATEGORIES = (ADS_B, RADAR_SERVICE, RADAR, SYSTEM_TRACKS)


class Record:
    """The values of one record, by item and subitem. An absent value is None."""

    def __init__(self, parsed: Any) -> None:
        self._parsed = parsed

    @property
    def source(self) -> str:
        """The system that sent it, as SAC/SIC."""
        return f"{self.integer('010', 'SAC')}/{self.integer('010', 'SIC')}"

    def _find(self, item: str, *parts: str) -> Any:
        found = self._parsed.get_item(item)
        for part in parts:
            found = found and found.variation.get_item(part)
        return found

    def has(self, item: str) -> bool:
        return self._find(item) is not None

    def has_flag(self, item: str, *flags: str) -> bool:
        return any(self.integer(item, flag) for flag in flags)

    def integer(self, *path: str) -> int | None:
        return None if (found := self._find(*path)) is None else int(found.as_uint())

    def integers(self, item: str) -> set[int]:
        found = self._find(item)
        return set() if found is None else {one.as_uint() for one in found.variation.get_list()}

    def octal(self, *path: str) -> str | None:
        return None if (code := self.integer(*path)) is None else f"{code:04o}"

    def number(self, *path: str, times: float = 1) -> float | None:
        found = self._find(*path)
        return None if found is None else float(found.variation.content.as_quantity()) * times

    def text(self, *path: str) -> str | None:
        found = self._find(*path)
        return None if found is None else str(found.variation.content.as_string())


class BlockParser:
    """Knows the editions of each category. Nothing in a block says which edition it has."""

    def __init__(self) -> None:
        with needs_extra("asterix", "reading ASTERIX", SourceError):
            from asterix import base, generated
        self._bits = base.Bits.from_bytes
        # Later editions only add to earlier ones, except that CAT021 2.2 moved the length and
        # width in item 271 and gave their last bit to the extension mark.
        self._editions: dict[int, list[Any]] = {
            ADS_B: [generated.Cat_021_2_7, generated.Cat_021_2_1],
            RADAR_SERVICE: [generated.Cat_034_1_29],
            RADAR: [generated.Cat_048_1_32],
            SYSTEM_TRACKS: [generated.Cat_062_1_20],
        }

    def parse(self, category: int, data: bytes) -> list[Record]:
        for edition in self._editions[category]:
            try:
                parsed = edition.cv_uap.parse(self._bits(data))
            except (AssertionError, IndexError, RecursionError):
                continue
            if not isinstance(parsed, ValueError):
                return [Record(one) for one in parsed]
        raise BadRow(f"it is not CAT{category:03} of edition {2 if category == ADS_B else 1}")
