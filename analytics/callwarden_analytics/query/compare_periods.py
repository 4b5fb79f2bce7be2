from dataclasses import replace
from decimal import Decimal
from typing import Any

from callwarden_analytics.periods import Period
from callwarden_analytics.query.fetching import (
    announce,
    first_rows,
    group_columns,
    kinds_of,
    ordered,
    stated,
    why_empty,
)
from callwarden_analytics.semantic import times
from callwarden_analytics.semantic.baselines import compared
from callwarden_analytics.semantic.compiler import side_by_side
from callwarden_analytics.semantic.filters import is_numeric
from callwarden_analytics.semantic.layer import Layer
from callwarden_analytics.semantic.model import Metric
from callwarden_analytics.semantic.question import Compiled
from callwarden_analytics.tooling import outputs
from callwarden_analytics.tooling.arguments import question_of, resolve
from callwarden_analytics.tooling.context import Context
from callwarden_policy.errors import Fault, Invalid

_ADDED = ("baseline", "change", "change_percent")


def prepare(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    exact = resolve(ctx, arguments)
    layer = ctx.layer(exact)
    both = compared(layer, arguments["period"], arguments.get("baseline", "previous period"))
    exact["period"], exact["baseline"] = map(times.written, both)
    announce(ctx, layer, _query(layer, exact))
    return exact


def _query(layer: Layer, arguments: dict[str, Any]) -> Compiled:
    question = question_of(arguments)
    metric, groups = layer.model.metrics[arguments["metric"]], question.groups
    period, baseline = times.read(arguments["period"]), times.read(arguments["baseline"])
    selects, parameters, selected = [], dict[str, Any](), [*groups]
    for side, span in (("now", period), ("before", baseline)):
        compiled = layer.compile(replace(question, period=span, totals=bool(groups)), side)
        named = {side: "m0", f"{side}_seen": "1"} | ({f"{side}_total": "total0"} if compiled.totals else {})
        columns = ", ".join([*groups, *(f"{sql} AS {name}" for name, sql in named.items())])
        selects.append((f"SELECT {columns} FROM ({compiled.sql}) AS answer", [*named]))
        parameters |= compiled.parameters
    empty = "0" if metric.is_zero_without_rows else "NULL"
    now, before = (f"CASE WHEN {side}_seen = 1 THEN {side} ELSE {empty} END" for side in ("now", "before"))
    selected += [f"{now} AS v", f"{before} AS b", f"{now} - {before} AS c"]
    if compiled.totals:
        totals = [f"COALESCE(MAX({side}_total) OVER (), {empty})" for side in ("now", "before")]
        selected += [f"{totals[0]} AS tv", f"{totals[1]} AS tb", f"{totals[0]} - {totals[1]} AS tc"]
    order = ", ".join([ordered("abs(c)", "descending"), *map(ordered, groups)])
    sql = f"SELECT * FROM (SELECT {', '.join(selected)} FROM ({side_by_side(selects, groups)}) AS sides) AS changes"
    return replace(compiled, sql=f"{sql} ORDER BY {order}" if groups else sql, parameters=parameters)


def run(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    layer, question = ctx.layer(arguments), question_of(arguments)
    metric, groups = layer.model.metrics[arguments["metric"]], question.groups
    period, baseline = times.read(arguments["period"]), times.read(arguments["baseline"])
    compiled = _query(layer, arguments)
    table = first_rows(ctx, layer, compiled, arguments["limit"])

    kinds, rows, width = kinds_of(table), table["rows"], len(groups) + 3
    if not is_numeric(kinds[len(groups)]):
        raise Invalid(
            Fault("invalid_value", f"{metric.name} is not a number. Use aggregate_metric.", "metric")
        )
    figures = _figures(metric, kinds[len(groups) : width])
    table["columns"] = [*group_columns(layer, question, kinds, *_ADDED), *figures]
    table["rows"] = [_with_growth(row[:width]) for row in rows]
    if rows and compiled.totals:
        values = zip(figures, _with_growth(rows[0][width:]), strict=True)
        table["totals"] = {
            column["name"]: {"value": value, "unit": column["unit"]} for column, value in values
        }
    notes = why_empty(layer, question, compiled, rows) + _fairness(layer, metric, period, baseline)
    return table | {"baseline": layer.stated(baseline)} | stated(layer, question, compiled, *notes)


def _figures(metric: Metric, kinds: list[str]) -> list[dict[str, Any]]:
    value, baseline, change = (outputs.metric_column(metric, kind) for kind in kinds)
    points = {"unit": "percentage points"} if metric.unit in ("%", "percent") else {}
    return [
        value,
        baseline | {"name": "baseline", "label": f"{value['label']}, baseline"},
        change | {"name": "change", "label": "Change", **points},
        outputs.percent_column("change_percent", "Growth"),
    ]


def _with_growth(row: list[Any]) -> list[Any]:
    """Against the baseline's size, so that a smaller loss is growth. There is no growth from nothing."""
    before, change = (Decimal("NaN" if value is None else str(value)) for value in row[-2:])
    known = before.is_finite() and change.is_finite() and before
    return [*row, float(100 * change / abs(before)) if known else None]


def _fairness(layer: Layer, metric: Metric, period: Period, baseline: Period) -> list[str]:
    days, baseline_days = ((each.end - each.start).days for each in (period, baseline))
    notes = []
    if period.end > layer.today:
        notes.append("The period is not over, so its value may still change.")
    elif period.end == layer.today and period.end.day != 1 and days == baseline_days:
        notes.append(f"Today is left out, since it is not over. Both periods have {days} days.")
    if days != baseline_days and metric.is_zero_without_rows:
        notes.append(f"The period has {days} days, and the baseline {baseline_days}.")
    return notes
