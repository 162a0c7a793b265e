"""DuckDB as the rules see it: no files, no network, and bounds on memory and time."""

import json
import re
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from math import inf
from typing import Any

import duckdb
import pyarrow as pa

from odsbus.daemons.monitor.language.options import RuleError

# On tables this small, planning takes longer than running, and these gain less than they cost.
_DISABLED_OPTIMIZERS = {
    *("statistics_propagation", "compressed_materialization", "late_materialization"),
    *("common_subplan", "join_elimination", "join_filter_pushdown", "top_n_window_elimination"),
    *("row_group_pruner", "remote_pushdown", "type_pushdown", "scalar_fn_pushdown"),
    *("projection_pullup", "projection_placement", "partial_aggregate_pushdown"),
    *("window_self_join", "self_join_aggregate", "aggregate_reuse", "partitioned_execution"),
}
# The API that this warning recommends binds each query twice, which costs far more than the copy.
warnings.filterwarnings("ignore", "Arrow output on a DB-API result")
_DESCRIBE = "DESCRIBE "
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "memory_limit": "2GB",
    "temp_directory": "",
    "threads": 1,  # The tables are too small for more, and sums then come out the same each time.
}


_ROW_BY_ROW = ("PROJECTION", "FILTER", "HASH_GROUP_BY", "PERFECT_HASH_GROUP_BY", "UNNEST", "WINDOW")


class RuleDatabase:
    """An in-memory DuckDB connection. Raises RuleError for any failed or overlong query."""

    def __init__(self) -> None:
        self._connection = duckdb.connect(config=_SETTINGS)
        self._connection.execute(
            "SET errors_as_json = true; SET python_enable_replacements = false; "
            "SET enable_progress_bar = false; SET enable_external_access = false"
        )
        known = self._connection.execute("FROM duckdb_optimizers()").fetchall()
        disabled = ",".join(name for (name,) in known if name in _DISABLED_OPTIMIZERS)
        self._connection.execute(f"SET disabled_optimizers = '{disabled}'")
        self._parse = lru_cache(1000)(self._connection.extract_statements)
        self._registered: dict[str, Any] = {}
        self._deadline = inf
        self._closed = threading.Event()
        self._timeout_thread = threading.Thread(target=self._end_late_queries, daemon=True)
        self._timeout_thread.start()

    def close(self) -> None:
        self._closed.set()
        self._timeout_thread.join()
        self._connection.close()

    def register(self, name: str, table: Any) -> None:
        """Makes an Arrow table visible to queries under `name`, without copying it."""
        if self._registered.get(name) is not table:
            self._connection.register(name, table)
            self._registered[name] = table

    def store(self, name: str, table: Any) -> None:
        """Copies a table that never changes into the database."""
        self.register("_stored", table)
        self.rows(f'CREATE TABLE "{name}" AS FROM _stored')

    @staticmethod
    @cache
    def function_names() -> frozenset[str]:
        with duckdb.connect(config=_SETTINGS) as bare:
            names = bare.execute("SELECT DISTINCT function_name FROM duckdb_functions()").fetchall()
        return frozenset(name for (name,) in names)

    def define(self, macro: str) -> None:
        with self._time_limit(60):
            if len(self._connection.extract_statements(macro)) != 1:
                raise RuleError("a macro is one statement")
            self._connection.execute(macro)

    def rows(self, sql: str, limit_s: float = 60) -> list[tuple[Any, ...]]:
        with self._time_limit(limit_s):
            return self._connection.execute(*self._parse(sql)).fetchall()

    def table(self, sql: str, limit_s: float = 60) -> Any:
        with self._time_limit(limit_s):
            return self._connection.execute(*self._parse(sql)).to_arrow_table()

    def columns(self, sql: str) -> list[tuple[str, str]]:
        try:
            return [(name, kind) for name, kind, *_ in self.rows(_DESCRIBE + sql)]
        except RuleError as error:
            error.position = error.position and max(0, error.position - len(_DESCRIBE))
            raise

    def tables_of(self, sql: str) -> set[str]:
        """Returns the names of the tables that a query reads. Refuses other statements."""
        with self._time_limit(60):
            [[text]] = self._connection.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
        try:
            tree = json.loads(text)
        except RecursionError:
            raise RuleError("its query is nested too deeply") from None
        if tree["error"] and tree["error_type"] == "parser":
            position = tree.get("position")
            raise RuleError(tree["error_message"], position and int(position))
        if tree["error"] or len(tree["statements"]) != 1:
            raise RuleError("a view is one SELECT")
        return _tables_in(tree)

    def is_always_empty(self, sql: str) -> bool:
        """Whether the optimiser proves that a query has no rows."""
        [[_, plan]] = self.rows(f"EXPLAIN (FORMAT json) {sql}")
        if re.search(r"\b(ROLLUP|CUBE|GROUPING)\b", sql, re.I):  # These give a row for no rows.
            return False
        return _is_empty(json.loads(plan)[0])

    @contextmanager
    def _time_limit(self, limit_s: float) -> Iterator[None]:
        self._deadline = time.monotonic() + limit_s
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if time.monotonic() > self._deadline:
                raise TooSlow(f"it took over {limit_s:.3g} s") from None
            raise _as_rule_error(str(error)) from None
        except RuntimeError as error:
            if isinstance(error.__cause__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise
        finally:
            self._deadline = inf

    def _end_late_queries(self) -> None:
        while not self._closed.wait(0.1):
            if time.monotonic() > self._deadline:
                self._connection.interrupt()


class TooSlow(RuleError):
    """A query was interrupted at its time limit."""


def _is_empty(step: dict[str, Any]) -> bool:
    if step["name"] in (*_ROW_BY_ROW, "UNION"):
        return all(map(_is_empty, step["children"]))
    return bool(step["name"] == "EMPTY_RESULT")


def _as_rule_error(text: str) -> RuleError:
    try:
        details, _ = json.JSONDecoder().raw_decode(text[text.index("{") :])
        text, position = details["exception_message"], details.get("position")
    except (ValueError, KeyError):
        position = None
    words = re.sub(r"[^\S]+|[\x00-\x1f\x7f-\x9f]", " ", text).strip()
    return RuleError(words[:400], position and int(position))


def _tables_in(tree: Any) -> set[str]:
    found: set[str] = set()
    waiting: list[tuple[Any, frozenset[str]]] = [(tree, frozenset())]
    while waiting:
        node, cte_names = waiting.pop()
        if isinstance(node, list):
            waiting += [(item, cte_names) for item in node]
        elif isinstance(node, dict):
            if node.get("type") == "RECURSIVE_CTE_NODE":
                cte_names |= {node["cte_name"].lower()}
            for entry in node.pop("cte_map", {}).get("map", ()):
                waiting.append((entry["value"], cte_names))
                cte_names |= {entry["key"].lower()}
            if node.get("type") == "BASE_TABLE" and node.get("schema_name"):
                raise RuleError(f"write {node['table_name'][:70]!r} without a schema")
            if node.get("type") == "BASE_TABLE" and node["table_name"].lower() not in cte_names:
                found.add(node["table_name"].lower())
            waiting += [(item, cte_names) for item in node.values()]
    return found
