"""Resolves the names in expressions to the columns they read.

Policy denies on the result, so a name whose meaning is uncertain counts as every column it could mean.
"""

from collections.abc import Callable

from sqlglot import exp

from callwarden_policy.errors import Invalid
from callwarden_policy.sql.allowlist import dotted, forbidden_function, key_of
from callwarden_policy.sql.builtins import FUNCTIONS
from callwarden_policy.sql.sources import Schema, Scope, Source
from callwarden_policy.sql.statement import QUERIES
from callwarden_policy.sql.text import Dialect, unknown

_CLOCKS = (exp.CurrentDate, exp.CurrentTime, exp.CurrentTimestamp, exp.Localtime, exp.Localtimestamp)
_WITHOUT_READS = frozenset({exp.Literal, exp.DataType, exp.Var, exp.Placeholder, exp.TableAlias})


class ColumnReader:
    def __init__(
        self, dialect: Dialect, schema: Schema, subquery: Callable[[exp.Expr, Scope], object]
    ) -> None:
        self._dialect = dialect
        self._schema = schema
        self._subquery = subquery
        self._uncertain: set[str] = set()

    def read(self, root: exp.Expr, scope: Scope) -> None:
        # A stack, because a chain of ORs makes a tree as deep as it is long.
        stack = [root]
        while stack:
            node = stack.pop()
            if type(node) in _WITHOUT_READS:
                continue
            if isinstance(node, exp.Column):
                self._column(node, scope)
            elif isinstance(node, (*QUERIES, exp.Table)):
                self._subquery(node, scope)
            else:
                stack += reversed(self._operands(node, scope))

    def finish(self, sources: list[Source]) -> None:
        for source in sources:
            if source.key in self._uncertain:
                source.read_all()
            for key in self._uncertain:
                source.read(key)

    def star_sources(self, node: exp.Expr, scope: Scope) -> list[Source]:
        """What `*` or `t.*` expands; nothing when `t` is a struct."""
        if not isinstance(node, exp.Column):
            return scope.sources
        key = self._key(node.args["table"])
        return [source for source in scope.sources if source.key == key]

    def _key(self, identifier: exp.Expr) -> str:
        return key_of(identifier, self._dialect)

    def _operands(self, node: exp.Expr, scope: Scope) -> list[exp.Expr]:
        """Records what `node` itself reads, and returns the expressions beneath it."""
        if isinstance(node, exp.Identifier | exp.Dot):
            return self._path(dotted(node), scope)
        if isinstance(node, exp.Alias):
            return [node.this]
        if isinstance(node, exp.Star):
            if not self._counts_rows(node):
                self._star(node, scope.sources, scope)
            return []
        if isinstance(node, exp.Columns | exp.PositionalColumn) or is_call(node, "columns"):
            for level in scope.chain() if not (scope.settled and scope.sources) else [scope]:
                level.read_all()
        elif isinstance(node, _CLOCKS):  # DuckDB prefers a column of that name.
            self._uncertain.add(node.sql_name().lower())
        elif isinstance(node, exp.Comprehension):
            for variable in filter(None, (node.expression, node.args.get("position"))):
                scope.variables.add(self._key(variable))
        elif isinstance(node, exp.PropertyEQ | exp.Kwarg) and isinstance(node.this, exp.Column):
            return [*node.this.parts, node.expression]
        return list(node.iter_expressions())

    def _counts_rows(self, star: exp.Star) -> bool:
        return is_call(star.parent, "count") and not any(star.args.values())

    def _star(self, star: exp.Star, sources: list[Source], scope: Scope) -> None:
        excluded = {
            self._key(column.this)
            for column in star.args.get("except_") or ()
            if isinstance(column, exp.Column) and not column.table
        }
        for source in sources:
            source.read_all(but=excluded)
        for child in star.iter_expressions():
            if not (child.arg_key == "except_" and isinstance(child, exp.Column)):
                self.read(child, scope)

    def _path(self, parts: list[exp.Expr], scope: Scope) -> list[exp.Expr]:
        """Handles `(value).field`, and the bare names that sqlglot leaves in lambdas and method calls."""
        length = next((n for n, part in enumerate(parts) if not isinstance(part, exp.Identifier)), len(parts))
        if length:
            self._reference(parts[:length], scope, strict=False)
        for part in parts[length:]:
            if isinstance(part, exp.Identifier):
                self._field(self._key(part))
        return [part for part in parts if not isinstance(part, exp.Identifier)]

    def _field(self, key: str) -> None:
        # PostgreSQL reads ('x').pg_read_file as pg_read_file('x').
        if key in self._schema.field_functions:
            raise forbidden_function(key, self._dialect)

    def _column(self, node: exp.Column, scope: Scope) -> None:
        *qualifiers, last = node.parts
        if isinstance(last, exp.Identifier):
            if qualifiers or not (_is_sort_key(node) and self._key(last) in scope.outputs):
                self._reference([*qualifiers, last], scope, strict=True)
        elif isinstance(last, exp.Star) and qualifiers:
            sources = self.star_sources(node, scope)
            self._star(last, sources, scope)
            if not (sources and scope.settled):
                self._uncertain.update(map(self._key, qualifiers))
        else:
            self._uncertain.update(map(self._key, qualifiers))
            self.read(last, scope)
        if len(qualifiers) == 2:
            self._note_schema_qualifier(node, scope)

    def _note_schema_qualifier(self, node: exp.Column, scope: Scope) -> None:
        table = self._schema.find_table(self._key(node.args["db"]), self._key(node.args["table"]))
        for level in scope.chain():
            for source in self.star_sources(node, level):
                if source.use and source.use.table == table:
                    source.use.schema_qualifiers.append(node)
                return

    def _reference(self, parts: list[exp.Expr], scope: Scope, strict: bool) -> None:
        keys = [self._key(part) for part in parts]
        # In DuckDB, a.b can also be field b of column a.
        bare = keys[0] if len(keys) == 1 or self._dialect == "duckdb" else None
        found = plausible = False
        for level in scope.chain():
            named = [source for source in level.sources if source.key in keys[:-1]]
            hits = [source.read(keys[keys.index(source.key) + 1]) for source in named]
            hits += [source.read(bare) for source in level.sources if bare]
            if any(hits) and level.settled:
                return
            open_sources = [source for source in level.sources if not source.output.complete]
            if not any(hits):
                rows = [source for source in level.sources if source.key == keys[-1]] if bare else named
                for source in rows:  # A table's name stands for its whole row.
                    source.read_all()
                plausible |= bool(bare and rows)
                if len(keys) > 1 and (named or open_sources):
                    self._field(keys[-1])
            found |= any(hits)
            plausible |= any(bare or source.key in ("", *keys) for source in open_sources)
            plausible |= bare in level.outputs or bare in level.variables
            plausible |= bool(bare and level.has_unnamed_output and self._engine_named(bare))
        if found:
            return
        if strict and not plausible:
            raise self._unknown(parts, keys, scope)
        # DuckDB may bind the body of a CTE where it is used, so the name could belong to any table.
        known_table = any(source.key in keys[:-1] for level in scope.chain() for source in level.sources)
        self._uncertain.update(() if known_table else keys)

    def _engine_named(self, key: str) -> bool:
        """Whether an engine could give this name to an output without an alias: `count`, `"sum(x)"`."""
        return key in FUNCTIONS[self._dialect] or key == "case" or not key.isidentifier()

    def _unknown(self, parts: list[exp.Expr], keys: list[str], scope: Scope) -> Invalid:
        sources = [source for level in scope.chain() for source in level.sources]
        named = [source for source in sources if source.key in keys[:-1]]
        if len(keys) > 1 and not named:
            return unknown("table", parts[-2].name, (source.key for source in sources if source.key))
        columns = [name for source in named or sources for _, name in source.output.columns]
        return unknown("column", parts[-1].name, columns if named else [*columns, *scope.outputs.values()])


def is_call(node: exp.Expr | None, *names: str) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.lower() in names


def _is_sort_key(node: exp.Column) -> bool:
    """Whether this is a whole item of a SELECT's ORDER BY, where an output's name hides a column's."""
    order = node.parent.parent if isinstance(node.parent, exp.Ordered) else None
    return isinstance(order, exp.Order) and isinstance(order.parent, exp.Select)
