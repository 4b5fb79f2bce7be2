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
from callwarden_analytics.semantic import names, times
from callwarden_analytics.semantic.layer import Layer
from callwarden_analytics.semantic.model import Named
from callwarden_analytics.semantic.question import Compiled, Question
from callwarden_analytics.tooling import outputs
from callwarden_analytics.tooling.arguments import question_of, resolve
from callwarden_analytics.tooling.context import Context


def prepare(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    exact = resolve(ctx, arguments)
    layer, question = ctx.layer(exact), question_of(exact)
    if "order_by" in exact:
        exact["order_by"] = names.one(
            "column", exact["order_by"], "order_by", _sortable(layer, question)
        ).name
    announce(ctx, layer, _query(layer, exact))
    return exact


def _sortable(layer: Layer, question: Question) -> list[Named]:
    return [
        *([Named(name=question.grain, synonyms=("time", "date"))] if question.grain else []),
        *(layer.model.fields[name] for name in question.dimensions),
        *(layer.model.metrics[name] for name in question.metrics),
    ]


def _query(layer: Layer, arguments: dict[str, Any]) -> Compiled:
    question = question_of(arguments)
    groups, wanted = question.groups, arguments.get("totals")
    compiled = layer.compile(replace(question, totals=bool(groups) and wanted is not False))
    shown = [*groups, *(f"m{n}" for n in range(len(question.metrics)))]
    order = [
        ordered(name, "" if "order_by" in arguments else arguments.get("direction", "")) for name in groups
    ]
    if "order_by" in arguments:
        position = [each.name for each in _sortable(layer, question)].index(arguments["order_by"])
        order.insert(0, ordered(shown[position], arguments.get("direction", "")))
    selected = ", ".join([*shown, *(f"total{n}" for n in compiled.totals)])
    sql = f"SELECT {selected} FROM ({compiled.sql}) AS answer" + (
        f" ORDER BY {', '.join(order)}" if order else ""
    )
    return replace(compiled, sql=sql)


def run(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    layer, question = ctx.layer(arguments), question_of(arguments)
    groups, wanted = question.groups, arguments.get("totals")
    compiled, width = _query(layer, arguments), len(groups) + len(question.metrics)
    table = first_rows(ctx, layer, compiled, arguments["limit"])

    kinds, rows = kinds_of(table), table["rows"]
    metrics = [layer.model.metrics[name] for name in question.metrics]
    table["columns"] = group_columns(layer, question, kinds)
    table["columns"] += map(outputs.metric_column, metrics, kinds[len(groups) :])
    table["rows"] = [row[:width] for row in rows]
    totals = dict(zip(compiled.totals, rows[0][width:], strict=True)) if rows else {}
    if wanted and len(totals) < len(metrics):
        totals = dict(enumerate(_totals(layer, question) if groups else rows[0]))
    if totals:
        table["totals"] = {
            metrics[n].name: {"value": value, "unit": metrics[n].unit} for n, value in totals.items()
        }
    notes = why_empty(layer, question, compiled, rows) or _cut_spans(layer, question)
    return table | stated(layer, question, compiled, *notes)


def _totals(layer: Layer, question: Question) -> list[Any]:
    whole = layer.compile(replace(question, dimensions=(), grain=None))
    selected = ", ".join(f"m{n}" for n in range(len(question.metrics)))
    table = layer.source.table(f"SELECT {selected} FROM ({whole.sql}) AS answer", whole.parameters)
    return list(table["rows"][0])


def _cut_spans(layer: Layer, question: Question) -> list[str]:
    """A short first or last week would pass for a drop."""
    period, grain, month = question.period, question.grain, layer.model.fiscal_year_start_month
    if not (period and grain):
        return []
    edges = {"first": period.start, "last": period.end}
    return [
        f"The period covers only a part of its {which} {grain.replace('_', ' ')}."
        for which, day in edges.items()
        if not times.starts_a(grain, day, month)
    ]
