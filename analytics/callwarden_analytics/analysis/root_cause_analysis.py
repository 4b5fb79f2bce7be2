import math
from dataclasses import replace
from typing import Any

import numpy as np

from callwarden_analytics.analysis import cause_wording, cubes, dimensions
from callwarden_analytics.analysis.fetching import announced, most_points
from callwarden_analytics.analysis.methods import causes
from callwarden_analytics.analysis.methods.causes import Amounts
from callwarden_analytics.analysis.methods.numbers import Ints, Mask
from callwarden_analytics.analysis.methods.segments import Segment
from callwarden_analytics.analysis.wording import change_unit, percent, result, rounded
from callwarden_analytics.periods import Period
from callwarden_analytics.query.fetching import group_columns
from callwarden_analytics.semantic import times
from callwarden_analytics.semantic.layer import Layer
from callwarden_analytics.semantic.model import Metric
from callwarden_analytics.semantic.question import Question
from callwarden_analytics.tooling import outputs
from callwarden_analytics.tooling.arguments import question_of
from callwarden_analytics.tooling.context import Context
from callwarden_policy.errors import Fault, Invalid

_ALIKE_LENGTHS = 1.15
"""Months differ by less, and are compared as they are."""


def prepare(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    exact = cubes.with_baseline(ctx, arguments, arguments.get("baseline", "previous period"))
    return announced(ctx, exact)


def run(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    layer = ctx.layer(arguments)
    metric, (question, notes) = layer.model.metrics[arguments["metric"]], _question(ctx, layer, arguments)
    periods = times.read(arguments["baseline"]), times.read(arguments["period"])
    leaves = cubes.fetch(ctx, layer, question, periods)
    _require_sums(ctx, layer, question, periods, leaves)
    before, after = _comparable(metric, periods, leaves, notes)
    codes = np.array([_codes(column) for column in leaves.labels])
    found = causes.explain(codes, before, after)
    everything, effects = np.ones(codes.shape[1], bool), found.rate + found.mix
    was, now = before.of(everything) or 0.0, after.of(everything) or 0.0

    def exact(effect: float) -> float:
        return rounded(effect) or 0.0 if abs(effect) > 1e-12 * max(abs(now), abs(was)) else 0.0

    change = exact(now - was)
    names = [column["name"] for column in group_columns(layer, question, leaves.kinds)]

    if passing := [name for n, name in enumerate(question.dimensions) if n not in found.searched]:
        notes.append(f"Not searched, as many of their values come and go: {', '.join(passing)}.")

    def values_of(segment: Segment) -> dict[str, Any]:
        return {names[n]: leaves.labels[n][segment.leaves.argmax()] for n in sorted(segment.values)}

    def row(label: str, kind: str, part: Mask) -> list[Any]:
        split = (found.rate, found.mix) if metric.kind == "ratio" else ()
        effect, *parts = (exact(each[part].sum()) for each in (effects, *split))
        return [
            label,
            effect,
            percent(effect, change),
            rounded(after.of(part)),
            rounded(before.of(part)),
            *parts,
            kind,
        ]

    named = [("cause", each) for each in found.causes] + [("offset", each) for each in found.offsets]
    named = named or [("largest", each) for each in causes.largest(codes, found) if change]
    rows = []
    for kind, segment in named:
        label = ", ".join(
            f"{name} = {'(none)' if value is None else value}" for name, value in values_of(segment).items()
        )
        is_whole = (
            segment.leaves.sum()
            == np.all([codes[n] == code for n, code in segment.values.items()], axis=0).sum()
        )
        rows.append(row(label if is_whole else f"{label} (apart from the other rows)", kind, segment.leaves))
    if (rest := ~np.any([~everything, *(segment.leaves for _, segment in named)], axis=0)).any():
        rows.append(row("Everything else", "rest", rest))
    figures = {
        "value": (now, metric.unit),
        "baseline": (was, metric.unit),
        "change": (change, change_unit(metric)),
    }
    figures["change_percent"] = (100 * change / abs(was) if was else math.nan, "%")
    if metric.kind == "ratio":
        figures |= {
            "rate_effect": (exact(found.rate.sum()), change_unit(metric)),
            "mix_effect": (exact(found.mix.sum()), change_unit(metric)),
        }
    totals = {name: {"value": rounded(value), "unit": unit} for name, (value, unit) in figures.items()}
    return result(
        cause_wording.summary(metric, totals, rows), metric, cause_wording.columns(metric), rows
    ) | {
        "causes": [values_of(each) for each in found.causes],
        "totals": totals,
        "dimensions": [question.dimensions[n] for n in found.searched],
        **outputs.about(layer, question, leaves.time_dimensions),
        "baseline": layer.stated(periods[0]),
        "notes": notes,
    }


def _question(ctx: Context, layer: Layer, arguments: dict[str, Any]) -> tuple[Question, list[str]]:
    question = question_of(arguments)
    if question.dimensions:
        return question, []
    chosen, left_out = dimensions.choose(
        layer, layer.model.metrics[arguments["metric"]], most_points(ctx) // 5
    )
    if not chosen:
        message = "No dimension with few enough values splits this metric. Name the dimensions to search."
        raise Invalid(Fault("invalid_value", message, "dimensions", tuple(left_out)))
    notes = [f"Not searched, unless named in dimensions: {', '.join(left_out)}."] if left_out else []
    return replace(question, dimensions=chosen), notes


def _require_sums(
    ctx: Context, layer: Layer, question: Question, periods: tuple[Period, Period], leaves: cubes.Leaves
) -> None:
    """A distinct count can be split where each thing that it counts is in one leaf, as an order is in one region."""
    if leaves.adds_up:
        return
    metric = layer.model.metrics[question.metrics[0]]
    if metric.is_zero_without_rows:
        sums = [each.values.sum() for each in leaves.amounts]
        if np.allclose(sums, [each or 0 for each in cubes.totals(ctx, layer, question, periods)], 1e-9, 0):
            return
    message = (
        f"The segments of {metric.name} do not add up to its total, so its change cannot be shared out among them. "
        "Use other dimensions or a metric that is a sum or a ratio of sums, or use compare_periods with dimensions."
    )
    accepted = tuple(each.name for each in layer.sight.metrics if each.kind != "other")
    raise Invalid(Fault("not_additive", message, "metric", accepted))


def _comparable(
    metric: Metric, periods: tuple[Period, Period], leaves: cubes.Leaves, notes: list[str]
) -> list[Amounts]:
    for place, period, amounts in zip(("baseline", "period"), periods, leaves.amounts, strict=True):
        if not (amounts.values.any() if amounts.weights is None else amounts.weights.sum()):
            message = f"{metric.name} has nothing in {times.written(period)}. Choose another {place}."
            raise Invalid(Fault("no_data", message, place))
    before, after = leaves.amounts
    earlier, later = ((each.end - each.start).days for each in periods)
    if metric.kind == "ratio" or earlier == later:
        return leaves.amounts
    notes.append(f"The period has {later} days, and the baseline {earlier}.")
    if max(earlier, later) < _ALIKE_LENGTHS * min(earlier, later):
        return leaves.amounts
    notes.append("The baseline's figures are scaled to the length of the period.")
    return [Amounts(before.values * later / earlier), after]


def _codes(column: list[Any]) -> Ints:
    """In the order of the values, so that a tie is settled alike in every run."""
    places = {value: n for n, value in enumerate(sorted(set(column), key=str))}
    return np.array([places[value] for value in column])
