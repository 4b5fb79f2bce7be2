"""Metrics over time, as arrays."""

from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from callwarden_analytics.analysis.fetching import columns_of, most_points
from callwarden_analytics.analysis.methods.numbers import Floats, Ints
from callwarden_analytics.semantic.layer import Layer
from callwarden_analytics.semantic.question import Question
from callwarden_analytics.tooling.context import Context
from callwarden_policy.errors import Fault, Invalid

# For each grain: numpy's unit, how many of them it has, and its seasons in grains.
_GRAINS: dict[str, tuple[str, int, dict[int, str]]] = {
    "minute": ("m", 1, {1440: "daily", 10080: "weekly"}),
    "hour": ("h", 1, {24: "daily", 168: "weekly"}),
    "day": ("D", 1, {7: "weekly"}),
    "week": ("D", 7, {52: "yearly"}),
    "month": ("M", 1, {12: "yearly"}),
    "quarter": ("M", 3, {4: "yearly"}),
    "year": ("M", 12, {}),
}
_FIRST_MONDAY = 4


class Axis:
    """Numbers the spans of one grain with ticks, in the model's local time."""

    def __init__(self, grain: str, fiscal_year_start_month: int) -> None:
        self.noun = grain.removeprefix("fiscal_")
        self._unit, self._length, self.seasons = _GRAINS[self.noun]
        fiscal = fiscal_year_start_month - 1 if self.noun != grain else 0
        self._origin = _FIRST_MONDAY if grain == "week" else fiscal
        self.kind = "TIMESTAMP" if self._unit in "mh" else "DATE"

    def ticks(self, times: list[Any]) -> Ints:
        counts = np.array(times, "datetime64[s]").astype(f"datetime64[{self._unit}]").astype(np.int64)
        return (counts - self._origin) // self._length

    def tick(self, time: Any) -> int:
        return int(self.ticks([time])[0])

    def text(self, tick: int | np.int64) -> str:
        """When the span starts."""
        start = np.array(tick * self._length + self._origin).astype(f"datetime64[{self._unit}]")
        return str(start.astype("datetime64[D]" if self.kind == "DATE" else "datetime64[s]"))

    def whole(self, start: Any, end: Any) -> tuple[int, int]:
        """The first span that lies wholly between two times, and the one after the last."""
        return self.tick(np.datetime64(start, "s") - np.timedelta64(1, "s")) + 1, self.tick(end)


@dataclass(frozen=True)
class Series:
    axis: Axis
    ticks: Ints
    values: list[Floats]
    """For each metric; NaN where it is unknown."""
    bounds: tuple[int, int] | None
    """The ticks of the period, up to now."""
    time_dimensions: tuple[str, ...]
    notes: list[str]


def fetch(ctx: Context, layer: Layer, question: Question) -> Series:
    """Only spans that are over and lie wholly in the period: half a week would look like a dip."""
    assert question.grain
    axis, compiled = Axis(question.grain, layer.model.fiscal_year_start_month), layer.compile(question)
    message = f"There are over {most_points(ctx):,} {axis.noun}s. Use a longer grain or a shorter period."
    numbers = [f"m{n}" for n in range(len(question.metrics))]
    query = f"SELECT * FROM ({compiled.sql}) AS dated WHERE t IS NOT NULL", compiled.parameters
    (times, *columns), _ = columns_of(
        ctx, layer, query, ["t"], numbers, Fault("too_many_points", message, "grain")
    )
    ticks, now = (
        axis.ticks(times),
        axis.tick(ctx.now.astimezone(ZoneInfo(layer.model.time_zone)).replace(tzinfo=None)),
    )
    kept, bounds = ticks != now, None
    if question.period:
        first, end = axis.whole(question.period.start, question.period.end)
        kept, bounds = kept & (ticks >= first) & (ticks < end), (first, min(end, now))
    order = np.flatnonzero(kept)[ticks[kept].argsort()]
    values = [np.array(column, np.float64)[order] for column in columns]
    partial = ", ".join(axis.text(tick) for tick in np.sort(ticks[~kept]))
    notes = [f"Left out, as only part of the {axis.noun} is there: {partial}."] if partial else []
    return Series(axis, ticks[order], values, bounds, compiled.time_dimensions, notes)


def too_few(count: int, least: int, axis: Axis) -> Invalid:
    message = (
        f"Only {count} whole {axis.noun}s have data, and this needs {least}. Use a longer period, a shorter grain "
        "or fewer filters; describe_model gives the dates that the data covers."
    )
    return Invalid(Fault("too_few_points", message, "period"))
