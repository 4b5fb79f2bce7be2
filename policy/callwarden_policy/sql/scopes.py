"""Resolves a statement against a schema: which names are tables, and which of their columns it reads."""

from sqlglot import exp

from callwarden_policy.sql.allowlist import finds_its_values, key_of, source_type, values_needed
from callwarden_policy.sql.columns import ColumnReader, is_call
from callwarden_policy.sql.lexer import too_deep
from callwarden_policy.sql.sources import UNKNOWN_OUTPUT, Output, Schema, Scope, Source, TableUse
from callwarden_policy.sql.statement import QUERIES, Statement
from callwarden_policy.sql.text import name_key, refusal, unknown

_FROM_ITEM_PARTS = ("this", "db", "alias", "joins", "pivots")


def resolve(statement: Statement, schema: Schema) -> list[TableUse]:
    """Every use of a table of `schema`. Raises `Invalid` for a table, column or type that is not in it."""
    resolver = _Resolver(statement, schema)
    try:
        resolver.query(statement.tree, Scope(None, {}, settled=True))
    except RecursionError:
        raise too_deep() from None
    except (AttributeError, KeyError) as error:  # sqlglot is lenient, and builds odd trees from bad syntax.
        raise refusal(
            "syntax_error", "The query is malformed. Correct it, or write it more plainly."
        ) from error
    resolver.columns.finish(resolver.sources)
    for node in statement.nodes:
        if isinstance(node, exp.Table) and id(node) not in resolver.seen:
            raise refusal("forbidden_construct", "A table is named outside FROM. Select from it instead.")
        if isinstance(node, exp.Pivot) and finds_its_values(node):
            _refuse_shadowed_tables(statement, schema)
        name = source_type(node, statement.dialect) if isinstance(node, exp.DataType) else ()
        if name and name not in schema.types:
            raise unknown("type", ".".join(name), sorted(".".join(known) for known in schema.types))
    return [source.use for source in resolver.sources if source.use]


def _refuse_shadowed_tables(statement: Statement, schema: Schema) -> None:
    """The statement that finds a PIVOT's values scopes CTEs in its own way, and could read the table instead."""
    for node in statement.nodes:
        if isinstance(node, exp.CTE) and schema.find_table(
            "", key_of(node.args["alias"].this, statement.dialect)
        ):
            raise values_needed("Where a WITH has the name of a table, ")


class _Resolver:
    def __init__(self, statement: Statement, schema: Schema) -> None:
        self._dialect = statement.dialect
        self._schema = schema
        self.columns = ColumnReader(statement.dialect, schema, self.query)
        self.sources: list[Source] = []
        self.seen: set[int] = set()

    def query(self, node: exp.Expr, outer: Scope) -> Output:
        scope = Scope(outer, outer.ctes)
        if with_ := node.args.get("with_"):
            self._define_ctes(with_, scope)
        if isinstance(node, exp.Select):
            return self._select(node, scope)
        if isinstance(node, exp.SetOperation):
            output = self._set_operation(node, scope)
            done: tuple[str, ...] = ("this", "expression")
        elif isinstance(node, exp.Subquery) and not (node.args.get("joins") or node.args.get("pivots")):
            first = len(self.sources)
            output, done = self.query(node.this, scope), ("this",)
            # An ORDER BY after brackets belongs to the query inside them, and can read its tables.
            scope.sources += self.sources[first:]
        elif isinstance(node, exp.Values):
            output, done = UNKNOWN_OUTPUT, ()
        else:
            return self._whole_tables(node, scope)
        scope.sources.append(Source("", output._replace(complete=False)))
        self._read_clauses(node, scope, but=done)
        return output

    def _key(self, identifier: exp.Expr) -> str:
        return key_of(identifier, self._dialect)

    def _read_clauses(self, node: exp.Expr, scope: Scope, but: tuple[str, ...]) -> None:
        for child in node.iter_expressions():
            if child.arg_key != "with_" and child.arg_key not in but:
                self.columns.read(child, scope)

    def _define_ctes(self, with_: exp.With, scope: Scope) -> None:
        """A table mistaken for a CTE would go unchecked, so this follows each engine's rules exactly."""
        recursive = bool(with_.args.get("recursive"))
        ctes = [(self._key(cte.args["alias"].this), cte) for cte in with_.expressions]
        if recursive and self._dialect == "postgres":
            scope.ctes = scope.ctes | {key: UNKNOWN_OUTPUT for key, _ in ctes}
        extended = any(
            node.args.get(part) for node in (with_, *with_.expressions) for part in ("search", "cycle")
        )
        for key, cte in ctes:
            body = cte.this
            while isinstance(body, exp.Subquery) and not any(v for k, v in body.args.items() if k != "this"):
                body = body.this
            if recursive and self._dialect == "duckdb" and isinstance(body, exp.Union):
                output = self._duckdb_recursion(key, body, scope)
            else:
                output = self.query(body, scope)
            output = self._renamed(output, cte.args["alias"])
            scope.ctes = scope.ctes | {key: output._replace(complete=output.complete and not extended)}
        self._read_clauses(
            with_, Scope(scope, scope.ctes, [Source("", UNKNOWN_OUTPUT)]), but=("expressions",)
        )

    def _duckdb_recursion(self, key: str, body: exp.Union, outer: Scope) -> Output:
        """Only the right side of the last UNION sees the CTE; on the left its name is still the table's."""
        scope = Scope(outer, outer.ctes)
        if with_ := body.args.get("with_"):
            self._define_ctes(with_, scope)
        output = self.query(body.this, scope)
        scope.ctes = scope.ctes | {key: UNKNOWN_OUTPUT, f"recurring\0{key}": UNKNOWN_OUTPUT}
        self.query(body.expression, scope)
        scope.sources.append(Source("", UNKNOWN_OUTPUT))
        self._read_clauses(body, scope, but=("this", "expression"))
        return output

    def _set_operation(self, node: exp.SetOperation, scope: Scope) -> Output:
        # A loop, because a chain of UNIONs makes a tree as deep as it is long.
        links = [node]
        while (
            isinstance(left := links[-1].this, exp.SetOperation) and len(list(left.iter_expressions())) == 2
        ):
            links.append(left)
        output = self.query(links[-1].this, scope)
        for link in reversed(links):
            right = self.query(link.expression, scope)
            if link.args.get("by_name"):
                columns = list(dict(output.columns + right.columns).items())
                output = Output(columns, output.complete and right.complete)
        return output

    def _select(self, node: exp.Select, scope: Scope) -> Output:
        if from_ := node.args.get("from_"):
            self._from_item(from_.this, scope)
        self._joins_and_pivots(node, scope)
        scope.settled = True
        output = self._output(node, scope)
        self._read_clauses(node, scope, but=("from_", "joins", "pivots"))
        return output

    def _whole_tables(self, node: exp.Expr, scope: Scope) -> Output:
        """A PIVOT statement, or a join in brackets: both give every column of what they read."""
        if isinstance(node, exp.Pivot):
            self._from_item(node.this, scope)
            self._pivot(node, scope)
        else:
            self._from_item(node, scope)
        scope.read_all()
        return UNKNOWN_OUTPUT

    def _output(self, node: exp.Select, scope: Scope) -> Output:
        columns: list[tuple[str, str]] = []
        complete = True
        for item in node.expressions:
            star = item.this if isinstance(item, exp.Column) else item
            name = item.args.get("alias") if isinstance(item, exp.Alias) else star
            if isinstance(star, exp.Star):
                sources = self.columns.star_sources(item, scope)
                complete &= bool(sources) and all(source.output.complete for source in sources)
                if any(star.args.values()):  # EXCLUDE and RENAME change the names.
                    complete = False
                    scope.variables |= {self._key(new.args["alias"]) for new in star.find_all(exp.Alias)}
                else:
                    columns += [column for source in sources for column in source.output.columns]
            elif isinstance(name, exp.Identifier) and isinstance(item, exp.Alias | exp.Column):
                columns.append((self._key(name), name.name))
                if isinstance(item, exp.Alias):
                    scope.outputs[self._key(name)] = name.name
                    complete &= not self._expands(item)
            else:
                complete, scope.has_unnamed_output = False, True
        return Output(columns, complete)

    def _expands(self, item: exp.Alias) -> bool:
        """Whether DuckDB may turn one aliased item into several columns."""
        return (
            isinstance(item.this, exp.Unnest) or is_call(item.this, "unnest", "unlist") or "\\" in item.alias
        )

    def _renamed(self, output: Output, alias: exp.Expr | None) -> Output:
        names = [part.this if isinstance(part, exp.ColumnDef) else part for part in _alias_columns(alias)]
        if not names:
            return output
        columns = [(self._key(name), name.name) for name in names]
        return Output(columns + output.columns[len(names) :] * output.complete, output.complete)

    def _from_item(self, node: exp.Expr, scope: Scope) -> None:
        self.seen.add(id(node))
        alias, inner, use, key = node.args.get("alias"), node.this, None, ""
        if isinstance(node, exp.Table) and isinstance(inner, exp.Identifier):
            key = self._key(inner)
            output, use = self._table(node, scope)
        elif isinstance(node, exp.Subquery) and _is_join(inner) and not alias:
            self._from_item(inner, scope)
            output = Output([], complete=True)
        elif isinstance(node, exp.Subquery | exp.Lateral) and isinstance(inner, (*QUERIES, exp.Table)):
            alias = alias or inner.args.get("alias")
            output = self.query(inner, Scope(scope, self._ctes_of(node, scope)))
        elif isinstance(node, exp.Select | exp.SetOperation | exp.Pivot):
            self._add(Source("", self.query(node, scope)), scope)
            return
        else:  # A function or VALUES.
            output = UNKNOWN_OUTPUT
            key = "unnest" if isinstance(node, exp.Unnest) else inner.name.lower() if inner else ""
            if isinstance(inner, exp.Expr):
                self.columns.read(inner, scope)
        if alias and alias.this:
            key = self._key(alias.this)
        self._add(Source(key, self._renamed(output, alias), use), scope)
        self._joins_and_pivots(node, scope)
        for function in node.args.get("rows_from") or ():
            self._from_item(function, scope)
        self._read_clauses(node, scope, but=(*_FROM_ITEM_PARTS, "rows_from"))

    def _ctes_of(self, node: exp.Expr, scope: Scope) -> dict[str, Output]:
        inner = Scope(scope, scope.ctes)
        if with_ := node.args.get("with_"):
            self._define_ctes(with_, inner)
        return inner.ctes

    def _add(self, source: Source, scope: Scope) -> None:
        if source.use and len(source.output.columns) > len(source.use.table.columns):
            raise refusal("invalid_query", f"More column aliases than {source.use.table.name!r} has columns.")
        scope.sources.append(source)
        self.sources.append(source)

    def _table(self, node: exp.Table, scope: Scope) -> tuple[Output, TableUse | None]:
        schema = self._key(node.args["db"]) if node.args.get("db") else ""
        name = self._key(node.this)
        if (cte := scope.ctes.get(f"{schema}\0{name}" if schema else name)) is not None:
            return cte, None
        table = self._schema.find_table(schema, name)
        if table is None:
            written = f"{node.db}.{node.name}" if schema else node.name
            ctes = [key for key in scope.ctes if "\0" not in key]
            raise unknown("table", written, [*ctes, *self._schema.table_names()])
        columns = [(name_key(column, self._dialect), column) for column in table.columns]
        return Output(columns, complete=True), TableUse(table, node)

    def _joins_and_pivots(self, node: exp.Expr, scope: Scope) -> None:
        for pivot in node.args.get("pivots") or ():
            self._pivot(pivot, scope)
        for join in node.args.get("joins") or ():
            first_right = len(scope.sources)
            self._from_item(join.this, scope)
            left, right = scope.sources[:first_right], scope.sources[first_right:]
            shared = [self._key(name.this if isinstance(name, exp.Column) else name) for name in _using(join)]
            if join.method == "NATURAL":
                shared = _natural_keys(left, right)
            for source in scope.sources:
                for key in shared:
                    source.read(key)
            self._read_clauses(join, scope, but=("this", "using", "pivots"))
            self._joins_and_pivots(join, scope)

    def _pivot(self, pivot: exp.Pivot, scope: Scope) -> None:
        """A pivot groups by every column it does not name, and names its outputs after values."""
        scope.read_all()
        alias = pivot.args.get("alias")
        self._add(Source(self._key(alias.this) if alias and alias.this else "", UNKNOWN_OUTPUT), scope)
        self._read_clauses(pivot, scope, but=("this", "columns"))


def _alias_columns(alias: exp.Expr | None) -> list[exp.Expr]:
    return (alias.args.get("columns") or []) if alias else []


def _using(join: exp.Join) -> list[exp.Expr]:
    return join.args.get("using") or []


def _is_join(node: exp.Expr) -> bool:
    """Whether brackets around `node` hold FROM items, whose names stay in sight, rather than a query."""
    while isinstance(node, exp.Subquery) and not (node.args.get("joins") or node.args.get("alias")):
        node = node.this
    return isinstance(node, exp.Table | exp.Subquery) or (
        not isinstance(node, exp.Select) and bool(node.args.get("joins"))
    )


def _natural_keys(left: list[Source], right: list[Source]) -> list[str]:
    keys = [{key for source in side for key, _ in source.output.columns} for side in (left, right)]
    certain = all(source.output.complete for source in left + right)
    return list(keys[0] & keys[1] if certain else keys[0] | keys[1])
