"""Splits a file of rules into statements. A fault in one statement does not affect the others."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from odsbus.daemons.monitor.language.options import RuleError, ViewOptions, read_options
from odsbus.daemons.monitor.text_files import read_text

MAX_FILE_BYTES = 1 << 20

# Text in quotes cannot run into the next statement, so that a forgotten quote stays in its own.
_NOT_NEXT = r"\n(?![ \t]*CREATE\s)"
_TEXT = rf"'(?:[^'\n]|{_NOT_NEXT})*'|\"[^\"\n]*\""
_PIECES = re.compile(rf"(--[^\n]*|/\*.*?\*/)|{_TEXT}|(;|^(?=[ \t]*CREATE\s))", re.I | re.S | re.M)
_HEAD = re.compile(
    r"CREATE\s+(?:OR\s+REPLACE\s+)?(VIEW|MACRO|FUNCTION)\s+(?:\"([^\"\n]*)\"|([^\s(]+))\s*", re.I
)
_OPTIONS = re.compile(rf"WITH\s*\(((?:{_TEXT}|[^()'\"])*)\)\s*", re.I)
_NAME = re.compile(r"[a-z][a-z0-9_]{0,62}")


@dataclass(frozen=True)
class Statement:
    """One CREATE VIEW or CREATE MACRO, and where it is. `fault` is set if it cannot be parsed."""

    file: str
    line: int
    name: str = ""  # Empty if the name cannot be parsed.
    is_macro: bool = False
    sql: str = ""  # All that follows a macro's name, or a view's query.
    sql_line: int = 0
    options: ViewOptions = field(default_factory=ViewOptions)
    fault: str = ""

    def describe_fault(self, error: RuleError | str) -> str:
        line = self.line
        if isinstance(error, RuleError) and error.position is not None:
            line = self.sql_line + self.sql.encode()[: error.position].count(b"\n")
        return f"{self.file}:{line}: {f'{self.name}: ' if self.name else ''}{error}"


def read_statements(path: Path) -> list[Statement]:
    file = str(path)
    try:
        text = read_text(path, MAX_FILE_BYTES)
    except (OSError, ValueError) as error:
        return [Statement(file, 1, fault=getattr(error, "strerror", None) or str(error))]
    return split(text, file)


def split(text: str, file: str) -> list[Statement]:
    def mark(piece: re.Match[str]) -> str:
        if piece[1]:
            return re.sub(r"[^\n]", " ", piece[1])
        return piece[0] if piece[2] is None else "\0"

    statements, line = [], 1
    for chunk in _PIECES.sub(mark, text).split("\0"):
        if words := chunk.strip():
            first = line + chunk[: chunk.index(words)].count("\n")
            statements.append(_read_statement(words, file, first))
        line += chunk.count("\n")
    return statements


def _read_statement(text: str, file: str, line: int) -> Statement:
    head = _HEAD.match(text)
    if head is None:
        return Statement(file, line, fault="a statement starts with CREATE VIEW or CREATE MACRO")
    name, is_macro, at = (head[2] or head[3] or "").lower(), head[1].upper() != "VIEW", head.end()
    if not _NAME.fullmatch(name):
        fault = f"the name {name[:70]!r} is not up to 63 letters, digits and _, with a letter first"
        return Statement(file, line, fault=fault)
    options = ViewOptions()
    try:
        if not is_macro:
            if given := _OPTIONS.match(text, at):
                options, at = read_options(given[1]), given.end()
            if options.predict:
                if text[at:]:
                    raise RuleError("a prediction has no query of its own: end it after the )")
            elif start := re.match(r"AS\b", text[at:], re.I):
                at += start.end()
            else:
                raise RuleError("write CREATE VIEW name [WITH (option = value, ...)] AS SELECT ...")
    except RuleError as error:
        return Statement(file, line, name, fault=str(error))
    return Statement(file, line, name, is_macro, text[at:], line + text[:at].count("\n"), options)
