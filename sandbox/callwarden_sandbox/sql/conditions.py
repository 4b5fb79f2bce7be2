"""Rules as SQL expressions, in the syntax that both engines share.

A view cannot take parameters, so rule values are written as quoted literals, here and nowhere else.
"""

import re
from typing import Literal

from callwarden_policy.data_rules import RowFilter, Scalar
from callwarden_policy.errors import Failed, Fault
from callwarden_policy.sql.text import quote_name
from callwarden_sandbox.sql.catalogue import Column
from callwarden_sandbox.sql.column_types import FLOATS, INTEGERS, parse_type

type MaskKind = Literal["last4", "redact", "null", "deny"]

ROW = "_row"
"""The alias of the table that these expressions read."""

_OPERATORS = {"ne": "<>", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,38}")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+]?[0-9]+)?")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_STARS = "'****'"


def policy_error(detail: str) -> Failed:
    """The detail may name what the caller cannot see, so it travels only as the cause, for the operator."""
    message = "The data rules do not fit this source, so nothing was read. Ask the operator to correct them."
    error = Failed(Fault("policy_error", message))
    error.__cause__ = ValueError(detail)
    return error


def reference(column: Column) -> str:
    return quote_name(ROW, column.name)


def masked(column: Column, mask: MaskKind | None) -> str:
    value = reference(column)
    text = f"CAST({value} AS VARCHAR)"
    if mask == "null":
        return f"CAST(NULL AS {column.cast_type})"
    if mask == "redact":
        return f"CASE WHEN {text} IS NOT NULL THEN {_STARS} END"
    if mask == "last4":
        # The last four characters of a shorter value would be all of it.
        return f"{_STARS} || CASE WHEN length({text}) <= 4 THEN '' ELSE right({text}, 4) END"
    return value


def tenant_condition(column: Column, tenant: str) -> str:
    """Matches the one value whose text is `tenant`, though the engine would find 7 equal to '007'."""
    kind = parse_type(column.type).name
    if kind in INTEGERS:
        return f"{reference(column)} = {tenant}" if _INTEGER.fullmatch(tenant) else "FALSE"
    if kind == "UUID":
        return f"{reference(column)} = {quote_text(tenant)}" if _UUID.fullmatch(tenant) else "FALSE"
    return _exactly_one_of(column, [quote_text(tenant)])


def parent_condition(column: Column, parent: str, parent_column: Column, parent_conditions: list[str]) -> str:
    kinds = {parse_type(side.type).name for side in (column, parent_column)}
    native = kinds <= INTEGERS or kinds == {"UUID"}
    child_key, parent_key = map(reference if native else _exact_text, (column, parent_column))
    return (
        f"{child_key} IN (SELECT {parent_key} FROM {parent} AS {ROW} WHERE {' AND '.join(parent_conditions)})"
    )


def filter_condition(column: Column, rule: RowFilter) -> str:
    value = reference(column)
    if rule.op in ("is_null", "not_null"):
        return f"{value} IS {'NULL' if rule.op == 'is_null' else 'NOT NULL'}"
    literals = _literals(column, rule)
    if not literals:
        return "FALSE" if rule.op == "in" else "TRUE"
    if rule.op in _OPERATORS:
        return f"{value} {_OPERATORS[rule.op]} {literals[0]}"
    if rule.op != "not_in" and parse_type(column.type).name in ("VARCHAR", "ENUM"):
        return _exactly_one_of(column, literals)
    return f"{value} {'NOT IN' if rule.op == 'not_in' else 'IN'} ({', '.join(literals)})"


def conversions(column: Column, rule: RowFilter) -> list[str]:
    """Casts that must succeed beforehand: in a caller's query, a failing one would quote the rule's value."""
    texts = [literal for literal in _literals(column, rule) if literal.startswith("'")]
    return [] if column.type == "VARCHAR" else [f"CAST({text} AS {column.cast_type})" for text in texts]


def _literals(column: Column, rule: RowFilter) -> list[str]:
    values = rule.value if isinstance(rule.value, tuple) else () if rule.value is None else (rule.value,)
    return [_literal(column, value) for value in values]


def _literal(column: Column, value: Scalar) -> str:
    """The value takes the column's type. A cast of the column could fail on a hidden row, and quote it."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if parse_type(column.type).name not in {*INTEGERS, *FLOATS, "DECIMAL"}:
        return quote_text(text)
    if not _NUMBER.fullmatch(text):
        raise policy_error(f"A row filter compares the number column {column.name!r} with {text!r}.")
    return text


def _exactly_one_of(column: Column, literals: list[str]) -> str:
    """A collation may ignore case or accents. The plain comparison is there for indexes and zone maps."""
    values = ", ".join(literals)
    exact = f"{_exact_text(column)} IN ({values})"
    return f"{reference(column)} IN ({values}) AND {exact}" if column.type == "VARCHAR" else exact


def _exact_text(column: Column) -> str:
    return f'CAST({reference(column)} AS VARCHAR) COLLATE "C"'


def quote_text(text: str) -> str:
    if re.search(r"[\x00\ud800-\udfff]", text):
        raise policy_error("A rule's value holds a NUL or a lone surrogate.")
    return "'" + text.replace("'", "''") + "'"
