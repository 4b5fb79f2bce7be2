"""Puts rules in force on PostgreSQL, where we cannot create views: each table token becomes a subquery."""

from sqlglot import exp

from callwarden_policy.errors import Invalid
from callwarden_policy.sql.lexer import Lexed, lex
from callwarden_policy.sql.pushdown import compared_names
from callwarden_policy.sql.sources import TableUse
from callwarden_policy.sql.statement import parse_statement
from callwarden_policy.sql.text import Edit, quote_name, refusal, splice
from callwarden_sandbox.sql.column_types import FLOATS, INTEGERS, TIMES, TIMESTAMPS, parse_type
from callwarden_sandbox.sql.visibility import Guarded, Visible

_GROWTH = 10
_PLAINLY_COMPARED = {
    *INTEGERS,
    *FLOATS,
    *TIMES,
    *TIMESTAMPS,
    "BOOLEAN",
    "DATE",
    "DECIMAL",
    "ENUM",
    "UUID",
    "VARCHAR",
}


def protect(guarded: Guarded, nested: bool) -> Lexed:
    statement = guarded.statement
    restricted = any(table.restricted for _, table in guarded.uses)
    fenced = restricted and (nested or not _harmless(guarded))
    edits = []
    for use, table in guarded.uses:
        start, end = use.node.parts[0].meta["start"], use.node.this.meta["end"] + 1
        if not table.restricted:
            # Qualified, because the source's schemas are not on the search path.
            edits.append(Edit(start, end, f" {table.relation.sql_name} "))
            continue
        subquery = _subquery(use, table, fenced)
        if start in statement.table_keywords:
            start, subquery = statement.table_keywords[start], f" SELECT * FROM {subquery}"
        edits.append(Edit(start, end, subquery))
        edits += [
            Edit(column.args["db"].meta["start"], column.args["table"].meta["start"], " ")
            for column in use.schema_qualifiers
        ]
    text = splice(statement.lexed.text, edits)
    return _guard_again(text, edits) if restricted else lex(text, _GROWTH)


def _subquery(use: TableUse, table: Visible, fenced: bool) -> str:
    if use.node.args.get("only") or use.node.args.get("sample"):
        message = f"ONLY and TABLESAMPLE cannot be used on {table.relation.name!r}. Leave them out."
        raise refusal("forbidden_construct", message)
    # OFFSET 0 stops the planner from running the caller's conditions before ours, on hidden rows.
    fence = " OFFSET 0" if fenced else ""
    alias = "" if use.node.args.get("alias") else f"AS {quote_name(table.relation.table)} "
    return f" ({table.select}{fence}) {alias}"


def _harmless(guarded: Guarded) -> bool:
    """Whether the query can do without the fence, and so use the tables' indexes.

    Comparing arrays or records can fail, depending on the row. So can the expressions of a view.
    """
    compared = compared_names(guarded.statement)
    if compared is None or any(table.relation.definition is not None for _, table in guarded.uses):
        return False
    columns = [column for _, table in guarded.uses for column in table.columns if column.name in compared]
    return compared == {column.name for column in columns} and all(
        parse_type(column.type).name in _PLAINLY_COMPARED for column in columns
    )


def _guard_again(text: str, edits: list[Edit]) -> Lexed:
    """Only a schema's name reaches its tables, and only our own splices may hold one."""
    # The guard's own refusal could quote the spliced text, with its rule values.
    message = "The query cannot be run under this source's data rules. Write it shorter and more plainly."
    try:
        statement = parse_statement(text, "postgres", _GROWTH)
    except Invalid as error:
        raise refusal(error.code, message) from None
    ours, shift = [], 0
    for start, end, replacement in sorted(edits):
        ours.append(range(start + shift, start + shift + len(replacement)))
        shift += len(replacement) - (end - start)
    for node in statement.nodes:
        named = isinstance(node, exp.Table) and node.db and isinstance(node.this, exp.Identifier)
        if named and not any(node.this.meta["start"] in span for span in ours):
            raise refusal("forbidden_construct", message)
    return statement.lexed
