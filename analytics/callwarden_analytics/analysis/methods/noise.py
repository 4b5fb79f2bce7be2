"""Whether some leaves of a cube changed by more than the scatter of the others accounts for."""

import math

import numpy as np

from callwarden_analytics.analysis.methods.numbers import Floats, Mask, t_tail

_LEAST_LEAVES = 8
_LEAST_DIFFERENCE = 0.01


def chance(change: Floats, size: Floats, inside: Mask, rest: Mask) -> float:
    """A p-value. Where too few leaves remain for one, it is 0 for a difference far beyond their scatter."""
    here, there = (float(change[part].sum() / (size[part].sum() or 1)) for part in (inside, rest))
    if abs(here - there) < max(_LEAST_DIFFERENCE, abs(there) / 4):
        return 1.0
    if rest.sum() < _LEAST_LEAVES:
        scatter = math.sqrt(
            ((change[rest] - there * size[rest]) ** 2 / size[rest]).sum() / (size[rest].sum() or 1)
        )
        return float(abs(here - there) < max(4 * scatter, abs(there) / 2))
    # The smallest leaves appear and vanish, which says nothing of how the others scatter.
    ordered = np.sort(size[rest])
    least = min(ordered[np.searchsorted(ordered.cumsum(), 0.05 * ordered.sum())], ordered[-_LEAST_LEAVES])
    telling = rest & (size >= least)
    freedom = int(telling.sum()) - 1
    squares = (change[telling] - there * size[telling]) ** 2 / size[telling] * (freedom + 1) / freedom
    if not squares.any():
        return 0.0
    flat, steep = _variance(size[telling], squares)
    counting = flat * sum(1 / size[part].sum() for part in (inside, rest))
    scaling = _logarithm(min(math.sqrt(steep), 2)) ** 2 * sum(
        (size[part] ** 2).sum() / size[part].sum() ** 2 for part in (inside, rest)
    )
    # Relative changes stop at 2, so noise that multiplies is set against their logarithms.
    logarithm = _logarithm(here) - _logarithm(there)
    return t_tail((counting / (here - there) ** 2 + scaling / logarithm**2) ** -0.5, freedom)


def _logarithm(relative_change: float) -> float:
    return 2 * math.atanh(0.499 * relative_change)


def _variance(sizes: Floats, squares: Floats) -> tuple[float, float]:
    """Variance grows with size for counts, and with its square for much else. Fits both parts."""
    flat, steep = squares.mean() / 2, (squares / sizes).mean() / 2
    for _ in range(20):
        expected = flat + steep * sizes
        misfit = squares / expected**2
        flat, steep = (
            flat * misfit.sum() / (1 / expected).sum(),
            steep * (misfit * sizes).sum() / (sizes / expected).sum(),
        )
    return float(flat), float(steep)
