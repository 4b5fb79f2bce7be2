"""Tells when a query's conditions may safely be evaluated on rows that the caller cannot see."""

from sqlglot import exp

from callwarden_policy.sql.allowlist import key_of
from callwarden_policy.sql.statement import QUERIES, Statement

_CANNOT_FAIL = (
    *(exp.And, exp.Or, exp.Not, exp.Paren, exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.In, exp.Is),
    *(exp.Between, exp.Column, exp.Identifier, exp.Literal, exp.Placeholder, exp.Null, exp.Boolean),
    *(exp.Where, exp.Having, exp.Join, exp.From, exp.TableAlias, exp.Table, exp.DataType),
)


def compared_names(statement: Statement) -> set[str] | None:
    """The columns in the conditions of one SELECT that merely compares columns and constants, else None.

    Such a condition raises no error that depends on a row. Other expressions of a single SELECT are computed
    after all conditions, so they never meet a hidden row.
    """
    tree = statement.tree
    if not isinstance(tree, exp.Select) or sum(isinstance(node, QUERIES) for node in statement.nodes) > 1:
        return None
    clauses = [
        part for part in tree.iter_expressions() if part.arg_key in ("from_", "joins", "where", "having")
    ]
    nodes = [node for clause in clauses for node in clause.walk()]
    if not all(map(_cannot_fail, nodes)):
        return None
    names = [node.this for node in nodes if isinstance(node, exp.Column)]
    names += [node for node in nodes if node.arg_key == "using"]
    return {key_of(name, statement.dialect) for name in names}


def _cannot_fail(node: exp.Expr) -> bool:
    if isinstance(node, exp.Cast):
        return node.this.is_string and node.is_type("date", "timestamp", "timestamptz", "uuid")
    if isinstance(node, exp.Neg):
        return isinstance(node.this, exp.Literal)
    # NATURAL and column aliases would compare columns that are not named.
    return type(node) in _CANNOT_FAIL and not (node.args.get("method") or node.args.get("columns"))
