"""Correlates what is new in two series: what neither trend, season nor their own past accounts for."""

import math
from dataclasses import dataclass

import numpy as np

from callwarden_analytics.analysis.methods.numbers import Floats, Ints, ratio, spread, sums, t_tail

LEAST_POINTS = 10


@dataclass(frozen=True)
class Surprises:
    values: Floats
    """NaN where there is no value."""
    spent: int
    """The degrees of freedom that were used up."""


@dataclass(frozen=True)
class Link:
    lag: int
    """By how many points the second series comes first."""
    correlation: float
    pairs: int
    independent: float
    p_value: float
    """Of this lag by itself."""


def surprises(series: Floats, cycle: int) -> Surprises:
    """`series` is evenly spaced, with NaN in its gaps. `cycle` is in points, and 0 for no season."""
    known = np.isfinite(series)
    places = np.flatnonzero(known)
    count, values = len(places), series[known]
    if values.min() > 0:
        values = np.log(values)
    time = 2 * places / len(series) - 1
    phase = places % cycle if cycle else np.zeros(count, np.int64)
    # With enough cycles, each phase has its own slope too: a season often grows with its series.
    sloped = count >= 6 * cycle > 0
    bends = np.quantile(time, np.linspace(0, 1, min(24, count // 20) + 2)[1:-1])
    columns = [np.maximum(time - bend, 0) for bend in bends] + ([] if sloped else [time])

    def without_season(column: Floats) -> Floats:
        column, centred = _centred(phase, column), _centred(phase, time)
        return (
            column - sloped * ratio(sums(phase, column * centred), sums(phase, centred**2))[phase] * centred
        )

    columns = [without_season(column) for column in columns]
    rest = np.zeros(len(series))
    rest[known] = _residuals(without_season(values), columns)
    order = min(8, max(1, round(count ** (1 / 3)) - 2))
    past = [without_season(np.append(np.zeros(lag), rest[:-lag])[known]) for lag in range(1, order + 1)]
    fresh = np.full(len(series), np.nan)
    fresh[known] = _residuals(rest[known], past + columns)
    fresh[np.abs(fresh) <= 1e-9 * np.abs(values).max()] = 0
    fresh[places[0]] = np.nan  # It has no past to be set against.
    return Surprises(fresh, len(np.unique(phase)) * (1 + sloped) + len(columns) + order)


def _centred(phase: Ints, column: Floats) -> Floats:
    return column - ratio(sums(phase, column), sums(phase, np.ones(len(column))))[phase]


def _residuals(values: Floats, columns: list[Floats]) -> Floats:
    if not columns:
        return values
    design = np.column_stack(columns)
    return np.asarray(values - design @ np.linalg.lstsq(design, values)[0])


def links(first: Surprises, second: Surprises, most: int) -> list[Link]:
    """Correlations at each lag up to `most` either way, where enough points pair up."""
    x, y, spent = _tamed(first.values), _tamed(second.values), max(first.spent, second.spent)
    # Bartlett's formula: what memory is left in both makes neighbouring pairs say the same.
    memory = range(1, min(20, len(x) // 5) + 1)
    inflation = max(
        1, 1 + 2 * sum(pearson(*_paired(x, x, lag)) * pearson(*_paired(y, y, lag)) for lag in memory)
    )
    found = []
    for lag in range(-most, most + 1):
        a, b = _paired(x, y, lag)
        if len(a) - spent < 4:
            continue
        r = pearson(a, b)
        # Two series that are restless at the same times agree by chance more often.
        together = np.mean(a**2 * b**2) / (np.mean(a**2) * np.mean(b**2) or 1) / (1 + 2 * r * r)
        freedom = max(1.0, float((len(a) - spent) / inflation / max(1, together)) - 1)
        t = r * math.sqrt(freedom / max(1 - r * r, 1e-12))
        found.append(Link(lag, r, len(a), freedom + 2, t_tail(t, freedom)))
    return found


def pearson(x: Floats, y: Floats) -> float:
    """Over the points that both have; 0 if either is constant."""
    known = np.isfinite(x) & np.isfinite(y)
    if not known.any() or not np.ptp(x[known]) or not np.ptp(y[known]):
        return 0.0
    x, y = x[known] - x[known].mean(), y[known] - y[known].mean()
    return float(x @ y / math.sqrt((x @ x) * (y @ y)))


def _paired(x: Floats, y: Floats, lag: int) -> tuple[Floats, Floats]:
    x, y = (x[lag:], y[: len(y) - lag]) if lag >= 0 else (x[:lag], y[-lag:])
    known = np.isfinite(x) & np.isfinite(y)
    return x[known], y[known]


def _tamed(values: Floats) -> Floats:
    """One odd day that both series share is no link."""
    reach = 2.5 * spread(values[np.isfinite(values)])
    tamed = np.clip(values, -reach, reach)
    return np.asarray(tamed - np.nanmean(tamed))
