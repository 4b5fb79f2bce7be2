"""What a series is expected to be at each point, from the points around it and the same point of other cycles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from callwarden_analytics.analysis.methods.numbers import Floats, Ints, ratio, spread, sums

_LEAST_CYCLES = 3
_LEAST_IMPROVEMENT = 0.95


@dataclass(frozen=True)
class Baseline:
    trend: Floats
    seasonal: Floats
    cycle: int
    """0 if there is none."""

    def error(self, values: Floats) -> float:
        return float(np.abs(values - self.trend - self.seasonal).mean())


def usual_step(ticks: Ints) -> int:
    return max(1, int(np.quantile(np.diff(ticks), 0.5, method="lower")))


def phases(ticks: Ints, cycle: int) -> Ints:
    places: Ints = ticks % cycle // usual_step(ticks)
    return places


def fit(ticks: Ints, values: Floats, cycles: Sequence[int]) -> Baseline:
    """No point has a say in its own baseline, so a cycle is kept only if it predicts better than none."""
    width = max(14, len(values) // 10)
    best = Baseline(_trend(ticks, values, width), np.zeros(len(values)), 0)
    for cycle in cycles:
        count = (ticks[-1] - ticks[0] + usual_step(ticks)) / cycle
        if count < _LEAST_CYCLES or cycle < 2 * usual_step(ticks):
            continue
        phase, rough = phases(ticks, cycle), _trend(ticks, values, max(width, round(len(values) / count)))
        trend = _trend(ticks, values - _seasonal(phase, values - rough), width)
        other = Baseline(trend, _seasonal(phase, values - trend), cycle)
        if other.error(values) < _LEAST_IMPROVEMENT * best.error(values):
            best = other
    return best


def _trend(ticks: Ints, values: Floats, width: int) -> Floats:
    """A running median around a straight line, continued to the ends along its own slope."""
    half = len(values) // 2
    line = np.median((values[-half:] - values[:half]) / (ticks[-half:] - ticks[:half])) * (ticks - ticks[0])
    level, reach = values - line, width // 2
    if len(values) < 4 * reach:
        return np.asarray(line + np.median(level))
    knots = np.unique(
        np.append(np.arange(reach, len(values) - reach, max(1, width // 16)), len(values) - reach - 1)
    )
    windows = np.delete(sliding_window_view(level, 2 * reach + 1)[knots - reach], reach, axis=1)
    trend = np.interp(ticks, ticks[knots], np.median(windows, axis=1))
    trend[:reach] += (trend[reach] - trend[2 * reach]) * np.arange(reach, 0, -1) / reach / 2
    trend[-reach:] += (trend[-reach - 1] - trend[-2 * reach - 1]) * np.arange(1, reach + 1) / reach / 2
    return np.asarray(line + trend)


def _seasonal(phase: Ints, values: Floats) -> Floats:
    """The mean of the other points of each phase, once outliers are pulled in to their median."""
    counts = np.bincount(phase)
    ordered, first = values[np.lexsort((values, phase))], (np.cumsum(counts) - counts)[phase]
    medians = (ordered[first + (counts[phase] - 1) // 2] + ordered[first + counts[phase] // 2]) / 2
    reach = 2 * spread(values - medians)
    tamed = np.clip(values, medians - reach, medians + reach)
    return ratio(sums(phase, tamed)[phase] - tamed, counts[phase] - 1.0)
