"""A source as one caller sees it. Tables are worked out on first use, so that opening a session is quick."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from callwarden_policy.data_rules import DataRules
from callwarden_policy.errors import Invalid
from callwarden_policy.sql.lexer import Lexed
from callwarden_policy.sql.scopes import resolve
from callwarden_policy.sql.sources import Table, TableUse
from callwarden_policy.sql.statement import Statement, parse_statement
from callwarden_policy.sql.text import quote_name
from callwarden_sandbox.sql.catalogue import Catalogue, Column, Relation
from callwarden_sandbox.sql.conditions import ROW, MaskKind, masked, policy_error
from callwarden_sandbox.sql.rulebook import Restriction, Rulebook

type Reads = dict[str, set[str]]
"""Column names by table name."""


@dataclass
class Visible:
    """A table or view that the caller may read."""

    relation: Relation
    columns: list[Column]
    masks: dict[str, MaskKind]
    select: str
    """The query that gives what the caller sees of it."""
    restricted: bool
    """False when that is simply the table."""


@dataclass
class Guarded:
    """A statement whose names all resolve to what the caller may read."""

    statement: Statement
    uses: list[tuple[TableUse, Visible]]


@dataclass
class _View:
    reads: Reads
    statement: Statement | None = None
    uses: list[TableUse] = field(default_factory=list)


class Protector(Protocol):
    """What an engine does to put rules in force."""

    @property
    def source_prefix(self) -> str:
        """Comes before `schema.table` to reach the unprotected table."""

    def install(self, table: Visible) -> None:
        """Makes `table` available to queries. Raises `Invalid` when its query does not bind."""

    def protect(self, guarded: Guarded, nested: bool) -> Lexed:
        """The text of a statement, such that it reads only the protected tables."""

    def evaluate(self, expression: str) -> None:
        """Raises `Invalid` when a constant expression fails."""


class Visibility:
    def __init__(self, catalogue: Catalogue, rules: DataRules, engine: Protector) -> None:
        self.catalogue = catalogue
        self._engine = engine
        self._rules = Rulebook(catalogue, rules, engine.source_prefix)
        self._visible: dict[Relation, Visible | None] = {}
        self._views: dict[Relation, _View] = {}
        self._opaque = _View(
            {name: {c.name for c in one.columns} for name, one in catalogue.relations.items()}
        )
        for conversion in dict.fromkeys(self._rules.conversions):
            try:
                engine.evaluate(conversion)
            except Invalid as error:
                raise policy_error(f"A row filter's value does not fit its column: {error}") from error

    def guard(self, sql: str) -> Guarded:
        statement = parse_statement(sql, self.catalogue.dialect)
        uses = resolve(statement, _Names(self.catalogue, self.catalogue.path, self._visible_columns))
        return self._guarded(statement, uses)

    def reads(self, uses: Iterable[tuple[str, set[str]]]) -> Reads:
        """Includes the tables beneath views, and those that share rows with a table by inheritance."""
        reads: Reads = {}
        for table, used in uses:
            relation = self.catalogue.relations[table]
            for member in (relation, *relation.ancestors, *relation.descendants):
                names = {column.name for column in member.columns}
                reads.setdefault(member.name, set()).update(used & names)
            for name, columns in self._view(relation).reads.items():
                reads.setdefault(name, set()).update(columns)
        return reads

    def keys(self, table: Visible) -> list[list[str]]:
        """Unique among the caller's rows, which all have one tenant. A mask can make two values equal."""
        tenant = self._rules.tenant_column(table.relation)
        plain = {column.name for column in table.columns} - table.masks.keys()
        keys = ([name for name in key if not tenant or name != tenant.name] for key in table.relation.keys)
        return [key for key in keys if plain.issuperset(key)]

    def tables(self) -> list[Visible]:
        return [table for relation in self.catalogue.relations.values() if (table := self.get(relation))]

    def get(self, relation: Relation) -> Visible | None:
        if relation not in self._visible:
            self._visible[relation] = self._work_out(relation)
        return self._visible[relation]

    def _visible_columns(self, relation: Relation) -> list[Column] | None:
        table = self.get(relation)
        return table.columns if table else None

    def _guarded(self, statement: Statement, uses: list[TableUse]) -> Guarded:
        tables = [self.get(self.catalogue.relations[use.table.name]) for use in uses]
        return Guarded(statement, [(use, table) for use, table in zip(uses, tables, strict=True) if table])

    def _view(self, relation: Relation) -> _View:
        """What a view's definition reads, judged against the whole source. A table reads nothing."""
        if relation not in self._views:
            # Until it is judged, which also ends a cycle of views, it may read anything.
            self._views[relation] = self._opaque
            self._views[relation] = self._judge_view(relation)
        return self._views[relation]

    def _judge_view(self, relation: Relation) -> _View:
        if relation.definition is None:
            return _View({})
        names = _Names(self.catalogue, relation.definition_path, lambda table: table.columns)
        try:
            statement = parse_statement(relation.definition, self.catalogue.dialect)
            uses = resolve(statement, names)
        except Invalid:
            return self._opaque
        if any(self._view(self.catalogue.relations[use.table.name]) is self._opaque for use in uses):
            return self._opaque
        return _View(self.reads((use.table.name, use.columns) for use in uses), statement, uses)

    def _work_out(self, relation: Relation) -> Visible | None:
        view = self._view(relation)
        if view is self._opaque and not self._rules.is_empty:
            return None
        rules = self._restriction(relation)
        columns = [c for c in relation.columns if c.granted and rules.masks.get(c.name) != "deny"]
        if rules.hidden or not columns:
            return None
        rebuilt = any(map(self._restriction, self._beneath(relation)))
        source = f"{self._engine.source_prefix}{relation.sql_name} AS {ROW}"
        masks = dict(rules.masks)
        try:
            # Bound in the source, a DuckDB view would prefer the source's macros to the judged built-ins.
            if view.statement and (rebuilt or self.catalogue.dialect == "duckdb"):
                guarded = self._guarded(view.statement, view.uses)
                if not _all_visible(guarded, view.uses):
                    return None
                names = ", ".join(quote_name(column.name) for column in relation.columns)
                source = f"({self._engine.protect(guarded, nested=True).text}) AS {ROW}({names})"
                masks = _masks_read(guarded) | masks
            restricted = rebuilt or bool(rules) or len(columns) < len(relation.columns)
            table = Visible(
                relation, columns, masks, self._select(relation, columns, rules, source), restricted
            )
            self._engine.install(table)
        except Invalid:
            return None
        return table

    def _restriction(self, relation: Relation) -> Restriction:
        return self._rules.restriction(relation, self._beneath(relation))

    def _beneath(self, relation: Relation) -> list[Relation]:
        view = self._view(relation)
        return [] if view is self._opaque else [self.catalogue.relations[name] for name in view.reads]

    def _select(self, relation: Relation, columns: list[Column], rules: Restriction, source: str) -> str:
        tenant_column = self._rules.tenant_column(relation)
        items = []
        for column in columns:
            value = masked(column, rules.masks.get(column.name))
            if column is tenant_column and column.type == "ENUM":  # Its labels are the other tenants' names.
                value = f"CAST({value} AS VARCHAR)"
            items.append(f"{value} AS {quote_name(column.name)}")
        where = f" WHERE {' AND '.join(rules.conditions)}" if rules.conditions else ""
        return f"SELECT {', '.join(items)} FROM {source}{where}"


def _masks_read(guarded: Guarded) -> dict[str, MaskKind]:
    return {
        name: table.masks[name] for use, table in guarded.uses for name in use.columns & table.masks.keys()
    }


def _all_visible(guarded: Guarded, uses: list[TableUse]) -> bool:
    """A view that names a hidden table or column, or renames columns by position, cannot be rebuilt."""
    for use, table in guarded.uses:
        missing = set(use.table.columns) - {column.name for column in table.columns}
        if missing & use.columns or (missing and use.node.alias_column_names):
            return False
    return len(guarded.uses) == len(uses)


class _Names:
    """The guard's `Schema`, for a query whose bare names are found in `path`."""

    def __init__(
        self, catalogue: Catalogue, path: Sequence[str], columns_of: Callable[[Relation], list[Column] | None]
    ) -> None:
        self.types = catalogue.types
        self.field_functions = catalogue.field_functions
        self._catalogue = catalogue
        self._path = path
        self._columns_of = columns_of

    def find_table(self, schema: str, name: str) -> Table | None:
        relation = self._catalogue.find([schema] if schema else self._path, name)
        columns = self._columns_of(relation) if relation else None
        return Table(relation.name, [column.name for column in columns]) if relation and columns else None

    def table_names(self) -> Iterable[str]:
        return [name for name, relation in self._catalogue.relations.items() if self._columns_of(relation)]
