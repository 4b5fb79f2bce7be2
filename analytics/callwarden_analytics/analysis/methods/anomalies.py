"""Finds spikes, dips and changes of level. It sees the whole series, so later points inform earlier ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from callwarden_analytics.analysis.methods import baseline
from callwarden_analytics.analysis.methods.numbers import Floats, Ints, spread, t_limit

LEAST_POINTS = 8
FALSE_ALARMS = {"low": 0.0005, "normal": 0.02, "high": 0.5}
"""By sensitivity, roughly the chance that a series of pure noise has an anomaly."""
_MOST_SHIFTS = 4


@dataclass(frozen=True)
class Anomaly:
    kind: str
    """spike, dip, shift_up or shift_down."""
    first: int
    peak: int
    last: int
    score: float
    """The deviation as a multiple of what this series' own noise can reach."""
    actual: float = 0
    expected: float = 0
    """At the peak; for a shift, the levels after and before."""


@dataclass(frozen=True)
class Findings:
    anomalies: list[Anomaly]
    """Strongest first."""
    expected: Floats
    trend: Floats
    cycle: int


def detect(ticks: Ints, values: Floats, cycles: Sequence[int], sensitivity: str = "normal") -> Findings:
    """`ticks` rise strictly and may have gaps. `cycles` are the seasons to try, in ticks, shortest first."""
    chance = FALSE_ALARMS[sensitivity]
    is_rooted, model = _better_fit(ticks, values, cycles)
    series = np.sqrt(values) if is_rooted else values
    # Whole numbers cannot be told apart more finely than by one.
    floor = 0.5 * bool((values == values.round()).all())
    if is_rooted:
        floor *= float(np.sqrt(np.median(values) + 1) - np.sqrt(np.median(values)))

    def restored(levels: Floats) -> Floats:
        return np.maximum(levels, 0) ** 2 if is_rooted else levels

    steps, shifts = _shifts(series - model.seasonal, chance, floor)
    if shifts:
        model = baseline.fit(ticks, series - steps, cycles)
    trend = model.trend + steps
    residuals = series - trend - model.seasonal
    residuals[np.abs(residuals) <= 1e-9 * np.abs(series).max()] = 0
    expected, levels = restored(trend + model.seasonal), restored(trend)
    found = [
        *(replace(each, actual=levels[each.peak], expected=levels[each.peak - 1]) for each in shifts),
        *(
            replace(each, actual=values[each.peak], expected=expected[each.peak])
            for each in _excursions(residuals, chance, floor)
        ),
    ]
    return Findings(_apart(found, len(values) // 100), expected, levels, model.cycle)


def _better_fit(ticks: Ints, values: Floats, cycles: Sequence[int]) -> tuple[bool, baseline.Baseline]:
    """Counts and amounts often scatter more where they are high, and their roots less so. Takes the likelier."""
    plain = baseline.fit(ticks, values, cycles)
    if values.min() < 0:
        return False, plain
    roots = np.sqrt(values)
    rooted = baseline.fit(ticks, roots, cycles)
    stretch = 2 * np.exp(np.log(np.maximum(roots, roots.mean() / 4 or 1)).mean())
    is_likelier = rooted.error(roots) * stretch < plain.error(values)
    return (True, rooted) if is_likelier else (False, plain)


def _scores(deviations: Floats, independent: float, chance: float, floor: float) -> Floats:
    sizes = np.abs(deviations)
    scale = max(spread(deviations), floor)
    if independent > 100:
        # Where bursts are common, it takes more to stand out.
        scale = max(scale, float(np.quantile(sizes, 0.95)) / 2.5)
    return sizes / ((scale or 1) * t_limit(chance / len(sizes), max(2, independent / 2)))


def _excursions(residuals: Floats, chance: float, floor: float) -> Iterator[Anomaly]:
    """Looks at single points, and at means of 4, 16 and so on, which show a long and shallow departure."""
    count, width, totals = len(residuals), 1, np.append(0, residuals.cumsum())
    # A series that wanders shows its own scatter less surely.
    tamed = np.clip(residuals, -2 * spread(residuals), 2 * spread(residuals))
    memory = float(tamed[1:] @ tamed[:-1] / (tamed @ tamed or 1)) ** 2
    independent = count * (1 - memory) / (1 + memory)
    while width == 1 or width <= count // 40:
        means = residuals if width == 1 else (totals[width:] - totals[:-width]) / width
        means = means - (np.median(means) if width > 1 else 0)
        scores = _scores(means, min(independent, count / width), chance, floor / width**0.5)
        for sign, kind in ((1, "spike"), (-1, "dip")):
            edges = np.flatnonzero(np.diff(np.concatenate(([0], sign * np.sign(means) * scores > 1, [0]))))
            for start, end in zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True):
                part, score = sign * residuals[start : end + width - 1], float(scores[start:end].max())
                first, last = (
                    (0, len(part) - 1) if width == 1 else _core(part - (sign * means[start:end]).max() / 2)
                )
                yield Anomaly(
                    kind,
                    start + first,
                    start + first + int(part[first : last + 1].argmax()),
                    start + last,
                    score,
                )
        width *= 4


def _core(values: Floats) -> tuple[int, int]:
    """The stretch with the largest sum."""
    totals = np.append(0, values.cumsum())
    end = 1 + int((totals[1:] - np.minimum.accumulate(totals[:-1])).argmax())
    return int(totals[:end].argmin()), end - 1


def _shifts(series: Floats, chance: float, floor: float) -> tuple[Floats, list[Anomaly]]:
    """Steps between the medians of neighbouring windows, beyond those that the trend makes everywhere."""
    count, steps, found = len(series), np.zeros(len(series)), list[Anomaly]()
    width = max(5, count // 20)
    stride = max(1, width // 8)
    width -= width % stride
    while count >= 6 * width and len(found) < _MOST_SHIFTS:
        level = series - steps
        medians = np.median(sliding_window_view(level, width)[::stride], axis=1)
        jumps = medians[width // stride :] - medians[: -(width // stride)]
        slope = np.median(jumps)
        jumps -= slope
        jumps[np.abs(jumps) <= 1e-9 * np.abs(series).max()] = 0
        scores = _scores(jumps, count / width, chance, floor / 2)
        if scores[best := int(scores.argmax())] <= 1:
            break
        start, sign = best * stride, np.sign(jumps[best])
        around = level[start : start + 2 * width] - slope * np.arange(2 * width) / width
        middle = np.median(around[:width]) + jumps[best] / 2
        at = (
            start
            + 1
            + int(np.clip(sign * (around - middle) / abs(jumps[best]), -0.5, 0.5).cumsum()[:-1].argmin())
        )
        steps[at:] += np.median(level[at : at + width]) - np.median(level[max(0, at - width) : at]) - slope
        found.append(Anomaly("shift_up" if sign > 0 else "shift_down", at, at, at, float(scores[best])))
    return steps, found


def _apart(found: list[Anomaly], margin: int) -> list[Anomaly]:
    """One anomaly for each incident: a weaker one within `margin` of a stronger one of its kind joins it."""
    kept: list[Anomaly] = []
    cores: dict[str, Ints] = {}
    size = max((each.last for each in found), default=0) + 1
    for each in sorted(found, key=lambda each: -each.score):
        owners = cores.setdefault(each.kind, np.full(size, -1))
        near = owners[max(0, each.first - margin) : each.last + margin + 1]
        if (near < 0).all():
            owners[each.first : each.last + 1] = len(kept)
            kept.append(each)
        else:
            other = kept[owner := int(near[near >= 0].min())]
            kept[owner] = replace(other, first=min(other.first, each.first), last=max(other.last, each.last))
    return kept
