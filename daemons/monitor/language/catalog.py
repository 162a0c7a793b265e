"""Checks the statements against each other and the tables, and puts the views in order."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from odsbus.daemons.monitor.language.database import RuleDatabase
from odsbus.daemons.monitor.language.options import RuleError, ViewOptions
from odsbus.daemons.monitor.language.prediction_methods import check_methods
from odsbus.daemons.monitor.language.statements import Statement

MAX_VIEWS = 200
_FIXED_VIEW_S = 2
# A user's view may have one of these names, and then replaces the table.
_REPLACEABLE = ("missing_tracks", "whole_tracks", "runway_strips")

# A rule's key and aircraft, and the attributes that the monitor itself gives each alert.
_NOT_VALUES = ("key", "aircraft", "rule", "start", "end", "stale", "open")
_ARROW = {
    "BOOLEAN": pa.bool_(),
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "VARCHAR": pa.string(),
    "VARCHAR[]": pa.list_(pa.string()),
}
_ORDERED = (pa.bool_(), pa.int64(), pa.float64())


@dataclass
class CheckedView:
    """A view that has passed the checks, with its inputs and its columns."""

    statement: Statement
    sql: str = ""
    inputs: list[str] = field(default_factory=list)  # The tables it reads that change each cycle.
    needs_altitude: bool = False
    lacks: tuple[str, ...] = ()  # The options without whose files it can have no row.
    schema: Any = None  # As other views see it.
    # The rest is for a stateful view, whose query gives key, aircraft and values in that order.
    has_key: bool = False
    has_list: bool = False
    values: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.statement.name

    @property
    def options(self) -> ViewOptions:
        return self.statement.options


class ViewCatalog:
    """Holds the valid views, and a fault for each invalid statement.

    A statement replaces an earlier one of the same name from a different file. `lacking` has the
    tables whose file was not given, each with the option that would give it.
    """

    def __init__(
        self,
        statements: Iterable[Statement],
        fixed: dict[str, Any],
        sources: dict[str, Any],
        lacking: dict[str, str],
    ) -> None:
        self.database = RuleDatabase()
        self.views: dict[str, CheckedView] = {}  # Each comes after the views that it reads.
        self.broken: dict[str, str] = {}
        self.faults: list[str] = []
        self.statements: dict[str, Statement] = {}
        self._fixed = set(fixed)
        self._empty = {name: schema.empty_table() for name, schema in sources.items()}
        self._being_checked: list[str] = []
        self._replacing: dict[str, Statement] = {}
        self._needs_rows: dict[tuple[str, str], bool] = {}
        macros: dict[str, Statement] = {}
        for statement in statements:
            self._admit(statement, macros if statement.is_macro else self.statements)
        self._add_macros(list(macros.values()))  # Before any table, so that none can read one.
        self._lacking: dict[str, tuple[str, ...]] = {name: (one,) for name, one in lacking.items()}
        for name in self.statements.keys() & _REPLACEABLE:
            self._fixed.discard(name)
            self._lacking.pop(name, None)
        for name in self._fixed:
            self.database.store(name, fixed[name])
            self._empty[name] = fixed[name].schema.empty_table()
        for name in self.statements:
            self._add(name)

    def needed_by(self, names: Iterable[str]) -> list[CheckedView]:
        needed = set(names)
        for view in reversed(self.views.values()):
            if view.name in needed:
                needed.update(view.inputs)
        return [view for view in self.views.values() if view.name in needed]

    def needs_rows_from(self, view: CheckedView, name: str) -> bool:
        """Whether the view is certain to have no rows when the input `name` has none."""
        if (view.name, name) not in self._needs_rows:
            self._needs_rows[view.name, name] = self._is_empty_without(view, [name])
        return self._needs_rows[view.name, name]

    def _is_empty_without(self, view: CheckedView, names: list[str]) -> bool:
        self._register_empty(view.inputs)
        for name in names:
            self.database.register(f"_void_{name}", self._empty[name])
        # Filtered in the query, since the optimiser cannot see that a table is empty.
        voids = [f'"{one}" AS NOT MATERIALIZED (FROM "_void_{one}" WHERE false)' for one in names]
        try:
            return self.database.is_always_empty(f"WITH {', '.join(voids)} FROM ({view.sql})")
        except RuleError:
            return False

    def _admit(self, statement: Statement, known: dict[str, Statement]) -> None:
        earlier, tables = known.get(statement.name), self._fixed | self._empty.keys()
        if not statement.name:
            fault = statement.fault
        elif not statement.is_macro and statement.name in tables.difference(_REPLACEABLE):
            fault = "a table of the monitor has that name"
        elif earlier and earlier.file == statement.file:
            fault = f"line {earlier.line} has that name already"
        elif not earlier and len(known) >= MAX_VIEWS:
            fault = f"there can be {MAX_VIEWS} views, and as many macros"
        else:
            known[statement.name] = statement
            if earlier:
                self._replacing[statement.name] = statement
            return
        self.faults.append(statement.describe_fault(fault))

    def _add_macros(self, waiting: list[Statement]) -> None:
        """Tries them in rounds, because a macro may use one that is defined later."""
        built_in = self.database.function_names()
        while waiting:
            faults = {one: fault for one in waiting if (fault := self._add_macro(one, built_in))}
            if len(faults) == len(waiting):
                self.faults += faults.values()
                return
            waiting = list(faults)

    def _add_macro(self, macro: Statement, built_in: frozenset[str]) -> str:
        head = f'CREATE MACRO "{macro.name}"'
        try:
            if macro.name in built_in:
                raise RuleError("a function of SQL has that name")
            if re.search(r"\)\s*AS\s+TABLE\b", macro.sql, re.I):
                raise RuleError("a macro gives one value. For a table, write a view")
            self.database.define(head + macro.sql)
        except RuleError as error:
            error.position = error.position and max(0, error.position - len(head))
            return macro.describe_fault(error)
        return ""

    def _add(self, name: str) -> None:
        if name in self.views or name in self.broken or name in self._fixed:
            return
        statement = self.statements[name]
        self._being_checked.append(name)
        try:
            if statement.fault:
                raise RuleError(statement.fault)
            self._add_view(CheckedView(statement))
        except (RuleError, pa.ArrowException) as error:
            is_ours = isinstance(error, RuleError)
            fault = error if is_ours else f"a column's type cannot be used: {error}"
            self.broken[name] = statement.describe_fault(fault) + self._replacements_in(statement)
            self.faults.append(self.broken[name])
        finally:
            self._being_checked.pop()

    def _replacements_in(self, statement: Statement) -> str:
        """A user may have taken a shipped view's name without knowing it."""
        used = self._replacing.keys() & re.findall(r"\w+", statement.sql.lower())
        replacing = [self._replacing[name] for name in sorted(used)]
        others = [one for one in replacing if one.file != statement.file]
        return "".join(f" ({one.file}:{one.line} replaces {one.name})" for one in others)

    def _add_view(self, view: CheckedView) -> None:
        options, sql = view.options, view.statement.sql
        tables = {options.predict} if options.predict else self.database.tables_of(sql)
        words = re.findall(r"\w+", sql.lower())
        tables |= {options.among} - {""}
        for name in sorted(tables, key=lambda one: [*words, one].index(one)):
            self._require(name, is_option=name in (options.predict, options.among))
            if name not in self._fixed:
                view.inputs.append(name)
        read = [self.views[one] for one in view.inputs if one in self.views]
        view.needs_altitude = "altitude_ft" in words or any(one.needs_altitude for one in read)
        if options.predict:
            self._set_prediction_columns(view)
        else:
            self._register_empty(view.inputs)
            columns = self.database.columns(sql)
            if options.among:
                self._check_among(options.among)
            _check_names([name for name, _ in columns])
            if options.is_stateful:
                _set_columns(view, columns)
            else:
                view.sql = sql
                if not view.inputs:
                    self.database.store(view.name, self.database.table(sql, _FIXED_VIEW_S))
                    self._fixed.add(view.name)
                    return
                view.schema = self.database.table(f"FROM ({sql}) LIMIT 0").schema
        for key in options.peak:
            if key.column not in view.values or view.schema.field(key.column).type not in _ORDERED:
                raise RuleError(f"peak names {key.column}, and it has no such column of numbers")
        lacked = sorted(tables & self._lacking.keys())
        if lacked and (options.predict or self._is_empty_without(view, lacked)):
            view.lacks = tuple(sorted({one for name in lacked for one in self._lacking[name]}))
            self._lacking[view.name] = view.lacks
        self._empty[view.name] = view.schema.empty_table()
        self.views[view.name] = view

    def _require(self, name: str, is_option: bool) -> None:
        if name in self._being_checked:
            circle = " reads ".join([*self._being_checked[self._being_checked.index(name) :], name])
            raise RuleError(f"views cannot read each other in a circle: {circle}")
        if name in self.statements:
            self._add(name)
        if name in self.broken:
            raise RuleError(f"it needs {name}, which has a fault")
        if is_option and name not in self.views:
            raise RuleError(f"there is no view {name[:70]!r} that depends on the tracks")
        if name not in self._fixed and name not in self._empty:
            sql = self.statements[self._being_checked[-1]].sql.lower().encode()
            found = re.search(rb"\b%s\b" % re.escape(name.encode()), sql)
            position = found.start() if found else None
            raise RuleError(f"there is no table or view {name[:70]!r}", position)

    def _check_among(self, name: str) -> None:
        schema = self.views[name].schema
        kinds = (_ARROW["VARCHAR"], _ARROW["VARCHAR[]"])
        if "aircraft" not in schema.names or schema.field("aircraft").type not in kinds:
            raise RuleError(f"among names {name}, which has no column aircraft of text")

    def _set_prediction_columns(self, view: CheckedView) -> None:
        original = self.views[view.options.predict]
        if not original.options.is_stateful:
            raise RuleError(f"{original.name} is no rule: it has neither alerts nor a ttl")
        if any(one.options.predict for one in self.needed_by([original.name])):
            raise RuleError(f"{original.name} is a prediction, or reads one")
        if "ahead_s" in original.values:
            raise RuleError(f"{original.name} has a column ahead_s, which a prediction needs")
        self._register_empty(["tracks"])
        check_methods(self.database, view.options)
        view.inputs = []  # It has copies of its own of all that the original reads.
        view.has_key, view.has_list = True, original.has_list
        view.values = [*original.values, "ahead_s"]
        view.schema = original.schema.append(pa.field("ahead_s", pa.float64()))

    def _register_empty(self, names: Iterable[str]) -> None:
        for name in names:
            self.database.register(name, self._empty[name])


def _check_names(names: list[str]) -> None:
    lower = [name.lower() for name in names]
    for name in lower:
        if lower.count(name) > 1:
            raise RuleError(f"it has two columns {name[:70]!r}")
        if not re.fullmatch(r"[^\W\d_]\w{0,62}", name) or name in ("special", "delete"):
            raise RuleError(f"give the column {name[:70]!r} a plain name, with AS")


def _set_columns(view: CheckedView, columns: list[tuple[str, str]]) -> None:
    """Casts a stateful view's columns to types that the bus can carry, and sets its schema."""
    options = view.options
    kinds = {name.lower(): _bus_type(kind) for name, kind in columns}
    view.has_key, view.has_list = "key" in kinds, kinds.get("aircraft") == "VARCHAR[]"
    if "aircraft" not in kinds and not view.has_key:
        raise RuleError(
            "a rule needs a column aircraft or key. For a view that only others read, write "
            "WITH (alerts = false)"
        )
    if options.pattern and ("step" not in kinds or "aircraft" not in kinds or view.has_list):
        raise RuleError("a pattern needs the columns aircraft and step, for one aircraft a row")
    if options.groups and not view.has_list:
        raise RuleError("groups need a pair in each row: [a.aircraft, b.aircraft] AS aircraft")
    if (options.pattern or options.groups) and view.has_key:
        raise RuleError("the key of a pattern or a group is its aircraft: leave out the column key")
    aircraft = "VARCHAR[]" if view.has_list else "VARCHAR"
    values = {name: kind for name, kind in kinds.items() if name not in _NOT_VALUES}
    if options.pattern:
        values = {"step": "", **values} | {"step": "VARCHAR"}
    selected = [
        "key::VARCHAR" if view.has_key else "NULL",
        f"aircraft::{aircraft}" if "aircraft" in kinds else "NULL",
        *(f'"{name}"::{kind}' for name, kind in values.items()),
    ]
    named = ", ".join(f"{one} AS _{number}" for number, one in enumerate(selected))
    view.sql = f"SELECT {named} FROM ({view.statement.sql})"
    if options.pattern:
        del values["step"]
    if options.groups:
        values = {"size": "BIGINT"}
    view.values = list(values)
    visible = {"key": "VARCHAR", "aircraft": aircraft, "start": "DOUBLE"} | values
    view.schema = pa.schema({name: _ARROW[kind] for name, kind in visible.items()})


def _bus_type(kind: str) -> str:
    if kind.endswith("]"):
        return "VARCHAR[]"
    if re.fullmatch(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER", kind):
        return "BIGINT"
    if kind in ("FLOAT", "DOUBLE") or kind.startswith("DECIMAL"):
        return "DOUBLE"
    return kind if kind == "BOOLEAN" else "VARCHAR"
