from typing import Any

import numpy as np

from callwarden_analytics.analysis import cubes
from callwarden_analytics.analysis.fetching import announced
from callwarden_analytics.analysis.methods.causes import Amounts
from callwarden_analytics.analysis.methods.numbers import Floats, Ints
from callwarden_analytics.analysis.wording import figure, percent, result, rounded, spoken, words
from callwarden_analytics.query.fetching import group_columns
from callwarden_analytics.semantic import times
from callwarden_analytics.semantic.model import Metric
from callwarden_analytics.tooling import outputs
from callwarden_analytics.tooling.arguments import question_of, resolve
from callwarden_analytics.tooling.context import Context

_A, _B = 0.8, 0.95
"""Class A is the largest segments that reach 80% together, and B those that then reach 95%."""
_ADDED = ("index", "share", "cumulative_share", "class", "weight_share", "baseline", "change_percent")

type Figures = list[tuple[dict[str, Any], list[Any]]]


def prepare(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    exact = (
        cubes.with_baseline(ctx, arguments, arguments["baseline"])
        if "baseline" in arguments
        else resolve(ctx, arguments)
    )
    return announced(ctx, exact)


def run(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    layer, question = ctx.layer(arguments), question_of(arguments)
    metric = layer.model.metrics[arguments["metric"]]
    periods = [question.period, *([times.read(arguments["baseline"])] if "baseline" in arguments else [])]
    leaves = cubes.fetch(ctx, layer, question, periods)
    values = _values(leaves.amounts[0])
    order = np.lexsort((*(np.array(column, str) for column in reversed(leaves.labels)), -values))
    limit, everything = min(arguments["limit"], ctx.rows - 1), np.ones(len(values), bool)
    total = (
        leaves.amounts[0].of(everything)
        if leaves.adds_up
        else cubes.totals(ctx, layer, question, periods[:1])[0]
    )
    parts = [order[n : n + 1] for n in range(min(limit, len(order)))]
    labels = [[column[part[0]] for column in leaves.labels] for part in parts]
    has_others = leaves.adds_up and len(order) > limit
    if has_others:
        parts.append(order[limit:])
        labels.append(
            [
                f"({len(order) - limit:,} others)" if kind in ("VARCHAR", "TEXT") else None
                for kind in leaves.kinds
            ]
        )
    has_shares = leaves.adds_up and metric.kind == "sum" and values.min() >= 0 and bool(total)
    figures = _figures(metric, leaves, parts, total) + (
        _shares(values, parts, has_others) if has_shares else []
    )
    columns = [*group_columns(layer, question, leaves.kinds, *_ADDED), *(column for column, _ in figures)]
    rows = [[*label, *(cells[n] for _, cells in figures)] for n, label in enumerate(labels)]
    known = order[np.isfinite(values[order])]
    ends = [
        (" / ".join("(none)" if each[at] is None else str(each[at]) for each in leaves.labels), values[at])
        for at in (*known[:1], *known[-1:])
    ]
    output = result(_summary(metric, len(order), total, ends), metric, columns, rows)
    if has_shares:
        output["concentration"] = found = _concentration(values[order])
        output["summary"] += (
            f" The largest has {found['largest']['value']:.1f}% of the total, "
            f"and 80% comes from {found['segments_for_80_percent']:,} of them."
        )
    notes = [] if leaves.adds_up else ["The segments need not add up to the total."]
    return output | {
        "truncated": len(order) > limit,
        "segment_count": len(order),
        "totals": {metric.name: {"value": rounded(total), "unit": metric.unit}},
        **outputs.about(layer, question, leaves.time_dimensions),
        **({"baseline": layer.stated(periods[1])} if periods[1:] else {}),
        "notes": notes + (["The last row holds all the segments that are not listed."] if has_others else []),
    }


def _values(amounts: Amounts) -> Floats:
    return (
        amounts.values
        if amounts.weights is None
        else amounts.values / np.where(amounts.weights, amounts.weights, np.nan)
    )


def _figures(metric: Metric, leaves: cubes.Leaves, parts: list[Ints], total: float | None) -> Figures:
    now, *earlier = ([rounded(amounts.of(part)) for part in parts] for amounts in leaves.amounts)
    current = leaves.amounts[0]
    # The average segment of a sum; for a ratio or the like, the whole.
    usual = float(current.values.mean()) if metric.is_zero_without_rows else total
    sizes = [len(part) if metric.is_zero_without_rows else 1 for part in parts]
    index = [
        None if value is None or (usual or 0) <= 0 else percent(value / size, usual)
        for value, size in zip(now, sizes, strict=True)
    ]
    figures: Figures = [
        (outputs.metric_column(metric, "DOUBLE"), now),
        (figure("index", "Index", "% of the average"), index),
    ]
    if current.weights is not None and leaves.adds_up:
        shares = [percent(current.weights[part].sum(), current.weights.sum()) for part in parts]
        figures.append((outputs.percent_column("weight_share", "Share of the denominator"), shares))
    for before in earlier:
        growth = [
            None if a is None or b is None else percent(a - b, abs(b))
            for a, b in zip(now, before, strict=True)
        ]
        figures.append((figure("baseline", f"{outputs.label_of(metric)}, baseline", metric.unit), before))
        figures.append((outputs.percent_column("change_percent", "Growth"), growth))
    return figures


def _shares(values: Floats, parts: list[Ints], has_others: bool) -> Figures:
    shares = np.array([values[part].sum() for part in parts]) / values.sum()
    reached = shares.cumsum()
    classes: list[str | None] = [
        "A" if start < _A else "B" if start < _B else "C" for start in (reached - shares).round(9)
    ]
    return [
        (outputs.percent_column("share", "Share"), [percent(each, 1) for each in shares]),
        (
            outputs.percent_column("cumulative_share", "Cumulative share"),
            [percent(each, 1) for each in reached],
        ),
        (words("class", "ABC class"), [*classes[:-1], None] if has_others else classes),
    ]


def _concentration(ordered: Floats) -> dict[str, Any]:
    shares = ordered / ordered.sum()
    return {
        "largest": {"value": percent(shares[0], 1), "unit": "%"},
        "segments_for_80_percent": int((shares.cumsum().round(9) < _A).sum()) + 1,
        "herfindahl_index": {"value": round(float(shares @ shares) * 10_000), "unit": "points of 10,000"},
    }


def _summary(metric: Metric, count: int, total: float | None, ends: list[tuple[str, float]]) -> str:
    overall = "has no value" if rounded(total) is None else f"is {spoken(total or 0, metric.unit)}"
    summary = f"{outputs.label_of(metric)} {overall} overall, in {count:,} segment{'s' * (count > 1)}."
    if count < 2 or not ends:
        return summary
    highest, lowest = (f"{name} ({spoken(value, metric.unit)})" for name, value in ends)
    return f"{summary} It is highest in {highest} and lowest in {lowest}."
