"""Explains the change of a sum or a ratio by segments whose contributions add up to it."""

from dataclasses import dataclass

import numpy as np

from callwarden_analytics.analysis.methods.numbers import Floats, Ints, Mask, ratio, sums
from callwarden_analytics.analysis.methods.segments import Cube, Segment, outstanding

_LEAST_SHARE = 0.05
_MIX_MATTERS = 1 / 3
_PASSERS = 6


@dataclass(frozen=True)
class Amounts:
    """Each leaf's sum in one period; for a ratio, its numerator and its denominator."""

    values: Floats
    weights: Floats | None = None

    @property
    def volume(self) -> Floats:
        return np.abs(self.values if self.weights is None else self.weights)

    def of(self, leaves: Mask | Ints) -> float | None:
        total = float(self.values[leaves].sum())
        if self.weights is None:
            return total
        return total / weight if (weight := float(self.weights[leaves].sum())) else None

    def pooled(self, groups: Ints) -> "Amounts":
        return Amounts(
            sums(groups, self.values), None if self.weights is None else sums(groups, self.weights)
        )


@dataclass(frozen=True)
class Explanation:
    causes: list[Segment]
    offsets: list[Segment]
    """Segments that moved against the change."""
    rate: Floats
    """What each leaf adds to the change by its own value."""
    mix: Floats
    """What it adds by its share of a ratio's denominator. With `rate`, this sums to the whole change."""
    searched: list[int]
    """The dimensions, without those whose values just come and go."""


def explain(codes: Ints, before: Amounts, after: Amounts) -> Explanation:
    """`codes` has a row for each dimension and a column for each leaf."""
    searched = [n for n, row in enumerate(codes) if not _comes_and_goes(row, before, after)] or [
        *range(len(codes))
    ]
    groups = np.zeros(codes.shape[1], np.int64)
    for row in codes[searched]:
        _, firsts, groups = np.unique(groups * (row.max() + 1) + row, return_index=True, return_inverse=True)
    rate, mix, taken = np.zeros(len(groups)), np.zeros(len(groups)), np.zeros(len(groups), bool)
    found, rate[firsts], mix[firsts] = _search(
        Cube(codes[searched][:, firsts]), before.pooled(groups), after.pooled(groups)
    )
    effects, sized = rate + mix, []
    for each in found:
        values = {searched[n]: code for n, code in each.values.items()}
        leaves = np.all([~taken, *(codes[n] == code for n, code in values.items())], axis=0)
        if abs(effect := effects[leaves].sum()) > _LEAST_SHARE * abs(effects.sum()):
            sized.append((effect, Segment(values, leaves)))
            taken |= leaves
    sized.sort(key=lambda each: -abs(each[0]))
    causes = [segment for effect, segment in sized if effect * effects.sum() >= 0]
    return Explanation(
        causes, [segment for effect, segment in sized if effect * effects.sum() < 0], rate, mix, searched
    )


def _comes_and_goes(codes: Ints, before: Amounts, after: Amounts) -> bool:
    """Like customers who order now and then: any of them would look like a cause, unless one is far the largest."""
    earlier, later = sums(codes, before.volume), sums(codes, after.volume)
    passing = np.sort((earlier + later)[(earlier == 0) != (later == 0)])
    is_common = len(passing) >= _PASSERS and passing[:-1].sum() > _LEAST_SHARE * (earlier + later).sum()
    return bool(is_common and np.abs(later - earlier).max() < passing[-_PASSERS:-1].sum())


def _search(cube: Cube, before: Amounts, after: Amounts) -> tuple[list[Segment], Floats, Floats]:
    if before.weights is None or after.weights is None:
        found = outstanding(cube, before.values, after.values, before.volume + after.volume)
        return found, after.values - before.values, np.zeros(len(after.values))
    overall, rates = (
        before.values.sum() / before.weights.sum(),
        _rates(cube.codes, before.values, before.weights),
    )
    earlier, later = before.weights / before.weights.sum(), after.weights / after.weights.sum()
    mix = (later - earlier) * (rates - overall)
    rate = (
        after.values / after.weights.sum() - before.values / before.weights.sum() - (later - earlier) * rates
    )
    found, change = (
        outstanding(cube, rates * after.weights, after.values, after.weights),
        mix.sum() + rate.sum(),
    )
    if mix.sum() * change > _MIX_MATTERS * change**2:
        moved = outstanding(cube, earlier, later, earlier + later)
        found += [each for each in moved if mix[each.leaves].sum() * change > 0]
    return found, rate, mix


def _rates(codes: Ints, values: Floats, weights: Floats) -> Floats:
    """A leaf that is new has no rate of its own to keep, and takes what is usual for its values."""
    usual = np.full(len(values), values.sum() / weights.sum())
    for row in codes:
        usual += ratio(sums(row, values - usual * weights), sums(row, weights))[row]
    return np.where(weights != 0, ratio(values, weights), usual.clip(min=0 if values.min() >= 0 else None))


def largest(codes: Ints, found: Explanation, count: int = 3) -> list[Segment]:
    """The values that add most to the change, in the dimension where it is least even."""
    effects = found.rate + found.mix
    toward = {n: sums(codes[n], effects) * np.sign(effects.sum()) for n in found.searched}
    chosen = max(toward, key=lambda n: toward[n].max() - toward[n].mean())
    best = np.argsort(-toward[chosen], stable=True)[:count]
    return [Segment({chosen: int(code)}, codes[chosen] == code) for code in best if toward[chosen][code] > 0]
