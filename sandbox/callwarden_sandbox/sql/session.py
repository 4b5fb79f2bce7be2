"""One caller's connection to one source: guard first, then the engine."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

from cachetools import LRUCache

from callwarden_policy.data_rules import DataRules
from callwarden_policy.errors import Invalid
from callwarden_policy.sql.lexer import Lexed
from callwarden_policy.sql.text import unknown
from callwarden_sandbox.sql.catalogue import Catalogue
from callwarden_sandbox.sql.visibility import Protector, Reads, Visibility, Visible

_CACHED_CHARACTERS = 1_000_000
_ENTRY_OVERHEAD = 1000


@dataclass(frozen=True)
class Touched:
    """What a query may read. It errs towards more, because policy denies on it."""

    tables: list[str]
    columns: dict[str, list[str]]

    @classmethod
    def of(cls, reads: Reads) -> Self:
        return cls(sorted(reads), {name: sorted(reads[name]) for name in sorted(reads)})


class Engine(Protector, Protocol):
    """A barrier of its own: `run` reads and nothing else, whatever text it is given."""

    def catalogue(self) -> Catalogue:
        """The same object for as long as the source's definitions stay the same."""

    def run(
        self, query: Lexed, parameters: dict[str, Any], max_rows: int, max_bytes: int
    ) -> dict[str, Any]: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class _Approved:
    query: Lexed
    touched: Touched
    size: int


class Session:
    """Serves one call at a time. Every method raises `CallError`."""

    def __init__(self, engine: Engine, rules: DataRules) -> None:
        self._engine = engine
        self._rules = rules
        self._approved: LRUCache[str, _Approved] = LRUCache(_CACHED_CHARACTERS, lambda entry: entry.size)
        try:
            self._visibility = Visibility(engine.catalogue(), rules, engine)
        except BaseException:
            engine.close()
            raise

    def check(self, sql: str) -> Touched:
        return self._approve(sql).touched

    def query(self, sql: str, parameters: dict[str, Any], max_rows: int, max_bytes: int) -> dict[str, Any]:
        return self._engine.run(self._approve(sql).query, parameters, max_rows, max_bytes)

    def list_tables(self) -> dict[str, Any]:
        visibility = self._current()
        tables = sorted(visibility.tables(), key=lambda table: table.relation.name)
        return {"dialect": visibility.catalogue.dialect, "tables": [_summary(table) for table in tables]}

    def outline(self, name: str) -> tuple[list[str], Touched]:
        """For a table that `list_tables` has just named: its columns, and what every query on it touches."""
        visibility = self._visibility
        table = visibility.get(visibility.catalogue.relations[name])
        assert table
        return [column.name for column in table.columns], Touched.of(visibility.reads([(name, set())]))

    def describe_table(self, name: str) -> dict[str, Any]:
        visibility = self._current()
        relations = visibility.catalogue.named(name) or visibility.catalogue.named(name.replace('"', ""))
        table = next(filter(None, map(visibility.get, relations)), None)
        if table is None:
            fault = unknown("table", name, (table.relation.name for table in visibility.tables())).faults[0]
            raise Invalid(replace(fault, field="table"))
        # Masks change types, also those of the views above them, so the engine is asked.
        empty = self.query(f"SELECT * FROM {table.relation.sql_name} LIMIT 0", {}, 0, 0)
        columns = [
            found | _present(comment=column.comment, masked=table.masks.get(column.name))
            for found, column in zip(empty["columns"], table.columns, strict=True)
        ]
        return _summary(table) | {"columns": columns}

    def keys(self, table: str) -> list[list[str]]:
        """The sets of columns that constraints keep unique. `table` is written as in a query."""
        visibility = self._current()
        uses = visibility.guard(f"SELECT 1 FROM {table}").uses
        return visibility.keys(uses[0][1]) if len(uses) == 1 else []

    def close(self) -> None:
        self._engine.close()

    def _current(self) -> Visibility:
        catalogue = self._engine.catalogue()
        if catalogue is not self._visibility.catalogue:
            self._approved.clear()
            self._visibility = Visibility(catalogue, self._rules, self._engine)
        return self._visibility

    def _approve(self, sql: str) -> _Approved:
        visibility = self._current()
        approved = self._approved.get(sql)
        if approved is None:
            guarded = visibility.guard(sql)
            touched = Touched.of(visibility.reads((use.table.name, use.columns) for use, _ in guarded.uses))
            query = self._engine.protect(guarded, nested=False)
            size = min(len(sql) + len(query.text) + _ENTRY_OVERHEAD, _CACHED_CHARACTERS)
            approved = self._approved[sql] = _Approved(query, touched, size)
        return approved


def _summary(table: Visible) -> dict[str, Any]:
    relation = table.relation
    kind = "table" if relation.definition is None else "view"
    return {"name": relation.name, "kind": kind} | _present(comment=relation.comment)


def _present(**values: str | None) -> dict[str, str]:
    return {key: value for key, value in values.items() if value}
