"""What tools ask of the layer, and what they get."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from callwarden_analytics.periods import Period


@dataclass(frozen=True)
class Question:
    """Names and filters are exact, as `prepare` leaves them."""

    metrics: Sequence[str]
    dimensions: Sequence[str] = ()
    grain: str | None = None
    period: Period | None = None
    filters: Sequence[Mapping[str, Any]] = ()
    time_dimension: str | None = None
    totals: bool = False

    @property
    def groups(self) -> list[str]:
        """The names of the columns that the compiled query groups by."""
        return [*(["t"] if self.grain else []), *(f"d{n}" for n in range(len(self.dimensions)))]


@dataclass(frozen=True)
class Compiled:
    """One SELECT without ORDER BY or LIMIT, to be run as it is or as a subquery. It has these columns:

    t          with a grain: the start of the span in the model's zone, a DATE (a TIMESTAMP below a day)
    d0, d1...  the dimensions; NULL where a row has no value, or no match in the dimension's table
    m0, m1...  the metrics
    n0, w0...  for a metric of kind `ratio`, its numerator and denominator (weight): m0 = n0 / w0
    total0...  with `totals`, for each metric whose total follows from its groups

    A group without rows is absent. A sum or count over no rows is 0, and a division by 0 is NULL.
    """

    sql: str
    parameters: dict[str, Any]
    adds_up: bool
    """False if one row can count in several groups (an order's freight by product), so no sum of groups is a total."""
    time_dimensions: tuple[str, ...] = ()
    """The fields that the period and grain were applied to."""
    totals: tuple[int, ...] = ()
    """The positions of the metrics that have a total column."""
