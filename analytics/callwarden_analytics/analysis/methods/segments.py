"""Finds the segments of a cube that moved differently from the rest of it.

Each leaf has a relative change: its difference from what was expected, over the mean of the two. A set of
segments is as good as the part of those changes' weighted variance that it explains.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from callwarden_analytics.analysis.methods import noise
from callwarden_analytics.analysis.methods.numbers import Floats, Ints, Mask, ratio, sums

DEPTH = 3
"""The most dimensions in one segment."""
_MOST = 5
_STARTS = 3
_FALSE_ALARMS, _DOMINANT = 0.02, 1 / 3
"""A segment's p-value is multiplied by the number tried, unless a third of all the variance is explained."""
_LUCK = 2
"""The best of m segments of n noisy leaves can explain about this times ln(m) / n, which must be beaten too."""
_CONDITION_COST = 0.01
"""Of segments that explain about the same, the one with fewer conditions wins."""
_LEAST_GAIN = 0.1
"""What a further segment must explain, as a part of what those before it do."""
_AFFECTED, _NOTICEABLE = 1 / 3, 0.05
"""A condition is dropped if what it excludes moved a third as far, and holds a noticeable part of the change."""
_MOST_OF = 2 / 3
_SLIVER, _CALM = 0.1, 0.25
"""One is added if it excludes over a sliver of the volume, holding under a quarter of its part of the change."""


@dataclass(frozen=True)
class Segment:
    values: dict[int, int]
    """The code that it has in each of its dimensions."""
    leaves: Mask
    """Without those of the segments before it."""


class Cube:
    def __init__(self, codes: Ints) -> None:
        """`codes` has a row for each dimension and a column for each leaf."""
        self.codes = codes
        groups: dict[tuple[int, ...], Ints] = {(): np.zeros(codes.shape[1], np.int64)}
        for depth in range(1, DEPTH + 1):
            for chosen in combinations(range(len(codes)), depth):
                last = codes[chosen[-1]]
                keys = groups[chosen[:-1]] * (last.max() + 1) + last
                groups[chosen] = np.unique(keys, return_inverse=True)[1] if keys.max() > len(keys) else keys
        del groups[()]
        self.groups = groups

    def segment(self, values: dict[int, int], among: Mask) -> Segment:
        return Segment(
            values, np.all([among, *(self.codes[n] == code for n, code in values.items())], axis=0)
        )


def outstanding(cube: Cube, expected: Floats, actual: Floats, volume: Floats) -> list[Segment]:
    """None if the change is spread evenly or looks like noise."""
    search = _Search(cube, actual - expected, (np.abs(actual) + np.abs(expected)) / 2, np.abs(volume))
    # The best single segment can be one that merely cuts across two real ones, so several starts are tried.
    paths = [search.path(start) for start in search.best(search.size > 0, _STARTS)]
    best = max(map(search.worth, paths), default=0)
    return search.significant(
        next((path for path in paths if search.worth(path) * (1 + _LEAST_GAIN) >= best), [])
    )


@dataclass(frozen=True)
class _Search:
    cube: Cube
    change: Floats
    size: Floats
    volume: Floats

    def path(self, first: Segment) -> list[Segment]:
        found = [first]
        for _ in range(_MOST - 1):
            if not (options := self.best(self._rest(found), 1)):
                break
            if self.worth(longer := [*found, options[0]]) < (1 + _LEAST_GAIN) * self.worth(found):
                break
            found = self._merged(longer)
        return found

    def _merged(self, found: list[Segment]) -> list[Segment]:
        """Segments that moved alike and make up most of a wider one are only its worst parts."""
        *others, new = found
        for other in others:
            shared = dict(new.values.items() & other.values.items())
            apart = [each for each in others if not shared.items() <= each.values.items()]
            whole = self.cube.segment(shared, self._rest(apart))
            covered = self.size[whole.leaves & ~self._rest(found)].sum() / self.size[whole.leaves].sum()
            if shared and covered > _MOST_OF and self._moved(new.leaves) * self._moved(other.leaves) > 0:
                return [*apart, whole]
        return found

    def worth(self, found: list[Segment]) -> float:
        everywhere = self._moved(self.size > 0)
        parts = [*(each.leaves for each in found), self._rest(found)]
        explained = sum(self.size[part].sum() * (self._moved(part) - everywhere) ** 2 for part in parts)
        return float(explained * (1 - _CONDITION_COST) ** sum(len(each.values) for each in found))

    def best(self, among: Mask, count: int) -> list[Segment]:
        ranked = sorted(self._best_of_each(among), key=lambda each: -each[0])[: count * count]
        fitted = (
            self._narrowed(self._widened(self.cube.segment(values, among), among)) for _, values in ranked
        )
        return list({frozenset(each.values.items()): each for each in fitted}.values())[:count]

    def _best_of_each(self, among: Mask) -> Iterator[tuple[float, dict[int, int]]]:
        change, size = self.change * among, self.size * among
        all_change, all_size, direction = change.sum(), size.sum(), self.change.sum()
        if not all_size:
            return
        for dimensions, groups in self.cube.groups.items():
            moved, inside = sums(groups, change), sums(groups, size)
            outside = np.maximum(all_size - inside, 0)
            here, elsewhere = ratio(moved, inside), ratio(all_change - moved, outside)
            gains = (here - elsewhere) ** 2 * inside * outside / all_size
            # A segment and its complement explain the same; the one that moved is meant.
            is_against = (moved * direction < 0) & (inside < outside)
            gains *= np.abs(here) * (1 + is_against) > np.abs(elsewhere)
            gains *= np.abs(moved) > _NOTICEABLE * abs(direction)
            if gains.max() > 1e-9 * all_size:
                leaf = (groups == gains.argmax()).argmax()
                values = {n: int(self.cube.codes[n, leaf]) for n in dimensions}
                yield float(gains.max()) * (1 - _CONDITION_COST) ** len(values), values

    def _widened(self, segment: Segment, among: Mask) -> Segment:
        """A narrower segment always fits a little better. Keeps only the conditions that tell something."""
        options = []
        for dropped in segment.values if len(segment.values) > 1 else ():
            wider = self.cube.segment({n: code for n, code in segment.values.items() if n != dropped}, among)
            added, elsewhere = wider.leaves & ~segment.leaves, self._moved(among & ~wider.leaves)
            lead = self._moved(segment.leaves) - elsewhere
            is_affected = (self._moved(added) - elsewhere) * lead > _AFFECTED * lead**2
            if is_affected and abs(self.change[added].sum()) > _NOTICEABLE * abs(
                self.change[wider.leaves].sum()
            ):
                options.append(wider)
        return self._widened(max(options, key=lambda each: self.worth([each])), among) if options else segment

    def _narrowed(self, segment: Segment) -> Segment:
        change, volume = self.change[segment.leaves], self.volume[segment.leaves]
        if len(segment.values) == DEPTH or not change.sum() or not volume.sum():
            return segment
        options = []
        for dimension, codes in enumerate(self.cube.codes[:, segment.leaves]):
            kept = sums(codes, change) / change.sum()
            code = int(kept.argmax())
            excluded = 1 - volume[codes == code].sum() / volume.sum()
            if excluded > _SLIVER and abs(1 - kept[code]) < _CALM * excluded:
                options.append((excluded, dimension, code))
        if not options:
            return segment
        _, dimension, code = max(options)
        return self._narrowed(self.cube.segment({**segment.values, dimension: code}, segment.leaves))

    def _moved(self, leaves: Mask) -> float:
        return float(self.change[leaves].sum() / (self.size[leaves].sum() or 1))

    def _rest(self, found: list[Segment]) -> Mask:
        return np.asarray(~np.any([self.size == 0, *(each.leaves for each in found)], axis=0))

    def significant(self, found: list[Segment]) -> list[Segment]:
        if not found:
            return []
        rest, scatter = self._rest(found), self.change - self._moved(self.size > 0) * self.size
        by_chance = _LUCK * sum(math.log(self._tried(each)) for each in found) / np.count_nonzero(self.size)
        if self.worth(found) > max(_DOMINANT, by_chance) * ratio(scatter**2, self.size).sum():
            return [
                each
                for each in found
                if noise.chance(self.change, self.size, each.leaves, rest) < _FALSE_ALARMS
            ]
        kept = [
            each
            for each in found
            if noise.chance(self.change, self.size, each.leaves, rest) * self._tried(each) < _FALSE_ALARMS
        ]
        return kept if len(kept) == len(found) else self.significant(kept)

    def _tried(self, segment: Segment) -> int:
        alike = [groups for chosen, groups in self.cube.groups.items() if len(chosen) <= len(segment.values)]
        return sum(int(np.count_nonzero(np.bincount(groups))) for groups in alike)
