from dataclasses import replace
from typing import Any

from callwarden_analytics.query.fetching import (
    announce,
    first_rows,
    group_columns,
    kinds_of,
    ordered,
    stated,
    why_empty,
)
from callwarden_analytics.semantic.layer import Layer
from callwarden_analytics.semantic.question import Compiled
from callwarden_analytics.tooling import outputs
from callwarden_analytics.tooling.arguments import question_of, resolve
from callwarden_analytics.tooling.context import Context


def prepare(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    exact = resolve(ctx, arguments)
    layer = ctx.layer(exact)
    announce(ctx, layer, _query(layer, exact))
    return exact


def _query(layer: Layer, arguments: dict[str, Any]) -> Compiled:
    question, metric = question_of(arguments), layer.model.metrics[arguments["metric"]]
    compiled = layer.compile(question)
    has_shares = metric.kind == "sum" and compiled.adds_up
    order = ordered("m0", "descending" if arguments["order"] == "top" else "ascending")
    selected = "d0, m0" + (", SUM(m0) OVER () AS total, MIN(m0) OVER () AS least" if has_shares else "")
    sql = f"SELECT {selected} FROM ({compiled.sql}) AS answer WHERE m0 IS NOT NULL ORDER BY {order}, {ordered('d0')}"
    return replace(compiled, sql=sql, totals=(0,) if has_shares else ())


def run(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    layer, question = ctx.layer(arguments), question_of(arguments)
    metric = layer.model.metrics[arguments["metric"]]
    compiled = _query(layer, arguments)
    # One more is fetched, to see whether the list ends within a tie.
    table = first_rows(ctx, layer, compiled, arguments["limit"] + 1)
    kinds, fetched = kinds_of(table), table["rows"]
    rows, notes = fetched[: arguments["limit"]], why_empty(layer, question, compiled, fetched)
    if rows and arguments["order"] == "bottom" and metric.is_zero_without_rows:
        notes.append(
            f"Values of {question.dimensions[0]} without any rows, whose figure is 0, are not ranked."
        )
    if len(fetched) > len(rows) and fetched[-1][1] == rows[-1][1]:
        notes.append("Others have the same value as the last one listed.")
    if len(rows) == arguments["limit"]:  # The list is whole, although there are more entities.
        table["truncated"] = False
        table.pop("notice", None)

    table["columns"] = [
        {"name": "rank", "type": "INTEGER", "role": "rank", "label": "Rank", "unit": "rank"},
        *group_columns(layer, question, kinds, "rank", "share"),
        outputs.metric_column(metric, kinds[1]),
    ]
    table["rows"] = []
    for position, (entity, value, *_) in enumerate(rows, 1):
        tied = position > 1 and value == rows[position - 2][1]
        table["rows"].append([table["rows"][-1][0] if tied else position, entity, value])
    if compiled.totals and rows:
        _, _, total, least = rows[0]
        table["totals"] = {metric.name: {"value": total, "unit": metric.unit}}
        if float(least) >= 0 and float(total) > 0:  # Shares of gains and losses together mean nothing.
            table["columns"].append(outputs.percent_column("share", "Share"))
            for row in table["rows"]:
                row.append(100 * float(row[2]) / float(total))
    return table | stated(layer, question, compiled, *notes)
