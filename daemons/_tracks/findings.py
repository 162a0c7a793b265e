"""The errors of a user's file, and the account of the rows that could not be used."""

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

MAX_LISTED_ROWS = 20
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60
_SHORT.maxlevel = 1


class SourceError(Exception):
    """The file or receiver cannot be used. The message gives the cause and the remedy."""


class BadRow(Exception):
    """One row cannot be used; the others may be."""


@dataclass
class Findings:
    """Collects unusable rows and notes for the user. Text from the source is always escaped."""

    unusable: int = 0
    listed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _noted: set[str] = field(default_factory=set)

    def note_once(self, kind: str, note: str) -> None:
        if kind not in self._noted:
            self._noted.add(kind)
            self.notes.append(note)

    def reject(self, place: str, reason: object) -> None:
        self.unusable += 1
        if len(self.listed) < MAX_LISTED_ROWS:
            self.listed.append(f"{place}: {reason}")

    @contextmanager
    def reading(self, place: str) -> Iterator[None]:
        """Rejects the row at `place` if the block raises BadRow."""
        try:
            yield
        except BadRow as reason:
            self.reject(place, reason)

    def describe_unusable(self, noun: str = "row") -> str:
        lines = [counted(self.unusable, f"unusable {noun}") + ":", *self.listed]
        if self.unusable > len(self.listed):
            lines.append(f"and {self.unusable - len(self.listed):,} more")
        return "\n  ".join(lines)

    def check_any_usable(self, used: int) -> None:
        if self.unusable and not used:
            raise SourceError(f"no row can be used. {self.describe_unusable()}")


@contextmanager
def errors_about(source: object, also: type[Exception] = SourceError) -> Iterator[None]:
    """Starts the text of a SourceError, or of an error of the type `also`, with the file's name."""
    try:
        yield
    except (SourceError, also) as error:
        raise SourceError(f"{source}: {error}") from error


def quoted(value: object) -> str:
    """A value from a file, short and safe for a terminal."""
    return _SHORT.repr(value)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
