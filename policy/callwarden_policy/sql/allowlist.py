"""Judges each node of a parsed query: its kind and, for calls, types and tables, its name."""

import re

from sqlglot import exp

from callwarden_policy.errors import Fault, Invalid, did_you_mean, nearest
from callwarden_policy.sql.builtins import FUNCTIONS, TABLE_FUNCTIONS, TYPES
from callwarden_policy.sql.text import Dialect, fold, name_key, refusal, words

_KINDS = frozenset(
    getattr(exp, name)
    for name in words(
        """Select Union Intersect Except Subquery Values With CTE RecursiveWithSearch From Join Nearest
        Lateral Table TableAlias TableSample Unnest Pivot PivotAlias UnpivotColumns Where Group Rollup Cube
        GroupingSets Having Qualify Order Ordered Limit LimitOptions Offset Fetch Distinct Window WindowSpec
        Filter WithinGroup IgnoreNulls RespectNulls

        Alias Aliases Column PositionalColumn Star Columns Dot Identifier Var Placeholder Paren Tuple Bracket
        Slice Literal National BitString HexString Boolean Null Interval IntervalSpan Array Struct Map ToMap
        PropertyEQ Kwarg Variadic Lambda Comprehension DataType DataTypeParam ColumnDef

        And Or Not EQ NEQ GT GTE LT LTE NullSafeEQ NullSafeNEQ Is In Between Exists Any All Like ILike Glob
        SimilarTo Escape RegexpLike RegexpILike RegexpFullMatch StartsWith MatchAgainst Overlaps Add Sub Mul
        Div IntDiv Mod Pow Neg Abs Sqrt Cbrt Factorial DPipe Concat BitwiseAnd BitwiseOr BitwiseXor BitwiseNot
        BitwiseLeftShift BitwiseRightShift Distance ArrayContainsAll ArrayContainedBy ArrayOverlaps Adjacent
        ExtendsLeft ExtendsRight Collate AtTimeZone Operator

        JSON JSONExtract JSONExtractScalar JSONBExtract JSONBExtractScalar JSONBContainsTopKey
        JSONBContainsAnyTopKeys JSONBContainsAllTopKeys JSONBDeleteAtPath JSONBPathExists JSONPath
        JSONPathRoot JSONPathKey JSONPathSubscript JSONPathWildcard JSONPathRecursive JSONPathSlice
        JSONPathUnion JSONPathFilter JSONPathScript JSONPathSelector JSONObject JSONKeyValue JSONValue
        OnCondition ParseJSON

        Anonymous Case If Cast TryCast Extract Substring Trim StrPosition Overlay Normalize CurrentDate
        CurrentTime CurrentTimestamp Localtime Localtimestamp"""
    )
)
_READ_ONLY = "Only a query that reads is allowed: write one SELECT statement."
_INSPECT = "Use list_tables and describe_table to see the tables and their columns."
_ADVICE: dict[type[exp.Expr], str] = {
    exp.Into: "SELECT INTO is not allowed, because it creates a table. Leave out INTO.",
    exp.Lock: "FOR UPDATE and FOR SHARE are not allowed, because they lock rows. Leave the clause out.",
    exp.Describe: f"DESCRIBE is not allowed. {_INSPECT}",
    exp.Show: f"SHOW is not allowed. {_INSPECT}",
    exp.Summarize: "SUMMARIZE is not allowed. Select the aggregates you need, such as min(COLUMNS(*)).",
    exp.HistoricalData: "AT (VERSION or TIMESTAMP) is not allowed. Read the table as it is now.",
}
_SESSION_NODES = (exp.CurrentUser, exp.CurrentRole, exp.SessionUser, exp.CurrentCatalog, exp.CurrentSchema)
_SESSION_WORDS = words("current_catalog current_role current_schema current_user session_user system_user")
_BUILTIN_SCHEMA = {"duckdb": ["main"], "postgres": ["pg_catalog"]}
_SYSTEM_NAME = re.compile(r"pg_|duckdb_|sqlite_|pragma_|information_schema$")
_FILE_NAME = re.compile(
    r"[/\\]|\.(csv|tsv|txt|parquet|json|jsonl|ndjson|xlsx?|db|ddb|duckdb|sqlite|avro|arrow|gz|zst)(\?|$)"
)


def key_of(identifier: exp.Expr, dialect: Dialect) -> str:
    return name_key(identifier.name, dialect, bool(identifier.args.get("quoted")))


def dotted(node: exp.Expr) -> list[exp.Expr]:
    """The operands of `a.b.c`, in order."""
    parts = []
    while isinstance(node, exp.Dot):
        parts.append(node.expression)
        node = node.this
    return [node, *reversed(parts)]


def source_type(node: exp.DataType, dialect: Dialect) -> tuple[str, ...]:
    """The name of a type that is not built in, which only the source's catalogue can vouch for."""
    kind = node.args.get("kind")
    if node.this != exp.DType.USERDEFINED or not kind:
        return ()
    name = (
        tuple(key_of(part, dialect) for part in dotted(kind)) if isinstance(kind, exp.Expr) else (fold(kind),)
    )
    return () if name[-1] in TYPES[dialect] and name[:-1] in ((), ("pg_catalog",)) else name


def not_a_read(construct: str) -> Invalid:
    advice = _INSPECT if construct in ("SHOW", "DESCRIBE", "DESC", "PRAGMA") else _READ_ONLY
    return refusal("not_read_only", f"{construct[:50]} is not allowed. {advice}")


def forbidden_function(name: str, dialect: Dialect, in_from: bool = False) -> Invalid:
    suggestion = nearest(name, (TABLE_FUNCTIONS if in_from else FUNCTIONS)[dialect], cutoff=0.8)
    advice = "Name a table from list_tables." if in_from else "Use built-in functions that only compute."
    message = f"The function {name[:100]}() is unknown or not allowed. {advice}{did_you_mean(suggestion)}"
    return Invalid(Fault("forbidden_function", message, "sql", nearest=suggestion))


def judge(node: exp.Expr, dialect: Dialect) -> None:
    names_text_search = isinstance(node, exp.ObjectIdentifier) and node.name == "REGCONFIG"
    if type(node) not in _KINDS and not names_text_search:
        raise _forbidden_kind(node)
    if isinstance(node, exp.Column):
        _judge_column(node, dialect)
    elif isinstance(node, exp.Anonymous):
        _judge_call(node, dialect)
    elif isinstance(node, exp.Table):
        _judge_table(node)
    elif isinstance(node, exp.CTE):
        # Were the engine to scope this name differently, it must find nothing better than a protected table.
        _judge_table_name("", node.alias)
        if not isinstance(node.this, exp.Query | exp.Values | exp.Pivot | exp.DML | exp.DDL):
            raise refusal("syntax_error", f"The body of WITH {node.alias[:100]} must be a SELECT.")
    elif isinstance(node, exp.DataType):
        name = source_type(node, dialect)
        if name and (re.match(r"_?(reg|aclitem)", name[-1]) or _SYSTEM_NAME.match(name[0])):
            raise _forbidden_type(".".join(name))
    elif isinstance(node, exp.Operator) and not re.fullmatch(r"(pg_catalog\.)?\W+", node.args["operator"]):
        raise refusal("forbidden_construct", "OPERATOR(schema.op) is not allowed. Use a built-in operator.")
    elif isinstance(node, exp.Pivot) and not node.args.get("unpivot"):
        _judge_pivot(node)


def _forbidden_kind(node: exp.Expr) -> Invalid:
    if isinstance(node, exp.DML | exp.DDL):
        return not_a_read(node.key.upper())
    if isinstance(node, exp.ObjectIdentifier | exp.PseudoType):
        return _forbidden_type(node.name.lower())
    if isinstance(node, _SESSION_NODES):
        return _session_value(node.sql_name())
    construct = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(node).__name__).upper()
    general = f"The construct {construct} is not allowed. Rewrite it with ordinary SELECT clauses."
    return refusal("forbidden_construct", _ADVICE.get(type(node), general))


def _forbidden_type(name: str) -> Invalid:
    return refusal("forbidden_type", f"The type {name[:100]} is not allowed. Cast to a type such as text.")


def _session_value(name: str) -> Invalid:
    message = f"{name.upper()} is not allowed: it describes the connection. Pass the value as a :parameter."
    return refusal("forbidden_function", message)


def _judge_column(node: exp.Column, dialect: Dialect) -> None:
    name = fold(node.name)
    # In DuckDB a bare `user` is a column where there is one; the scope check refuses it elsewhere.
    keyword = name in _SESSION_WORDS or (name == "user" and dialect == "postgres")
    if keyword and not node.table and not node.this.args.get("quoted"):
        raise _session_value(name)


def _judge_call(node: exp.Anonymous, dialect: Dialect) -> None:
    name = key_of(node.this, dialect) if isinstance(node.this, exp.Expr) else fold(node.this)
    holder, qualifier = node.parent, []
    if isinstance(holder, exp.Dot) and node.arg_key == "expression":
        qualifier = dotted(holder.this)
        holder = holder.parent
    elif isinstance(holder, exp.Table) and node.arg_key == "this":
        qualifier = [holder.args[part] for part in ("catalog", "db") if holder.args.get(part)]
    in_from = isinstance(holder, exp.Table | exp.Lateral)
    if name not in (TABLE_FUNCTIONS if in_from else FUNCTIONS)[dialect]:
        raise forbidden_function(name, dialect, in_from)
    # DuckDB reads x.f() as f(x). Elsewhere a qualifier picks a function that the source defines.
    schema = [key_of(part, dialect) for part in qualifier]
    if schema not in ([], _BUILTIN_SCHEMA[dialect]) and (in_from or dialect == "postgres"):
        raise forbidden_function(".".join([*schema, name]), dialect, in_from)


def _judge_table(node: exp.Table) -> None:
    if isinstance(node.this, exp.Anonymous | exp.Unnest) or node.args.get("rows_from"):
        return
    if not isinstance(node.this, exp.Identifier) or node.args.get("catalog"):
        message = "Name a table as table or schema.table, not through a database or a parameter."
        raise refusal("forbidden_table", f"{message} {_INSPECT}")
    _judge_table_name(node.db, node.name)


def _judge_table_name(schema: str, name: str) -> None:
    written = f"{schema}.{name}" if schema else name
    if _SYSTEM_NAME.match(fold(schema or name)):
        raise refusal("forbidden_table", f"The name {written[:200]!r} belongs to the catalogue. {_INSPECT}")
    # DuckDB opens a file when a name that is no table looks like one, quoted or not.
    if _FILE_NAME.search(fold(name)) or (schema and fold(name) in ("csv", "tsv", "parquet", "xlsx")):
        raise file_as_table(written)


def file_as_table(name: str) -> Invalid:
    return refusal("forbidden_table", f"Files such as {name[:200]!r} cannot be read by name. {_INSPECT}")


def finds_its_values(node: exp.Expr) -> bool:
    """Whether this is a PIVOT without listed values, which DuckDB finds with a statement of its own."""
    is_pivot = isinstance(node, exp.Pivot) and not node.args.get("unpivot")
    return is_pivot and not all(isinstance(column, exp.In) for column in _pivot_columns(node))


def values_needed(reason: str = "") -> Invalid:
    advice = "needs its values listed: ON column IN ('a', 'b'). Find them with SELECT DISTINCT."
    return refusal("forbidden_construct", f"{reason}PIVOT {advice}")


def _pivot_columns(node: exp.Expr) -> list[exp.Expr]:
    return node.expressions if node.this else node.args.get("fields") or []


def _judge_pivot(node: exp.Pivot) -> None:
    """IN may not name a type or hold a query."""
    if any(isinstance(column, exp.In) and not column.expressions for column in _pivot_columns(node)):
        raise values_needed()
