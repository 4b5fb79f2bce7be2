"""Fetches the aggregates that an analysis works on, a column at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

from callwarden_analytics.semantic.layer import Layer
from callwarden_analytics.tooling.arguments import question_of
from callwarden_analytics.tooling.context import Context
from callwarden_policy.errors import Fault, Invalid

_POINTS_A_ROW = 10
"""The points stay in the jail, so there may be more of them than rows. A lower row limit lowers them too."""


def most_points(ctx: Context) -> int:
    return _POINTS_A_ROW * ctx.rows


def announced(ctx: Context, exact: dict[str, Any]) -> dict[str, Any]:
    """Puts what resolved arguments will read before policy."""
    layer = ctx.layer(exact)
    ctx.will_read(layer, layer.compile(question_of(exact)).sql)
    return exact


def columns_of(
    ctx: Context,
    layer: Layer,
    query: tuple[str, Mapping[str, Any]],
    keys: Sequence[str],
    numbers: Sequence[str],
    too_many: Fault,
) -> tuple[list[list[Any]], list[str]]:
    """The values of each column, keys first, and the types of the keys. Numbers are floats or None."""
    selected = [*keys, *(f"CAST({name} AS DOUBLE PRECISION)" for name in numbers)]
    packed = ", ".join(f"array_agg({sql}) AS c{n}" for n, sql in enumerate(selected))
    points = f"SELECT * FROM ({query[0]}) AS answer LIMIT {most_points(ctx) + 1}"
    table = layer.source.table(f"SELECT {packed} FROM ({points}) AS points", query[1])
    columns = [column or [] for column in table["rows"][0]]
    if len(columns[0]) > most_points(ctx):
        raise Invalid(too_many)
    return columns, [column["type"].removesuffix("[]") for column in table["columns"][: len(keys)]]
