"""Array types, and the few statistics that the methods share."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Mask = NDArray[np.bool_]


def t_tail(t: float, freedom: float) -> float:
    """The two-sided p-value of Student's t, by Wallace's normal approximation."""
    return math.erfc(math.sqrt(freedom * math.log1p(t * t / freedom) / 2) * _wallace(freedom))


def t_limit(p: float, freedom: float) -> float:
    """The inverse of `t_tail`."""
    z = NormalDist().inv_cdf(p / 2) / _wallace(freedom)
    return math.sqrt(freedom * math.expm1(z * z / freedom))


def _wallace(freedom: float) -> float:
    return (8 * freedom + 1) / (8 * freedom + 3)


def spread(deviations: Floats) -> float:
    """A standard deviation that a fifth of the values cannot inflate. Where most are 0, the rest set it."""
    sizes = np.abs(deviations)
    return float(np.quantile(sizes, 0.8) / 1.2816 or sizes.mean())


def ratio(above: Floats, below: Floats) -> Floats:
    """0 where the divisor is."""
    quotient: Floats = np.divide(above, below, out=np.zeros(np.shape(above)), where=below != 0)
    return quotient


def sums(groups: Ints, values: Floats, size: int = 0) -> Floats:
    return np.asarray(np.bincount(groups, values, size), dtype=np.float64)
