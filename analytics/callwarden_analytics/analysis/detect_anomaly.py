from dataclasses import replace
from datetime import date, timedelta
from typing import Any

import numpy as np

from callwarden_analytics.analysis import series
from callwarden_analytics.analysis.fetching import announced
from callwarden_analytics.analysis.methods import anomalies
from callwarden_analytics.analysis.methods.baseline import usual_step
from callwarden_analytics.analysis.methods.numbers import Floats, Ints
from callwarden_analytics.analysis.wording import figure, percent, result, rounded, spoken, words
from callwarden_analytics.periods.period import between
from callwarden_analytics.semantic.model import Metric
from callwarden_analytics.semantic.question import Question
from callwarden_analytics.tooling import outputs
from callwarden_analytics.tooling.arguments import question_of, resolve
from callwarden_analytics.tooling.context import Context

_HISTORY_DAYS = {"hour": 4, "day": 28, "week": 26 * 7, "month": 3 * 366, "quarter": 4 * 366}
"""A shorter period is judged along with the time before it."""
_LISTED_GAPS = 5
_KINDS = {"spike": "a spike", "dip": "a dip", "shift_up": "a step up", "shift_down": "a step down"}


def prepare(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    return announced(ctx, resolve(ctx, arguments))


def run(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    layer, question = ctx.layer(arguments), question_of(arguments)
    metric, wider = layer.model.metrics[arguments["metric"]], _with_history(question, layer.today)
    fetched = series.fetch(ctx, layer, wider)
    axis, known = fetched.axis, np.isfinite(fetched.values[0])
    ticks, values = fetched.ticks[known], fetched.values[0][known]
    if len(ticks) < anomalies.LEAST_POINTS:
        raise series.too_few(len(ticks), anomalies.LEAST_POINTS, axis)
    start, end = fetched.bounds or (int(ticks[0]), int(ticks[-1]) + 1)
    start = axis.whole(question.period.start, question.period.end)[0] if question.period else start
    findings, first = (
        anomalies.detect(ticks, values, list(axis.seasons), arguments["sensitivity"]),
        int(np.searchsorted(ticks, start)),
    )
    found = [each for each in findings.anomalies if each.last >= first]
    listed = found[: min(arguments["limit"], ctx.rows)]
    columns = [
        outputs.time_column(arguments["grain"], axis.kind),
        outputs.metric_column(metric, "DOUBLE"),
        figure("expected", "Expected", metric.unit),
        outputs.percent_column("deviation_percent", "Deviation"),
        words("kind", "Kind"),
        words("first", f"First {axis.noun}", axis.kind),
        words("last", f"Last {axis.noun}", axis.kind),
        figure("score", "Score", "times the threshold"),
    ]
    rows = [_row(each, ticks, axis) for each in listed]
    gaps = _gaps(ticks[first:], start, end, usual_step(ticks), axis)
    season = axis.seasons.get(findings.cycle)
    summary = _summary(metric, axis, len(ticks) - first, season, len(found), rows, gaps)
    output: dict[str, Any] = result(summary, metric, columns, rows) | {"truncated": len(listed) < len(found)}
    if arguments["table"] == "series":
        output |= _every_point(
            output,
            ticks,
            values,
            findings.expected,
            listed,
            axis,
            max(first, len(ticks) - ctx.rows + len(rows)),
        )
        output["truncated"] = len(output["rows"]) < len(ticks) - first
    trend = findings.trend[[min(first, len(ticks) - 1), -1]]
    history = [f"The data from {axis.text(ticks[0])} on shows what is usual."] if first else []
    return output | {
        "anomaly_count": len(found),
        "points": len(ticks) - first,
        "seasonality": season,
        "trend": {"from": rounded(trend[0], 4), "to": rounded(trend[1], 4), "unit": metric.unit},
        "gaps": gaps,
        **outputs.about(layer, question, fetched.time_dimensions),
        "notes": [
            *fetched.notes,
            *history,
            "Each point is judged by the whole series, later points included.",
        ],
    }


def _with_history(question: Question, today: date) -> Question:
    if not (period := question.period):
        return question
    days = _HISTORY_DAYS.get(str(question.grain).removeprefix("fiscal_"), 0)
    start = date.fromordinal(max(1, min(period.end, today).toordinal() - days))
    if start >= period.start:
        return question
    start = start - timedelta(start.weekday()) if days < 366 else start.replace(month=1, day=1)
    return replace(question, period=between(start, period.end))


def _row(anomaly: anomalies.Anomaly, ticks: Ints, axis: series.Axis) -> list[Any]:
    peak, first, last = (axis.text(ticks[at]) for at in (anomaly.peak, anomaly.first, anomaly.last))
    deviation = percent(anomaly.actual - anomaly.expected, abs(anomaly.expected))
    figures = rounded(anomaly.actual), rounded(anomaly.expected, 6), deviation
    return [peak, *figures, anomaly.kind, first, last, round(anomaly.score, 2)]


def _every_point(
    table: dict[str, Any],
    ticks: Ints,
    values: Floats,
    expected: Floats,
    listed: list[anomalies.Anomaly],
    axis: series.Axis,
    start: int,
) -> dict[str, Any]:
    kinds = {at: each.kind for each in reversed(listed) for at in range(each.first, each.last + 1)}
    return {
        "columns": [*table["columns"][:3], words("anomaly", "Anomaly")],
        "rows": [
            [axis.text(ticks[at]), rounded(values[at]), rounded(expected[at], 6), kinds.get(at)]
            for at in range(start, len(ticks))
        ],
        "anomalies": {name: table[name] for name in ("columns", "rows", "truncated")},
    }


def _gaps(ticks: Ints, start: int, end: int, step: int, axis: series.Axis) -> dict[str, Any]:
    """Where the data stays away for at least twice its usual interval."""
    edges = np.concatenate(([start - 1], ticks, [max(start, end)]))
    lengths = np.diff(edges) - 1
    places = np.flatnonzero(lengths >= 2 * step - 1)
    longest = [
        {"first": axis.text(edges[at] + 1), "last": axis.text(edges[at + 1] - 1), "length": int(lengths[at])}
        for at in places[np.argsort(-lengths[places], stable=True)][:_LISTED_GAPS]
    ]
    return {
        "count": len(places),
        "length": int(lengths[places].sum()),
        "unit": f"{axis.noun}s",
        "longest": longest,
    }


def _summary(
    metric: Metric,
    axis: series.Axis,
    points: int,
    season: str | None,
    count: int,
    rows: list[list[Any]],
    gaps: dict[str, Any],
) -> str:
    amount = "no anomaly" if not count else "1 anomaly" if count == 1 else f"{count} anomalies"
    allowed = f"its trend and {season} pattern" if season else "its trend (no seasonal pattern was found)"
    sentences = [
        f"{outputs.label_of(metric)} has {amount} in {points:,} {axis.noun}s with data, allowing for {allowed}."
    ]
    if rows:
        time, actual, expected, _, kind, *_ = rows[0]
        against = f"{spoken(actual, metric.unit)} against an expected {spoken(expected, metric.unit)}"
        sentences.append(f"The strongest is {_KINDS[kind]} at {time}: {against}.")
    if len(rows) < count:
        sentences.append(f"The {len(rows)} strongest are listed.")
    if gaps["count"]:
        first, last, _ = gaps["longest"][0].values()
        sentences.append(
            f"Data is missing for {gaps['length']:,} of the {axis.noun}s; the longest gap is {first} to {last}."
        )
    return " ".join(sentences)
