"""A metric by several dimensions in one or two periods, as arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from callwarden_analytics.analysis.fetching import columns_of, most_points
from callwarden_analytics.analysis.methods.causes import Amounts
from callwarden_analytics.analysis.methods.numbers import Floats
from callwarden_analytics.periods import Period
from callwarden_analytics.semantic import times
from callwarden_analytics.semantic.baselines import compared
from callwarden_analytics.semantic.compiler import side_by_side
from callwarden_analytics.semantic.layer import Layer
from callwarden_analytics.semantic.question import Question
from callwarden_analytics.tooling.arguments import resolve
from callwarden_analytics.tooling.context import Context
from callwarden_policy.errors import Fault, Invalid


@dataclass(frozen=True)
class Leaves:
    labels: list[list[Any]]
    """For each dimension, its value in each leaf."""
    kinds: list[str]
    amounts: list[Amounts]
    """For each period. Where a metric is no sum or ratio of sums, NaN stands for no value."""
    adds_up: bool
    time_dimensions: tuple[str, ...]


def with_baseline(ctx: Context, arguments: Mapping[str, Any], baseline: str) -> dict[str, Any]:
    exact = resolve(ctx, arguments)
    if "period" not in arguments:
        raise Invalid(Fault("invalid_value", "A baseline needs a period.", "period"))
    exact["period"], exact["baseline"] = map(
        times.written, compared(ctx.layer(exact), arguments["period"], baseline)
    )
    return exact


def fetch(ctx: Context, layer: Layer, question: Question, periods: Sequence[Period | None]) -> Leaves:
    metric = layer.model.metrics[question.metrics[0]]
    parts = ("n0", "w0") if metric.kind == "ratio" else ("m0",)
    selects, parameters = [], dict[str, Any]()
    for index, period in enumerate(periods):
        compiled = layer.compile(replace(question, period=period), f"p{index}_")
        selected = [*question.groups, *(f"{part} AS {part}_{index}" for part in parts)]
        selects.append(
            (
                f"SELECT {', '.join(selected)} FROM ({compiled.sql}) AS side",
                [f"{part}_{index}" for part in parts],
            )
        )
        parameters |= compiled.parameters
    message = (
        f"These dimensions make over {most_points(ctx):,} combinations. Leave out the one with the most values, or add "
        "a filter."
    )
    query, numbers = (
        (side_by_side(selects, question.groups), parameters),
        [name for _, names in selects for name in names],
    )
    columns, kinds = columns_of(
        ctx, layer, query, question.groups, numbers, Fault("too_many_segments", message, "dimensions")
    )
    if not columns[0]:
        message = "No rows match. Check the period and filters; describe_model gives the dates that the data covers."
        raise Invalid(Fault("no_data", message, "period"))
    is_zero = metric.kind == "ratio" or metric.is_zero_without_rows
    arrays = iter([_numbers(column, is_zero, metric.name) for column in columns[len(kinds) :]])
    amounts = [Amounts(*(next(arrays) for _ in parts)) for _ in periods]
    return Leaves(
        columns[: len(kinds)],
        kinds,
        amounts,
        compiled.adds_up and metric.kind != "other",
        compiled.time_dimensions,
    )


def totals(
    ctx: Context, layer: Layer, question: Question, periods: Sequence[Period | None]
) -> list[float | None]:
    """For a metric whose groups need not add up."""
    whole = fetch(ctx, layer, replace(question, dimensions=()), periods)
    return [each.of(np.ones(1, bool)) for each in whole.amounts]


def _numbers(column: list[Any], is_zero: bool, name: str) -> Floats:
    values, missing = np.array(column, np.float64), column.count(None)
    if (~np.isfinite(values)).sum() > missing:
        raise Invalid(
            Fault("invalid_value", f"{name} is infinite or NaN in places. Filter those rows out.", "metric")
        )
    return np.nan_to_num(values) if is_zero else values
