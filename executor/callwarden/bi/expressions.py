"""A model's expressions, read in the dialect that they are written in and written in the source's."""

import re
from collections.abc import Iterable
from decimal import Decimal

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError

from callwarden.bi.ossie import Expression
from callwarden_analytics.semantic.model import Dialect
from callwarden_policy.errors import did_you_mean, nearest

_OWN_NAMES = {"duckdb": ("DUCKDB",), "postgres": ("POSTGRES", "POSTGRESQL")}
_PORTABLE = {"ANSI_SQL": "", "OSSIE_SQL": ""}
_TRANSLATED = {
    "POSTGRES": "postgres",
    "DUCKDB": "duckdb",
    "SNOWFLAKE": "snowflake",
    "DATABRICKS": "databricks",
    "BIGQUERY": "bigquery",
}
_QUERY = re.compile(r"[\s(]*(select|with|from|values)\s|\s*(--|/\*)", re.I)


def parsed(expression: Expression, dialect: Dialect) -> exp.Expr:
    readers = dict.fromkeys(_OWN_NAMES[dialect], dialect) | _PORTABLE | _TRANSLATED
    for name, reader in readers.items():
        for written in expression.dialects:
            if written.dialect.upper().startswith(name):
                tree = _parse(written.expression, reader).unalias()
                if tree.find(exp.Query, exp.Window, exp.Placeholder, exp.Parameter, exp.Command, exp.DML):
                    raise ValueError(
                        "an expression cannot hold a subquery, window or parameter. "
                        "Compute it in a query as the dataset's source"
                    )
                return tree
    raise ValueError("give the expression in ANSI_SQL too")


def _parse(text: str, reader: str) -> exp.Expr:
    try:
        trees = [tree for tree in sqlglot.parse(text, read=reader) if tree]
    except ParseError as error:
        raise ValueError(f"this is not valid SQL, near {error.errors[0].get('highlight')!r}") from None
    except (SqlglotError, RecursionError):
        raise ValueError("this is not valid SQL") from None
    if len(trees) != 1:
        raise ValueError("give one expression")
    return trees[0]


def source_of(text: str, dialect: Dialect) -> tuple[str, str]:
    """The SQL of a dataset's source, and its table's name. A source is one database, so that part is dropped."""
    if _QUERY.match(text):
        from callwarden_policy.sql import check_statement

        query = re.sub(r";\s*$", "", text)
        if check_statement(query, dialect):
            raise ValueError("a dataset's query cannot have parameters")
        return f"({query}\n)", ""
    parts = [identifier(part, dialect) for part in re.findall(r'"(?:[^"]|"")+"|[^.]+', text.strip())][-2:]
    if not parts:
        raise ValueError("give a table or a query as source")
    return ".".join(part.sql(dialect) for part in parts), parts[-1].name


def identifier(text: str, dialect: Dialect) -> exp.Identifier:
    """A name from YAML. As in SQL, PostgreSQL folds a plain one to lower case."""
    if re.fullmatch(r'".+"', text):
        return exp.to_identifier(text[1:-1].replace('""', '"'), quoted=True)
    return normal(exp.to_identifier(text, quoted=not re.fullmatch(r"\w+", text)), dialect)


def normal(name: exp.Expr, dialect: Dialect) -> exp.Identifier:
    folds = dialect == "postgres" and not name.args.get("quoted")
    return exp.to_identifier(name.name.lower() if folds else name.name, quoted=True)


def column(dataset: str, name: exp.Identifier) -> exp.Column:
    return exp.Column(this=name, table=exp.to_identifier(dataset, quoted=True))


def columns_of(*trees: exp.Expr) -> tuple[tuple[str, str], ...]:
    return tuple(sorted({(each.table, each.name) for tree in trees for each in tree.find_all(exp.Column)}))


def bracketed(tree: exp.Expr) -> exp.Expr:
    return tree if isinstance(tree, exp.Column | exp.Paren | exp.Literal | exp.Var) else exp.Paren(this=tree)


def written(tree: exp.Expr, dialect: Dialect) -> str:
    holder = exp.Paren(this=tree.copy())
    for division in reversed(list(holder.find_all(exp.Div))):
        division.replace(_divided(division.this, division.expression, dialect))
    for node in list(holder.find_all(exp.Round, exp.Median, exp.WithinGroup)):
        _widen(node, dialect)
    try:
        return str(holder.this.sql(dialect, comments=False, unsupported_level=ErrorLevel.RAISE))
    except SqlglotError as error:
        raise ValueError(f"this cannot be written for {dialect}: {error}") from None


def _widen(node: exp.Expr, dialect: Dialect) -> None:
    """PostgreSQL rounds only a NUMERIC to places. DuckDB would cut the median of decimals to their places."""
    if isinstance(node, exp.Round):
        if dialect == "postgres" and node.args.get("decimals"):
            node.set("this", exp.cast(node.this, "DECIMAL"))
    elif isinstance(node, exp.Median):
        node.set("this", exp.cast(node.this, "DOUBLE"))
    elif isinstance(node.this, exp.PercentileCont) and (order := node.find(exp.Ordered)):
        order.set("this", exp.cast(order.this, "DOUBLE"))


def _divided(left: exp.Expr, right: exp.Expr, dialect: Dialect) -> exp.Expr:
    """The same on both engines: never rounded to a whole number, NULL for a zero, exact for cents."""
    if right.is_number and re.fullmatch(r"10{1,6}(\.0*)?", right.name):
        factor = (1 / Decimal(right.name)).normalize()
        return exp.Paren(this=exp.Mul(this=left, expression=exp.Literal.number(f"{factor:f}")))
    if not isinstance(right, exp.Nullif):
        right = exp.Nullif(this=right, expression=exp.Literal.number(0))
    if dialect == "postgres":
        left = exp.Mul(this=left, expression=exp.Literal.number("1.0"))
    return exp.Div(this=left, expression=right, typed=dialect == "postgres")


def known(kind: str, name: str, names: Iterable[str]) -> str:
    """The declared spelling of a name."""
    spellings = {each.casefold(): each for each in names}
    if name.casefold() not in spellings:
        raise ValueError(f"there is no {kind} {name!r}.{did_you_mean(nearest(name, spellings.values()))}")
    return spellings[name.casefold()]
